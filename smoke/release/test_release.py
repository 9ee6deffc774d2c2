"""Today's code after the last release, and beside it in one fleet."""

import json
import shutil
import subprocess
from functools import partial

import pytest

from smoke.rig import fleets, hosts, jobs
from smoke.rig.hosts import copies
from smoke.rig.peers import Peer, add, every
from smoke.rig.processes import kill, until

TICKING = ["sh", "-c", "n=0; while :; do echo $((n += 1)); sleep 0.05; done"]
FLEET_FILE = """\
apiVersion: cotal/v1
kind: Fleet
agents:
  worker: {command: [sleep, "3600"], replicas: 2}
"""


def agents(site):
    listing = site.call("ps", all=True)
    assert listing["complete"]
    return {a["name"]: (a["state"], a.get("pid"), a.get("lifecycleUid")) for a in listing["agents"]}


def assert_nothing_was_misread(*fleet):
    for site in fleet:
        status = site.call("status")
        assert status["staticReconciliation"]["failures"] == []
        assert "unreadable" not in site.log() and not site.events("rebuilt this host's rows")


def test_the_release_runs_none_of_todays_code(release):
    script = "import cotal, cotal_cli, cotal_keeper, cotal_manager as m\n"
    script += "for package in (cotal, cotal_cli, cotal_keeper, m): print(package.__file__)"
    paths = subprocess.check_output([*release.python, "-c", script], text=True).splitlines()
    assert [path.startswith(str(release.code)) for path in paths] == [True] * 4


def test_a_running_fleet_is_upgraded_whole_and_can_go_back(sites, release):
    site = sites("a")
    site.configure(host_name="a")
    site.start(command=release.manager)
    ticker = site.spawn("ticker", TICKING)
    site.spawn("terminal", ["cat"], tty=True)
    revoked = site.creds(site.spawn("stopped"))
    site.call("stop", names=["stopped"])
    holder, claimed = Peer(site, "holder"), add(site, "claimed", scopes=["src"])
    holder.do("claim", claimed, lease_ms=3_600_000)
    add(site, "waiting", after=[claimed])
    finished = jobs.submit(site, "true")
    jobs.outcome(site, finished)
    site.call("set-queue", name="q", limit=1)
    running, queued = (jobs.submit(site, queue="q") for _ in range(2))
    until(lambda: running in jobs.begun(site))
    site.flag("ada.creds").write_text(site.call("issue-creds", name="ada", role="admin")["text"])
    joiner = hosts.invite(site, sites("b"))
    keeper, before, tasks, history = site.pid("keeper"), agents(site), every(site), site.history()

    release.cotal(site, "down")
    site.start()
    assert release.runs(keeper) and not release.runs(site.manager.pid)
    assert (site.pid("keeper"), agents(site), every(site)) == (keeper, before, tasks)
    assert [event for event in site.history() if event in history] == history
    assert not site.accepts(revoked) and site.accepts(site.creds(ticker))
    assert site.json("ps", "--creds", "ada.creds")["complete"]
    site.type("terminal", "hello")
    until(lambda: "hello" in site.screen("terminal"))
    site.flag("go").touch()
    assert {jobs.outcome(site, run) for run in (finished, running, queued)} == {"succeeded"}
    assert jobs.begun(site) == [running, queued]
    assert holder.do("finish", claimed).state == "done"
    ticks = site.output("ticker").splitlines()[:-1]
    assert ticks == [str(number + 1) for number in range(len(ticks))]
    site.call("restart", names=["terminal"])
    site.call("start", names=["stopped"])
    site.call("stop", names=["holder"])
    joiner.start()
    site.spawn("joined", on="b")
    site.cotal("journal", "verify")
    assert_nothing_was_misread(site, joiner)

    before, tasks = agents(site), every(site)
    site.kill_manager()
    site.start(command=release.manager)
    until(lambda: site.call("ps")["complete"])
    assert (agents(site), every(site)) == (before, tasks)
    assert_nothing_was_misread(site, joiner)


@pytest.mark.slow
@pytest.mark.parametrize("written_by", ["release", "today"])
def test_a_backup_of_one_is_restored_by_the_other(sites, release, written_by):
    old, new = sites("old"), sites("new")
    upgrading = written_by == "release"
    old.start(command=release.manager if upgrading else None)
    old.spawn("returns")
    revoked = old.creds(old.spawn("stopped"))
    old.call("stop", names=["stopped"])
    add(old, "kept")
    old.call("set-queue", name="q", limit=3)
    tasks, queues = every(old), old.call("list-queues")
    backup = partial(release.cotal, old) if upgrading else old.cotal
    backup("backup", "--out", "fleet.backup")
    old.lose_seats()
    kill(old.pid("broker"))
    shutil.rmtree(old.home.root)

    restore = new.cotal if upgrading else partial(release.cotal, new)
    restore("restore", "fleet.backup")
    assert release.runs(new.pid("manager")) != upgrading
    new.await_agent("returns", state="running")
    assert new.agent("stopped")["state"] == "stopped" and not new.accepts(revoked)
    assert (every(new), new.call("list-queues")) == (tasks, queues)


