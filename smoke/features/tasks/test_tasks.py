"""`cotal task`: who may take what, and what ends a claim."""

import shutil
import subprocess
from itertools import permutations
from pathlib import Path

import psutil
import pytest

from cotal.models.tasks import Task
from cotal_manager.features.tasks.rules import coordinator
from smoke.rig import hosts, jobs, peers
from smoke.rig.peers import Peer, add, task
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN, CLEANUP
from smoke.rig.terminal import Terminal


def revisions(site):
    rows = site.rows()
    return {key: rows.revision(key) for key in rows.names() if key.startswith(("task", "board"))}


@pytest.mark.slow
def test_an_agent_takes_what_it_may_from_its_environment_alone(fleet):
    def cotal(*arguments, code=0):
        done = fleet.cotal("task", *arguments, code=code)
        return (done.stdout + done.stderr).strip()

    fleet.flag("brief").write_bytes("\ufeffFirst\r\n\x1b[2Jsecond\r\n".encode("utf-16-le"))
    first = cotal("add", "port it", "--needs", "rust", "--brief", "brief", "--scope", "./src/")
    second = cotal("add", "ship it", "--after", first)
    assert cotal("why", first) == "no agent is running"
    talker = Peer(fleet, "talker", description="An expert in rust")
    assert cotal("why", first) == "it needs rust (so not talker)"
    assert "no task that this agent may take" in talker.cotal("claim", "--next", code=1)
    assert f"it comes after {first}, which is open" in talker.cotal("claim", second, code=1)
    assert "only an agent may" in cotal("claim", "--next", code=1)
    for scope in ("../up", "~/src", "!src", " src", "src,docs"):
        assert "not a scope" in cotal("add", "x", "--scope", scope, code=2)
    assert "title: it is longer than the limit of 200" in cotal("add", "x" * 201, code=2)
    assert "no task" in cotal("add", "x", "--after", "task-000000000000", code=1)

    waiting = talker.begin("claim", wait_s=100)
    coder = Peer(fleet, "coder", capabilities=["rust", "go"])
    assert coder.cotal("claim", "--next") == first
    shown = coder.cotal("show", first)
    assert shown.endswith("First\nsecond") and "coder, at epoch 1" in shown and " src\n" in shown
    for verb, *more in (["finish"], ["renew"], ["release"], ["mark", "cancelled"]):
        assert "talker does not hold" in talker.refusal(verb, first, *more)
    assert coder.cotal("done", first) == f"{first}: done"
    assert waiting.result(60).id == second
    assert cotal("ls").splitlines()[1].split()[:3] == [second, "claimed", "talker"]


def test_a_repeated_request_writes_nothing(fleet):
    a, b, names = Peer(fleet, "a"), Peer(fleet, "b"), [add(fleet) for _ in range(4)]
    steps = [
        *(lambda name=name: a.do("claim", name) for name in names),
        lambda: a.do("renew", names[0]),
        lambda: a.do("release", names[0]),
        lambda: a.do("transfer", names[1], "b"),
        lambda: b.do("finish", names[1], review=True, then="more"),
        lambda: a.do("mark", names[2], "deferred", for_ms=3_600_000),
        *(
            lambda state=state: fleet.call("mark-task", task=names[3], state=state)
            for state in ("blocked", "open", "cancelled")
        ),
    ]
    for step in steps:
        answer, before = step(), revisions(fleet)
        assert (step(), revisions(fleet)) == (answer, before)
    assert "other successors" in b.refusal("finish", names[1])
    assert [found["state"] for found in peers.every(fleet)] == [
        "open", "done", "deferred", "cancelled", "open", "open"
    ]  # fmt: skip


def test_an_earlier_epoch_or_a_lapsed_lease_cannot_complete_or_renew(fleet):
    a, b, name = Peer(fleet, "a"), Peer(fleet, "b"), add(fleet, scopes=["src"])
    a.do("claim", name, lease_ms=3_600_000)
    a.do("transfer", name, "b")
    assert "b does" in a.refusal("finish", name)
    assert b.do("transfer", name, "a").epoch == 3
    for verb in ("finish", "renew"):
        assert "not at epoch 1" in a.refusal(verb, name, epoch=1)
    waiting = b.begin("claim", add(fleet, scopes=["src/*.py"]), wait_s=100)
    a.cotal("renew", name, "--lease", "100ms", "--epoch", "3")
    assert waiting.result(60).holder == "b"
    for verb in ("finish", "renew"):
        assert "does not hold" in a.refusal(verb, name)
    assert "may overlap" in a.refusal("claim", name)


