"""Acting as an agent, with nothing but its environment."""

import os
import subprocess
from unittest import mock

import psutil

from cotal.client import Client
from cotal.errors import CotalError
from smoke.rig.processes import until
from smoke.rig.site import BIN


class Peer:
    def __init__(self, site, name, host=None, **options):
        """Spawn an agent to act as. `host` is the site that it should run on."""
        self.site, self.name = site, name
        if host is not None:
            options["on"] = host.home.root.name
        self.assume(site.spawn(name, **options))

    @classmethod
    def of(cls, site, name):
        """Act as an agent that is running already."""
        peer = cls.__new__(cls)
        peer.site, peer.name = site, name
        peer.assume(site.agent(name))
        return peer

    def assume(self, agent):
        self.agent = agent
        self.env = until(lambda: psutil.Process(agent["pid"]).environ())
        self.client = Client.of_agent()
        with mock.patch.dict(os.environ, self.env):
            access = self.client._access()
        self.client._access = lambda: access
        self.site._connections.append(self.client)

    def cotal(self, *arguments, code=0):
        argv = [BIN / "cotal", "task", *arguments]
        done = subprocess.run(argv, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == code, (done.returncode, done.stdout, done.stderr)
        return (done.stdout + done.stderr).strip()

    def begin(self, verb, *arguments, **options):
        """Send a task command as the agent. Return a future of the task, None or the refusal."""

        async def call():
            try:
                return await getattr(self.client, f"{verb}_task")(*arguments, **options)
            except CotalError as error:
                return error

        return self.site.begin(call())

    def do(self, verb, *arguments, **options):
        answer = self.begin(verb, *arguments, **options).result(120)
        assert not isinstance(answer, CotalError), answer
        return answer

    def refusal(self, verb, *arguments, **options):
        answer = self.begin(verb, *arguments, **options).result(120)
        assert isinstance(answer, CotalError), answer
        return answer.message


def add(site, title="work", **fields):
    return site.call("add-task", title=title, **fields)["id"]


def task(site, name):
    return site.call("show-task", task=name)


def every(site):
    return site.call("list-tasks", all=True)["tasks"]


def submit(peer, name, **options):
    """Have the peer do the task and ask for a review."""
    peer.do("claim", name)
    return peer.do("finish", name, review=True, **options)


def mail_for(site, name):
    return site.call("peek-mail", name=name)["messages"]
