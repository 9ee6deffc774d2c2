"""Conditions, liveness, memory ceilings and usage; and connectors."""

import os
import re
import subprocess
import sys
import uuid

import pytest

from smoke.rig import fleets
from smoke.rig.processes import alive, kill, until
from smoke.rig.site import SLEEP


def conditions(site, name):
    (agent,) = site.call("ps", names=[name])["agents"]
    return {found["kind"]: found for found in agent.get("conditions", ())}


def test_conditions_come_and_go_by_themselves(fleet):
    script = r"""
        printf 'Proceed? [y/n] '; read _; printf '\033[H\033[2J\033[1mRate\033[m limit\n'; read _
        printf '\033[H\033[2J'; while sleep 0.05; do echo working; done"""
    patterns = {"waiting_when": ["[y/n] ", "[y/n]"], "blocked_when": ["(a+)+b$", r"(?i)rate limit"]}
    fleet.spawn("a", ["sh", "-c", script], tty=True, stalled_after_ms=1500, **patterns)
    before = until(lambda: len(found := conditions(fleet, "a")) == 2 and found)
    assert before["waiting-for-input"]["detail"] == "Proceed? [y/n]" and "stalled" in before
    assert "waiting-for-input" in fleet.cotal("ps").stdout

    fleet.kill_manager()
    assert [c["kind"] for c in fleet.json("ps", code=4)["agents"][0]["conditions"]] == ["stalled"]
    assert conditions(fleet.start(), "a") == before
    fleet.type("a", "y")
    until(lambda: "blocked" in conditions(fleet, "a"))
    assert "waiting-for-input" not in conditions(fleet, "a")
    fleet.type("a", "")
    until(lambda: not conditions(fleet, "a"))


def test_failed_liveness_restarts_only_that_agent_even_with_no_manager(fleet):
    fleets.apply(
        fleet,
        """
        bystander: {command: sleep 3600, liveness: {command: "true", every: 100ms, failures: 1}}
        a:
          command: "rm -f hung; trap 'exit 0' TERM; sleep 3600 & wait"
          restart: on-failure
          liveness: {command: "test ! -e hung || sleep 60", every: 100ms, timeout: 1s, failures: 2}
        """,
    )
    before = fleets.pids(fleet)
    fleet.kill_manager()
    fleet.flag("hung").touch()
    until(lambda: not alive(before["a"]))
    last_exit = fleet.start().await_agent("a", restarts=1, state="running")["lastExit"]
    assert (last_exit["cause"], last_exit["code"]) == ("liveness", 0)
    assert "timed out after 1s (2 of 2" in last_exit["detail"]
    assert fleets.pids(fleet)["bystander"] == before["bystander"]


def test_a_ceiling_counts_the_whole_tree_and_shared_pages_once(fleet):
    def forking(megabytes, shared):
        take = f"held = b'x' * ({megabytes} << 20)"
        steps = [take, "os.fork(); os.fork()"][:: 1 if shared else -1]
        return [sys.executable, "-c", f"import os, time; {'; '.join(steps)}; time.sleep(3600)"]

    fleet.spawn("shares", forking(60, shared=True), max_memory_bytes=100 << 20)
    until(lambda: len(fleet.agent_pids("shares")) == 4)
    fleet.spawn("hog", forking(30, shared=False), max_memory_bytes=100 << 20, restart="never")
    hog = fleet.await_agent("hog", state="failed")
    assert hog["lastExit"]["cause"] == "memory" and "ceiling of 100MiB" in hog["note"]
    (shares,) = fleet.call("ps", names=["shares"], wide=True)["agents"]
    assert (shares["restarts"], shares["usage"]["processes"]) == (0, 4)
    assert 60 << 20 < shares["usage"]["memoryBytes"] < 100 << 20


def test_a_wide_ps_keeps_the_facts_apart(fleet):
    fleet.spawn(
        "busy", ["sh", "-c", "echo hello; (setsid sh -c 'while :; do :; done' &); sleep 3600"]
    )
    fleet.connect(fleet.creds(fleet.spawn("quiet", ready={"log": "never"})))
    until(lambda: fleet.call("ps")["agents"][0].get("lastOutputAt"))
    busy, quiet = fleet.json("ps", "--wide")["agents"]
    assert (busy["ready"], busy["connected"], "readyAt" in busy) == (True, False, True)
    assert (quiet["ready"], quiet["connected"], "lastOutputAt" in quiet) == (False, True, False)
    assert busy["usage"]["cpuPercent"] > quiet["usage"]["cpuPercent"] == 0
    assert fleet.json("inspect", "quiet")["connectedAt"] == quiet["connectedAt"]


def test_an_agents_text_cannot_steer_the_terminal(fleet):
    hostile = r"\033]0;pwned\007\033[2J[bold]asks\302\233 2J\342\200\256?\rb | forged\n"
    fleet.spawn(
        "a", ["sh", "-c", f"printf '{hostile}'; sleep 3600"], tty=True, waiting_when=["forged"]
    )
    fleet.spawn("b")
    until(lambda: conditions(fleet, "a"))
    for command in (["ps"], ["inspect", "a"], ["screen", "a"], ["logs", "a", "b"]):
        printed = fleet.cotal(*command).stdout
        assert printed.replace("\n", "").isprintable()
        assert "\nb | " not in printed


