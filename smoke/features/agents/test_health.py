"""Conditions, liveness, memory ceilings and usage."""

import subprocess
import sys

from smoke.rig import fleets
from smoke.rig.processes import alive, until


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
