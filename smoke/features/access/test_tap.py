"""`cotal tap`."""

import json
import signal
import subprocess

import pytest

from cotal import taps
from cotal.caller import dial
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN


class Tap:
    """A running `cotal tap`, which is listening by the time that it is made."""

    def __init__(self, site, *arguments):
        self._out, self._errors = site.flag("tap.out"), site.flag("tap.err")
        with self._out.open("w") as out, self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [BIN / "cotal", "tap", *arguments], env=site.env, stdout=out, stderr=errors
            )
        until(lambda: "listening to" in self.errors())

    def lines(self):
        return self._out.read_text().splitlines()

    def errors(self):
        return self._errors.read_text()


def publisher(site, name="a"):
    agent = site.spawn(name, publish=["work.>", "other"])

    def publish(*messages, **options):
        connection = site.connect(site.creds(agent))
        for subject, body in messages:
            site.run(connection.publish(subject, body, **options))
        site.run(connection.drain())

    return publish


def test_a_tap_prints_what_agents_publish_as_harmless_text(fleet):
    publish = publisher(fleet)
    tap = Tap(fleet, "work.>", "-n", "3")
    publish(("other", b"no"), ("work.a", "caf\u00e9\n\x1b[2J".encode()), ("work.b", b"\xff"))
    publish(("work.c", b""), reply="_INBOX.x", headers={"Trace": "7"})
    assert tap.process.wait(30) == 0
    assert [line.split("  ", 1)[1] for line in tap.lines()] == [
        "work.a  caf\u00e9\\n\\x1b[2J",
        "work.b  base64:/w==",
        "work.c  (reply to _INBOX.x)  [Trace: 7]",
    ]
    assert "0 of 1" in fleet.cotal("tap", "work.>", "-n", "1", "--timeout", "2", code=3).stderr
    assert "is not a subject" in fleet.cotal("tap", "work..a", code=2).stderr


def test_a_taps_credential_can_only_listen_to_its_subject_and_only_an_admin_gets_one(fleet):
    errors = []
    connection = fleet.connect(fleet.call("tap", subject="work.>")["creds"], errors)
    fleet.run(connection.publish("work.a", b"forged"))
    fleet.run(connection.subscribe("other"))
    fleet.run(connection.flush())
    assert len(errors) == 2, errors
    assert all("permissions violation" in error for error in errors)
    fleet.cotal("creds", "issue", "eve", "--role", "read-only", "--out", "eve.creds")
    refused = fleet.cotal("tap", "--creds", "eve.creds", "work.>", code=1)
    assert "read-only" in refused.stderr


@pytest.mark.slow
def test_a_tap_gives_each_message_once_through_renewals_and_says_when_it_was_cut_off(site):
    site.configure(credential_ttl="12s")
    agent = site.start().spawn("a", publish=["work.>"])
    tap = Tap(site, "work.>", "--json")
    later, sent = site.connect(site.call("tap", subject="x")["creds"]), 0

    def send_more():
        nonlocal sent
        connection = site.connect(site.creds(agent))
        for _ in range(50):
            sent += 1
            site.run(connection.publish("work.n", str(sent).encode()))
        site.run(connection.drain())
        return later.is_closed  # So the tap's first credential has expired.

    until(send_more)
    send_more()
    until(lambda: len(tap.lines()) >= sent)
    assert sorted(int(json.loads(line)["text"]) for line in tap.lines()) == [*range(1, sent + 1)]
    assert "warning" not in tap.errors()

    kill(site.pid("broker"))
    until(lambda: tap.errors().count("listening to") == 2)
    assert "messages are being missed" in tap.errors()
    send_more()
    until(lambda: any(json.loads(line)["text"] == str(sent) for line in tap.lines()))
    tap.process.send_signal(signal.SIGINT)
    assert tap.process.wait(30) == 130
    assert "Traceback" not in tap.errors()


@pytest.mark.slow
@pytest.mark.parametrize("then", ["is closed", "goes on"])
def test_a_tap_that_is_renewed_behind_a_slow_reader_ends_when_asked_and_tells_of_drops(
    site, monkeypatch, then
):
    site.configure(credential_ttl="12s")
    publish = publisher(site.start())
    connections, warnings, listening = [], [], []

    async def noted_dial(*arguments):
        connections.append(await dial(*arguments))
        if then == "goes on":
            connections[-1].options["drain_timeout"] = 0.1
        return connections[-1]

    async def read_one():
        return await anext(messages)

    async def close():
        await messages.aclose()

    monkeypatch.setattr(taps, "dial", noted_dial)
    monkeypatch.setattr(site.client, "on_warning", warnings.append)
    messages = site.client.tap("work.>", on_listening=lambda: listening.append(True))
    first = site.begin(read_one())
    until(lambda: listening)
    publish(*[("work.a", b"")] * 10)
    first.result(30)
    if then == "goes on":
        until(lambda: "some are dropped" in str(warnings))
    else:
        until(lambda: any(connection.is_draining for connection in connections))
    until(site.begin(close()).done, "the tap ends")
    assert all(connection.is_closed for connection in connections)