@pytest.mark.slow
def test_a_backup_names_the_rows_that_it_left_out_and_the_release_restores_the_rest(sites, release):
    old, new = sites("old").start(), sites("new").start(command=release.manager)
    old.spawn("kept")
    old.rows().put("spec.torn", b"{")
    done = old.cotal("backup", "--json", "--out", "fleet.backup", code=4)
    assert json.loads(done.stdout)["leftOut"] == ["spec.torn"] and "spec.torn" in done.stderr
    release.cotal(new, "restore", "fleet.backup")
    new.await_agent("kept", state="running")


@pytest.mark.slow
@pytest.mark.parametrize("founder", ["release", "today"])
def test_both_run_in_one_fleet_and_carry_out_each_others_commands(sites, release, founder):
    old, new = sites("old"), sites("new")
    old.manager_command = release.manager
    first, second = fleet = (old, new) if founder == "release" else (new, old)
    first.configure(host_name=first.home.root.name, lease=hosts.LEASE)
    hosts.invite_with_keys(first.start(), second).start()
    assert release.runs(old.pid("keeper")) and not release.runs(new.pid("keeper"))
    first.flag("go").touch()

    for asked, other in (fleet, fleet[::-1]):
        host = other.home.root.name
        name = f"on-{host}"
        creds = other.creds(asked.spawn(name, ["cat"], tty=True, on=host))
        asked.type(name, "hello")
        until(lambda asked=asked, name=name: "hello" in asked.screen(name))
        assert "hello" in asked.run(asked.client.logs(name))
        asked.call("restart", names=[name])
        assert not asked.accepts(creds) and list(copies(fleet, name)) == [host]
        refusal = asked.refusal("spawn", name="x", launch=asked.launch(["/no/such"], on=host))
        assert refusal.code == "cannot-start" and "/no/such" in refusal.message
        assert jobs.outcome(asked, jobs.submit(asked, launch={"on": host})) == "succeeded"
        task, peer = add(asked), Peer(asked, f"peer-{host}", other)
        peer.do("claim", task)
        assert peer.do("finish", task).state == "done"
        asked.call("stop", names=[name, peer.name])
        assert copies(fleet, name) == {}
        assert asked.kinds(name).count("active") == 2

    for asked, other in (fleet, fleet[::-1]):
        here, there = asked.home.root.name, other.home.root.name
        asked.call("cordon", name=here)
        asked.spawn("moves")
        asked.call("uncordon", name=here)
        assert list(copies(fleet, "moves")) == [there]
        asked.call("drain", name=there)
        assert list(copies(fleet, "moves")) == [here]
        other.call("uncordon", name=there)
        other.call("rm", names=["moves"])
    for asked, other in (fleet, fleet[::-1]):  # So many at once are sent in batches.
        host = other.home.root.name
        fleets.apply(asked, f"many: {{command: [sleep, 1d], replicas: 20, 'on': {host}}}")
        assert len(other.agent_pids()) == 20
        asked.call("rm", names=[f"many-{number}" for number in range(1, 21)])
        assert other.agent_pids() == []
    assert agents(old) == agents(new)
    for cotal in (new.cotal, partial(release.cotal, old)):
        for command in (["hosts"], ["status", "--fleet"], ["reconcile"], ["journal", "verify"]):
            cotal(*command)
    assert_nothing_was_misread(*fleet)


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["release", "today"])
def test_the_command_line_of_one_works_with_the_manager_of_the_other(site, release, manager):
    site.start(command=release.manager if manager == "release" else None)
    cotal = site.cotal if manager == "release" else partial(release.cotal, site)

    def ask(*arguments, code=0):
        return json.loads(cotal(*arguments, "--json", code=code).stdout)

    site.flag("fleet.yaml").write_text(FLEET_FILE)
    cotal("up", "-f", "fleet.yaml")
    cotal("spawn", "x", "--", "sh", "-c", "echo hello; exec sleep 1h")
    until(lambda: site.output("x"))
    assert cotal("logs", "x").stdout == "hello\n"
    assert ask("inspect", "x")["pid"] == site.agent("x")["pid"]
    cotal("stop", "x")
    states = {agent["name"]: agent["state"] for agent in ask("ps", "--all")["agents"]}
    assert states == {"worker-1": "running", "worker-2": "running", "x": "stopped"}
    assert ask("stop", "nobody", code=1)["error"]["code"] == "not-found"
    assert "done" in cotal("run", "--", "echo", "done").stdout
    task = cotal("task", "add", "port it").stdout.strip()
    assert [found["id"] for found in ask("task", "ls")["tasks"]] == [task]
    assert "active" in cotal("history", "x").stdout
    assert ask("status")["pid"] == site.manager.pid
    for command in (["status", "--components"], ["hosts"], ["runs"], ["lane", "board"]):
        cotal(*command)
    cotal("down", "--with-agents")
    assert site.agent_pids() == []


@pytest.mark.slow
def test_the_release_reads_a_history_with_todays_kinds(sites, release):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.send("spawn", name="x", launch=a.launch(["false"], restart="never", on="a"))
    b.kill_manager()
    until(lambda: {"failed", "host-lost"} <= {event["kind"] for event in a.history()})
    shown = release.cotal(a, "history", code=4).stdout
    assert " failed " in shown and "b has been silent" in shown

    a.kill_manager()
    a.start(command=release.manager)
    shown = release.cotal(a, "history", code=4).stdout
    assert " retired " in shown and "b has been silent" in shown and " gap " not in shown
    assert a.call("journal-verify")["parity"]
    assert_nothing_was_misread(a)