@pytest.mark.parametrize("resumes", [None, True])
@pytest.mark.parametrize("manager_runs", [True, False])
def test_a_crash_restart_releases_unless_the_agent_resumes(fleet, resumes, manager_runs):
    a, name = Peer(fleet, "a", resumes=resumes), add(fleet)
    a.do("claim", name)
    if not manager_runs:
        fleet.kill_manager()
    kill(a.agent["pid"])
    until(fleet.agent_pids)
    if not manager_runs:
        fleet.start()
    again = fleet.await_agent("a", restarts=1)
    if resumes:
        fleet.call("reconcile")
        a.assume(again)
        assert (a.do("claim").id, a.do("claim")) == (name, None)
        assert a.do("finish", name).done_by == "a"
    else:
        a.assume(again)
        assert "does not hold" in a.refusal("finish", name)
        until(lambda: task(fleet, name)["state"] == "open")


def test_a_late_request_of_a_dead_process_is_not_taken_for_the_next_ones(fleet):
    a, name = Peer(fleet, "a"), add(fleet)
    kill(a.agent["pid"])
    fleet.await_agent("a", restarts=1)
    assert "has been replaced" in a.refusal("claim")
    assert task(fleet, name)["state"] == "open"


def test_a_transfer_reaches_a_peer_that_waits_and_only_one_of_its_calls(fleet):
    a, b, name = Peer(fleet, "a"), Peer(fleet, "b"), add(fleet)
    a.do("claim", name)
    waits = [b.begin("claim", wait_s=100) for _ in range(2)]
    a.do("transfer", name, "b")
    until(lambda: any(wait.done() for wait in waits))
    other = add(fleet)
    assert {wait.result(60).id for wait in waits} == {name, other}
    assert b.do("claim", name, lease_ms=3_600_000).lease_until is not None


@pytest.mark.slow
def test_an_agent_sees_an_outage_through_even_if_its_credential_expires(site):
    a, name = Peer(site.start("--credential-ttl", "4s"), "a"), add(site)
    a.cotal("claim", name)
    site.kill_manager()
    until(lambda: "credential has expired" in a.cotal("show", name, "--timeout", "0.1", code=3))
    argv = [BIN / "cotal", "task", "block", name]
    blocking = subprocess.Popen(argv, env=a.env, stdout=subprocess.DEVNULL)
    site.start()
    assert (blocking.wait(100), task(site, name)["state"]) == (0, "blocked")


def test_the_manuals_loop_ends_once_each_task_is_reviewed(fleet):
    manual = (Path(__file__).parents[3] / "docs/tasks.md").read_text()
    loop = manual.split("sh -c '")[1].split("'")[0]
    fleet.flag("work").write_text('#!/bin/sh\n! grep -q hopeless "$1"\n')
    fleet.flag("work").chmod(0o755)
    fleet.env["PATH"] = f"{BIN}:{fleet.env['PATH']}"
    for title in ("easy", "hopeless"):
        add(fleet, title)
    for name in "ab":
        fleet.cotal("spawn", name, "--", "sh", "-c", loop)
    ends = {"easy": "done", "Review: easy": "done", "hopeless": "blocked"}
    until(lambda: {found["title"]: found["state"] for found in peers.every(fleet)} == ends)
    assert not any("review" in found for found in peers.every(fleet) if "reviewOf" in found)


def test_release_is_a_step_of_retirement_and_a_review_excludes_its_author(fleet):
    a = Peer(fleet, "a", resumes=True, cleanup=CLEANUP)
    first, second = add(fleet, "write", group="g"), add(fleet)
    a.do("claim", first)
    a.do("claim", second)
    done = a.do("finish", first, review=True, then="publish")
    fleet.flag("block.a").touch()
    restarting = fleet.send("restart", names=["a"])
    until(lambda: fleet.cleanups("a"))
    assert task(fleet, second)["state"] == "open"
    fleet.flag("block.a").unlink()
    a.assume(restarting.result()["agents"][0])
    assert "does not hold" in a.refusal("finish", second)
    assert "it reviews the work of a" in a.refusal("claim", done.review)

    b = Peer(fleet, "b")
    assert (b.do("claim", group="g").title, b.do("claim", group="g")) == ("Review: write", None)
    assert "it reviews the work of a" in b.refusal("transfer", done.review, "a")
    b.do("finish", done.review)
    assert a.do("claim", group="g").title == "publish"


def test_a_transfer_does_not_part_overlapping_scopes_and_a_job_is_no_peer(fleet):
    a, _ = Peer(fleet, "a"), Peer(fleet, "b")
    wide, narrow = add(fleet, scopes=["src/**"]), add(fleet, scopes=["src/a.py"])
    a.do("claim", wide)
    a.do("claim", narrow)
    assert "may overlap" in a.refusal("transfer", narrow, "b")
    assert "no live peer" in a.refusal("transfer", narrow, "nobody")
    run = jobs.submit(fleet, f"{BIN}/cotal task claim {add(fleet)}", {"publish": ["x"]})
    assert jobs.outcome(fleet, run) == "failed" and "is a job" in fleet.output(f"{run}-0")