def test_an_earlier_keeper_is_not_handed_what_it_would_ignore(site):
    earlier = "import cotal_keeper.protocol as p; p.FEATURES = (); import runpy; "
    earlier += "runpy.run_module('cotal_keeper', run_name='__main__')"
    site.start("--start-keeper", "false", adopted=False)
    subprocess.Popen([sys.executable, "-c", earlier, site.home.root])
    assert site.spawn("a", tty=True)["state"] == "running"
    ceiling = site.launch(max_memory_bytes=1 << 30)
    for refusal in (
        site.refusal("screen", name="a"),
        site.refusal("spawn", name="b", launch=ceiling),
    ):
        assert "earlier release" in refusal.message and "--with-agents" in refusal.remedy


@pytest.fixture
def stand_ins(site):
    """Start a fleet with scripts in place of the coding agents' programs.

    Each script notes its arguments and the secrets that it was given. It fails while the file
    `refuse` holds its first argument.
    """
    folder = site.folder / "bin"
    folder.mkdir()
    for name in ("claude", "codex", "gemini", "opencode", "mine"):
        (folder / name).write_text(
            '#!/bin/sh\ntest -t 0 && echo "$* | $ANTHROPIC_API_KEY$MY_KEY$OTHER" '
            '>> "$COTAL_NAME.calls"\n'
            'grep -qsxFe "${1-none}" refuse && exit 1\nexec sleep 3600\n'
        )
        (folder / name).chmod(0o755)
    secrets = {"ANTHROPIC_API_KEY": "hush-a", "MY_KEY": "hush-m", "OTHER": "leaked"}
    site.env |= {"PATH": f"{folder}:{os.defpath}", **secrets}
    return site.start()


def calls(site, name, count):
    """Return each call, without the options by which an adapter sets its tool up."""
    path = site.flag(f"{name}.calls")
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return re.sub(r"--plugin-dir=\S+ |--no-daemon .* (?=-m )", "", path.read_text()).splitlines()


def test_each_connector_starts_and_resumes_its_tool(stand_ins):
    site = stand_ins
    expected = {
        "claude": ["--session-id {} -m | hush-a", "--resume {} -m | hush-a"],
        "gemini": ["--session-id {} -m | ", "--resume {} -m | "],
        "codex": ["-m | ", "-m | "],
        "opencode": ["-m | hush-a", "-m | hush-a"],
    }
    for name, (first, again) in expected.items():
        agent = site.json("spawn", name, "--connector", name, "--", "-m")
        session = calls(site, name, 1)[0].split()[1]
        assert "{}" not in first or uuid.UUID(session)
        kill(agent["pid"])
        assert calls(site, name, 2) == [first.format(session), again.format(session)]

    site.lose_keeper()
    assert calls(site, "claude", 3)[2] == calls(site, "claude", 2)[1], "a new lifecycle resumes too"
    site.await_agent("claude", state="running")
    site.call("restart", names=["claude"])
    fresh = calls(site, "claude", 4)
    assert fresh[3].startswith("--session-id") and fresh[3] != fresh[0]
    stored = (path.read_bytes() for path in site.home.root.rglob("*") if path.is_file())
    assert not any(b"hush" in data for data in stored)


def test_a_session_that_cannot_be_resumed_is_begun_anew(stand_ins):
    stand_ins.flag("refuse").write_text("--resume\n")
    agent = stand_ins.spawn("a", [], connector="claude", tty=True)
    calls(stand_ins, "a", 1)
    kill(agent["pid"])
    tried = [call.split()[0] for call in calls(stand_ins, "a", 5)]
    assert tried == ["--session-id", *["--resume"] * 3, "--session-id"]


def test_connectors_of_ones_own_on_the_host_and_in_a_fleet_file(stand_ins):
    site = stand_ins
    site.home.connectors_file.write_text(
        '[hosts]\ncommand = ["mine"]\npassEnv = ["MY_KEY"]\n[absent]\ncommand = ["no-such-tool"]\n'
    )
    site.flag("fleet.yaml").write_text(
        fleets.HEADER + "connectors: {files: {command: mine, start: new, resume: [--again]}}\n"
        "agents: {a: {connector: hosts}, b: {connector: files, args: '{session}'}}"
    )
    site.cotal("apply", "-f", "fleet.yaml")
    kill(site.agent("b")["pid"])
    assert calls(site, "a", 1) == [" | hush-m"]
    assert calls(site, "b", 2) == ["new {session} | ", "--again {session} | "]
    states = {found["agent"]: found["state"] for found in site.call("status")["connectors"]}
    assert (states["claude"], states["hosts"], states["absent"]) == (
        "available",
        "available",
        "unavailable",
    )
    for connector, words in (
        ("absent", "no such program"),
        ("typo", "this host has absent, claude"),
    ):
        refusal = site.refusal("spawn", name="c", launch=site.launch([], connector=connector))
        assert words in refusal.message
    site.home.connectors_file.write_text("[hosts]\ncomand = 1\n")
    assert "connectors.toml" in site.refusal("restart", names=["a"]).message
    assert site.spawn("plain", SLEEP)["state"] == site.agent("a")["state"] == "running"
