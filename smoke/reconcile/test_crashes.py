"""Agents outlive the control plane, and come back once each when they cannot."""

import shutil

from smoke.rig.processes import alive, frozen, kill, until
from smoke.rig.site import CLEANUP

COUNTER = ["sh", "-c", "n=0; while :; do n=$((n+1)); echo $n; sleep 0.01; done"]


def test_a_manager_crash_keeps_pids_and_output_and_reports_exits_that_it_missed(fleet):
    counters = [fleet.spawn("pipes", COUNTER), fleet.spawn("terminal", COUNTER, tty=True)]
    wait = "until [ -e go ]; do sleep 0.02; done; exit 42"
    once, crasher = fleet.spawn("once", ["sh", "-c", wait], restart="never"), fleet.spawn("crasher")
    fleet.kill_manager()

    seen = len(fleet.output("pipes"))
    fleet.flag("go").touch()
    kill(crasher["pid"])
    until(lambda: len(fleet.output("pipes")) > seen + 100 and not alive(once["pid"]))
    until(lambda: fleet.agent_pids("crasher"), "the keeper restarts it with no manager")

    fleet.start()
    for before in counters:
        after = fleet.agent(before["name"])
        assert (after["pid"], after["lifecycleUid"]) == (before["pid"], before["lifecycleUid"])
        numbers = fleet.output(before["name"]).split()[:-1]
        assert numbers == [str(n) for n in range(1, len(numbers) + 1)]
    assert fleet.await_agent("once", state="failed")["lastExit"]["code"] == 42
    assert fleet.await_agent("crasher", restarts=1)["lastExit"]["signal"] == "SIGKILL"


def test_after_a_power_cut_wanted_agents_return_once_and_no_others(fleet):
    run = ["sh", "-c", "echo ran; exec sleep 3600"]
    wanted = fleet.spawn("wanted", run, cleanup=CLEANUP)
    creds = fleet.creds(wanted)
    fleet.spawn("never", run, restart="never")
    fleet.spawn("stopped")
    fleet.call("stop", names=["stopped"])
    fleet.spawn("finished", ["echo", "ran"], restart="on-failure")
    fleet.await_agent("finished", state="exited")
    unseen = ["sh", "-c", "echo ran; until [ -e go ]; do sleep 0.02; done"]
    fleet.spawn("unseen", unseen, restart="on-failure")
    fleet.kill_manager()
    fleet.flag("go").touch()
    until(lambda: "exited" in fleet.cotal("ps", code=4).stdout)
    fleet.lose_keeper()
    kill(fleet.pid("broker"))
    kill(*fleet.agent_pids())

    fleet.start()
    back = fleet.await_agent("wanted", state="running")
    until(lambda: fleet.reconciliation()["state"] == "idle")
    states = {agent["name"]: agent["state"] for agent in fleet.call("ps", all=True)["agents"]}
    assert states == {
        "wanted": "running",
        "never": "failed",
        "stopped": "stopped",
        "finished": "exited",
        "unseen": "exited",
    }
    assert fleet.agent_pids() == [back["pid"]]
    assert [fleet.output(name) for name in ("never", "finished", "unseen")] == ["ran\n"] * 3
    assert (fleet.cleanups("wanted"), fleet.accepts(creds)) == ([wanted["lifecycleUid"]], False)


def test_a_keeper_killed_with_its_standby_leaves_no_stray_and_each_agent_returns_once(fleet):
    old = fleet.spawn(
        "a", ["sh", "-c", "trap '' TERM; setsid sleep 3600 & exec sleep 3600"], grace_ms=300
    )
    strays = until(lambda: len(pids := fleet.agent_pids()) == 2 and pids)
    fleet.lose_keeper()
    until(lambda: fleet.agent("a")["lifecycleUid"] != old["lifecycleUid"])
    assert not any(map(alive, strays))
    fleet.await_agent("a", state="running")
    assert len(fleet.events("launched", alias="a")) == 2


def test_a_store_that_lost_its_data_costs_no_agent_and_gets_its_rows_back(fleet):
    agent = fleet.spawn("a", cleanup=CLEANUP)
    fleet.kill_manager()
    kill(fleet.pid("broker"))
    shutil.rmtree(fleet.home.broker / "store")

    fleet.start()
    assert "another spec" in fleet.refusal("spawn", name="a", launch=fleet.launch(["true"])).message
    rebuilt = fleet.await_agent("a", phase="active", state="running")
    assert (rebuilt["pid"], rebuilt["lifecycleUid"]) == (agent["pid"], agent["lifecycleUid"])
    fleet.call("stop", names=["a"])
    assert (fleet.agent_pids(), fleet.cleanups("a")) == ([], [agent["lifecycleUid"]])


def test_a_damaged_seat_record_is_reported_and_stops_no_other(fleet):
    before = {name: fleet.spawn(name) for name in ("damaged", "fine")}
    fleet.kill_manager()
    fleet.lose_keeper()
    (record,) = fleet.home.seats.glob("damaged.*")
    record.write_bytes(b"\0\0{not json")

    fleet.start()
    for name, old in before.items():
        until(lambda name=name, old=old: fleet.agent(name).get("pid") not in (None, old["pid"]))
        assert fleet.agent_pids(name) == [fleet.agent(name)["pid"]]
    assert fleet.events("damaged seat record", file=record.name)
    assert f"damaged seat record: {record.name}" in fleet.cotal("status", "--components").stdout


def test_a_store_lost_under_a_running_manager_heals_and_undoes_no_revocation(site):
    kept = site.start("--lease", "2s").spawn("kept")
    revoked = site.creds(site.spawn("revoked"))
    site.call("stop", names=["revoked"])
    with frozen(site.manager.pid):
        kill(site.pid("broker"))
        shutil.rmtree(site.home.broker / "store")
    until(lambda: site.events("rebuilt a lost spec from its slot"))
    site.spawn("later")
    site.call("stop", names=["later"])
    assert (site.accepts(revoked), site.agent_pids()) == (False, [kept["pid"]])


def test_a_revocation_list_that_was_rolled_back_undoes_no_revocation(fleet):
    creds, rows = {name: fleet.creds(fleet.spawn(name)) for name in "abc"}, fleet.rows()
    fleet.call("stop", names=["a"])
    older = rows.get("revocations.agents")
    fleet.call("stop", names=["b"])
    fleet.kill_manager()
    shutil.rmtree(fleet.home.mirror)  # So that only the broker remembers.
    rows.put("revocations.agents", older)
    fleet.start().call("stop", names=["c"])
    assert list(map(fleet.accepts, creds.values())) == [False] * 3
