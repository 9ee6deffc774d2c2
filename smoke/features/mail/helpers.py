"""What the tests of mail share."""

import re
import subprocess

from cotal.errors import CotalError
from smoke.features.prompts.puppet import Puppet
from smoke.rig.peers import Peer
from smoke.rig.processes import until
from smoke.rig.site import BIN

REPEAT = "It may be a repeat"


class Correspondent(Peer):
    """A program that is no coding tool. The test sends and reads for it."""

    def send(self, to, text="hello", **options):
        return self.site.run(self.client.send(to, text, **options)).messages[0].id

    def refusal(self, to, text="hello"):
        try:
            self.send(to, text)
        except CotalError as error:
            return error.message
        raise AssertionError(f"{self.name} could write to {to}")

    def inbox(self, **options):
        return texts(self.site.run(self.client.inbox(**options)))

    def cotal(self, *arguments, code=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        done = subprocess.run([BIN / "cotal", *arguments], env=self.env, timeout=120, **options)
        assert done.returncode == code, done
        return ((done.stdout or b"") + done.stderr).decode()


class Recipient(Puppet, Correspondent):
    """A puppet of a coding tool, which can also read its inbox."""

    def __init__(self, site, name="a", **options):
        Puppet.__init__(self, site, name, **options)
        self.assume(site.agent(name))

    def prompts(self):
        """Return the quoted lines of each prompt so far, and `REPEAT` where a message has that."""
        typed = self.all_keys().split("\r")[:-1]
        return [re.findall(rf"(?<=\n\| ).*|{REPEAT}", prompt) for prompt in typed]

    def takes_turn(self, number):
        self.await_enter(number)
        self.reports("working", "idle")


def send(site, to, text="hello", **options):
    return site.run(site.client.send(to, text, **options)).messages[0].id


def state(site, message):
    return site.call("message", id=message)["state"]


def await_state(site, message, wanted):
    until(lambda: state(site, message) == wanted, f"the message is {wanted}")


def await_detail(site, message, words):
    until(lambda: words in site.call("message", id=message).get("detail", ""), words)


def texts(messages):
    return [message.text for message in messages]
