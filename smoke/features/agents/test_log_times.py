"""`cotal logs --timestamps` and `--since`, on real agents."""

import os
import subprocess
import time
from datetime import datetime

import pytest

from smoke.rig import fleets, hosts
from smoke.rig.processes import until
from smoke.rig.site import BIN

ECHO = 'mkfifo "$COTAL_NAME.say"; exec cat 0<>"$COTAL_NAME.say"'


def say(site, name, text):
    """Have the agent print a line. Return the times between which it was logged."""
    until(site.flag(f"{name}.say").exists)
    began = time.time()
    site.flag(f"{name}.say").write_text(f"{text}\n")
    until(lambda: f"{text}\n" in site.output(name))
    logged = time.time()
    until(lambda: time.time() > logged + 0.01, "the index can tell the next line from this one")
    return began - 0.001, logged


def split(output):
    """Return each line's time, or None if it has none, and the rest of the line."""
    pairs = (line.split(maxsplit=1) for line in output.splitlines())
    return [
        (None if at == "time-unknown" else datetime.fromisoformat(at).timestamp(), rest)
        for at, rest in pairs
    ]


def test_lines_are_merged_by_times_that_need_no_manager(fleet):
    fleets.apply(fleet, f"w: {{command: '{ECHO}', replicas: 2}}")
    said = [say(fleet, "w-2", "one"), say(fleet, "w-1", "two")]
    fleet.kill_manager()
    said += [say(fleet, "w-2", "\x1b[31mthree"), say(fleet, "w-1", "four")]
    offline = fleet.cotal("logs", "w", "--timestamps", code=4).stdout
    assert fleet.start().cotal("logs", "w", "-t").stdout == offline
    times, texts = zip(*split(offline), strict=True)
    assert texts == ("w-2 | one", "w-1 | two", "w-2 | three", "w-1 | four")
    assert all(began <= at <= logged for at, (began, logged) in zip(times, said, strict=True))
    assert fleet.output("w-1") == "two\nfour\n"
    assert (
        fleet.cotal("logs", "w", "--since", "1h", "-n", "1").stdout == "w-2 | three\nw-1 | four\n"
    )

    document = fleet.json("logs", "w", "-t")
    assert document["logs"][0] == {"name": "w-1", "text": "two\nfour\n"}
    assert [datetime.fromisoformat(x["at"]).timestamp() for x in document["lines"]] == list(times)

    async def read():
        return [(x.at.timestamp(), x.name) async for x in fleet.client.log_lines("w")]

    assert fleet.run(read()) == list(zip(times, ["w-2", "w-1"] * 2, strict=True))


def test_since_is_not_cut_to_100_lines_and_keeps_output_that_has_no_time(fleet):
    fleet.spawn("a", ["sh", "-c", f"seq 500; {ECHO}"])
    say(fleet, "a", "last")
    assert fleet.cotal("logs", "a", "--since", "1h").stdout == fleet.output("a")
    assert fleet.run(fleet.client.logs("a", since_ms=3_600_000)) == fleet.output("a")
    assert fleet.cotal("logs", "a", "--since", "0s").stdout == ""
    with fleet.home.agent_log("a").open("a") as log:
        log.write("foreign\n")
    shown = fleet.cotal("logs", "a", "--since", "0s", "-t")
    assert split(shown.stdout) == [(None, "foreign")] and "no recorded time" in shown.stderr
    assert fleet.json("logs", "a", "--since", "0s")["lines"] == [{"name": "a", "text": "foreign"}]
    assert "--since" in fleet.cotal("logs", "a", "--since", "yesterday", code=2).stderr
    assert fleet.refusal("logs", name="nobody", cursor="0:0", since_ms=1).code == "not-found"


def test_a_follower_merges_the_agents_of_two_hosts(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    turns = [(b, "there"), (a, "here")] * 3
    for site, name in turns[:2]:
        a.spawn(name, ["sh", "-c", ECHO], on=site.home.root.name)
    for number, (site, name) in enumerate(turns[:4]):
        say(site, name, number)
    command = [BIN / "cotal", "logs", "here", "there", "-f", "-t", "--since", "1h"]
    with a.flag("followed").open("w") as output:
        follower = subprocess.Popen(command, env=a.env, stdout=output)
    until(lambda: "| 3" in a.flag("followed").read_text())
    for number, (site, name) in enumerate(turns[4:], 4):
        say(site, name, number)
        until(lambda number=number: f"| {number}" in a.flag("followed").read_text())
    follower.terminate()
    follower.wait()
    times, texts = zip(*split(a.flag("followed").read_text()), strict=True)
    assert texts == tuple(f"{name:5} | {number}" for number, (_, name) in enumerate(turns))
    assert list(times) == sorted(times)


@pytest.mark.slow
def test_what_the_release_logged_is_shown_without_times(site, release):
    def shown():
        done = site.cotal("logs", "a", "-t", "--since", "1h")
        assert "no recorded time" in done.stderr
        return [(at is not None, text) for at, text in split(done.stdout)]

    site.start(command=release.manager).spawn("a", ["sh", "-c", f"seq 200; {ECHO}"])
    say(site, "a", "old")
    old = [(False, text) for text in site.output("a").split()]
    assert shown() == old
    site.kill_manager()
    site.start()
    assert release.runs(site.pid("keeper")) and shown() == old
    site.cotal("down", "--with-agents")
    os.unlink(site.flag("a.say"))
    say(site.start(), "a", "new")
    assert shown() == old + [(True, text) for text in site.output("a").split()[len(old) :]]