def test_the_coordinator_is_one_of_the_live_holders_of_a_groups_open_tasks(fleet):
    def found():
        return fleet.call("list-tasks", group="g").get("coordinator")

    holding = {name: (Peer(fleet, name), add(fleet, group="g")) for name in "abcd"}
    Peer(fleet, "idle").do("claim", add(fleet, group="other"))
    assert found() is None
    for peer, name in holding.values():
        peer.do("claim", name)
    assert {coordinator("g", order) for order in permutations(holding)} == {found()}
    assert fleet.cotal("task", "ls", "--group", "g").stdout.endswith(f"coordinator: {found()}\n")
    for state in ("blocked", "deferred", "cancelled"):
        fleet.call("mark-task", task=holding.pop(found())[1], state=state)
        assert found() == coordinator("g", holding)
    fleet.call("stop", names=list(holding))
    assert found() is None


@pytest.mark.slow
def test_racing_claims_over_two_hosts_have_one_winner(sites):
    fleet = a, b = hosts.fleet_of(sites, "a", "b", lease="1m")
    racers = [Peer(a, f"p{n}", fleet[n % 2]) for n in range(50)]

    def race(names, group=None):
        calls = [
            peer.begin("claim", name, group=group) for peer, name in zip(racers, names, strict=True)
        ]
        answers = [call.result(120) for call in calls]
        assert {getattr(answer, "code", "refused") for answer in answers} == {"refused"}
        return [answer for answer in answers if isinstance(answer, Task)]

    assert len(race([add(a)] * 50)) == 1
    assert len(race([add(a, scopes=[f"src/*{'x' * n}"]) for n in range(50)])) == 1
    apart = {add(a, scopes=[f"doc/{n}"], group="doc") for n in range(50)}
    assert {won.id for won in race([None] * 50, "doc")} == apart
    assert len([found for found in peers.every(b) if "holder" in found]) == 52


def test_a_silent_hosts_claims_stay_until_it_is_evicted(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    Peer(a, "x", b).do("claim", name := add(a, group="g"))
    b.kill_manager()
    until(lambda: hosts.state_of(a, "b") == "expired")
    a.refusal("reconcile")
    assert (task(a, name)["holder"], a.call("list-tasks", group="g").get("coordinator")) == (
        "x",
        None,
    )
    a.refusal("evict", name="b")  # It is pinned there, so it cannot move.
    assert task(a, name)["state"] == "open"


def test_closed_tasks_are_pruned_unless_one_waits_for_them_and_a_backup_has_no_claims(sites):
    old = sites("old").start("--task-retention", "0")
    peer, gone, needed = Peer(old, "a"), add(old), add(old)
    last = add(old, after=[needed])
    for name in (gone, needed):
        peer.do("claim", name)
        peer.do("finish", name)
    peer.do("claim", last)
    old.call("reconcile")
    old.cotal("backup", "--out", "backup")
    (new := sites("new").start()).cotal("restore", "backup")
    assert [(t["id"], t["state"]) for t in peers.every(new)] == [(needed, "done"), (last, "open")]


def test_the_example_drains_its_backlog_with_reviews_while_a_peer_is_killed(site):
    shutil.copytree(Path(__file__).parents[3] / "deploy/backlog", site.folder / "backlog")
    site.env["PATH"] = f"{BIN}:{site.env['PATH']}"
    site.cotal("up", "-f", "backlog/fleet.yaml")
    victim = psutil.Process(site.agent("peer-1")["pid"])
    for n in range(4):
        add(site, f"chapter {n}", needs=["prose"], scopes=[f"chapter-{n}.txt"])

    def caught_at_work():
        victim.suspend()
        held = [t["id"] for t in peers.every(site) if t.get("holder") == "peer-1"]
        return held or victim.resume()

    (interrupted,) = until(caught_at_work)
    kill(victim.pid)
    until(lambda: not site.call("list-tasks")["tasks"])
    tasks = {found["id"]: found for found in peers.every(site)}
    reviews = [found for found in tasks.values() if "reviewOf" in found]
    assert (len(tasks), len(reviews), tasks[interrupted]["epoch"]) == (8, 4, 2)
    assert all(review["doneBy"] != tasks[review["reviewOf"]]["doneBy"] for review in reviews)


def test_top_has_a_view_of_the_tasks(fleet):
    peer, name = Peer(fleet, "a"), add(fleet, "[red]mend\x1b]0;pwned\x07")
    add(fleet, "later", after=[name])
    user = Terminal.cotal(fleet, "top", rows=30, columns=130)
    user.sees("1 running")
    user.press("t")
    user.sees("[red]mend")
    user.sees("a can take it")
    peer.do("claim", name)
    user.sees("1 claimed")
    user.press("\x1b[B")
    user.sees(f"it comes after {name}, which is claimed")
    user.press("t")
    user.sees("1 running")
    user.press("q")
    assert user.exit_code() == 0 and b"\x1b]0;pwned" not in user.received
