"""How a manager finishes interrupted work and retries failures, on a real broker and keeper."""

import shlex

from smoke.rig.processes import alive, frozen, until
from smoke.rig.site import CLEANUP

OTHER_UID = "f" * 32


def follow(site, remedy):
    """Run the last command that a remedy quotes."""
    program, *arguments = shlex.split(remedy.split("`")[-2])
    assert program == "cotal"
    site.cotal(*arguments)


def counts(sweep):
    return sweep["attempted"], sweep["succeeded"], sweep["failed"]


def swept(site):
    """Wait until the last sweep has found work and has finished, and return it."""

    def finished():
        sweep = site.reconciliation()["lastSweep"]
        return sweep if sweep["attempted"] and "completedAt" in sweep else None

    return until(finished)


def test_status_answers_while_later_orphans_are_still_active(fleet):
    fleet.orphans("a", "b", "c")
    fleet.flag("block.a").touch()
    fleet.start("--sweep-concurrency", "1")
    until(lambda: fleet.cleanups("a"))

    reconciliation = fleet.json("status")["staticReconciliation"]
    assert (reconciliation["state"], counts(reconciliation["lastSweep"])) == ("running", (1, 0, 0))
    assert "completedAt" not in reconciliation["lastSweep"]
    assert [a["phase"] for a in fleet.call("ps")["agents"]] == ["terminalizing", "active", "active"]
    assert fleet.spawn("unrelated")["state"] == "running"

    fleet.flag("block.a").unlink()
    assert counts(swept(fleet)) == (3, 3, 0)


def test_three_orphans_the_middle_failing_once(fleet):
    uid = fleet.orphans("a", "b", "c")["b"]["lifecycleUid"]
    fleet.flag("trip.b").touch()
    fleet.flag("block.b").touch()
    fleet.start("--sweep-concurrency", "1")

    assert counts(swept(fleet)) == (3, 2, 1)
    assert fleet.events("sweep", attempted="3", succeeded="2", failed="1")
    assert "alias=b phase=terminalizing disposition=retry-scheduled" in fleet.log()
    assert fleet.agent("c")["phase"] == "retired"
    assert "terminalizing" in fleet.refusal("spawn", name="b", launch=fleet.launch()).message

    assert fleet.await_failure("b", "retrying")["attempts"] == 2
    components = fleet.cotal("status", "--components").stdout
    assert "reconciliation=retrying" in components
    assert "alias=b phase=terminalizing disposition=retrying" in components
    fleet.flag("block.b").unlink()
    recovered = fleet.await_failure("b", "recovered")
    assert (recovered["attempts"], recovered["lifecycleUid"], recovered["phase"]) == (
        2,
        uid,
        "retired",
    )
    assert {event["operation"] for event in fleet.events("reconcile")} == {f"retire-{uid}"}
    assert fleet.cleanups("b") == [uid, uid]

    assert fleet.spawn("b")["lifecycleUid"] != uid
    assert fleet.reconciliation()["state"] == "recovered"
    after = fleet.json("reconcile")["staticReconciliation"]
    assert (after["state"], after["failures"], after["lastSweep"]["kind"]) == (
        "idle",
        [],
        "requested",
    )


def test_simultaneous_triggers_cost_one_attempt(site):
    site.configure(retry_delays="1h,1h,1h")
    site.start().spawn("a", cleanup=CLEANUP)
    site.flag("block.a").touch()
    site.flag("fail.a").touch()
    site.send("stop", names=["a"])
    until(lambda: site.cleanups("a"))
    triggers = [site.send("reconcile", name="a") for _ in range(10)]
    triggers += [site.send("reconcile") for _ in range(5)]
    until(lambda: site.reconciliation()["lastSweep"]["attempted"])
    site.agent("a")  # Sent after the triggers, and it reads no faster than they do.

    site.flag("block.a").unlink()
    assert all(trigger.exception() is not None for trigger in triggers)
    assert site.await_failure("a", "retry-scheduled")["attempts"] == 1
    assert len(site.cleanups("a")) == 1
    assert len(site.events("reconcile", alias="a")) == 1


def test_a_permanent_failure_stops_at_four_until_it_is_given_a_fresh_budget(site):
    site.configure(retry_delays="10ms,50ms,300ms", sweep_interval="1s")
    site.start().spawn("a", cleanup=CLEANUP)
    site.flag("fail.a").touch()
    assert "retry-exhausted" in site.cotal("stop", "a", code=1).stderr
    failure = site.await_failure("a", "retry-exhausted")
    assert (failure["attempts"], failure["maxAttempts"], len(site.cleanups("a"))) == (4, 4, 4)
    assert "nextRetryAt" not in failure
    assert "remedy: " in site.cotal("status", "--components", code=4).stdout

    sweeps = len(site.events("sweep", kind="periodic"))
    assert "attempted=0" in site.refusal("reconcile").message
    until(lambda: len(site.events("sweep", kind="periodic")) >= sweeps + 2)
    assert (len(site.cleanups("a")), site.reconciliation()["state"]) == (4, "failed")

    site.kill_manager()
    site.start().await_failure("a", "retry-exhausted")
    assert len(site.cleanups("a")) == 8
    site.cotal("reconcile", "a", code=1)
    site.await_failure("a", "retry-exhausted")
    assert len(site.cleanups("a")) == 12

    site.flag("fail.a").unlink()
    follow(site, failure["remedy"])
    assert site.agent("a")["state"] == "stopped"


def test_a_row_changed_between_attempts_is_refused(site):
    site.configure(retry_delays="1h,1h,1h")
    agent = site.start().spawn("a", cleanup=CLEANUP)
    site.flag("trip.a").touch()
    site.send("stop", names=["a"])
    site.await_failure("a", "retry-scheduled")
    rows = site.rows()
    rows.update("slot.a", lifecycleUid=OTHER_UID, frozenBy=None)
    revision = rows.revision("slot.a")

    assert site.refusal("reconcile", name="a").code == "refused"
    failure = site.await_failure("a", "refused")
    assert failure["lifecycleUid"] == agent["lifecycleUid"]
    site.refusal("reconcile")
    assert (rows.revision("slot.a"), site.cleanups("a")) == (revision, [agent["lifecycleUid"]])

    follow(site, failure["remedy"])
    assert (site.agent("a")["state"], site.reconciliation()["failures"]) == ("stopped", [])


def test_a_held_slot_is_refused_foreign_and_nothing_is_revoked(fleet):
    agent = fleet.spawn("a", cleanup=CLEANUP)
    creds = fleet.creds(agent)
    assert (
        "held: \\x1b[2Jforensics" in fleet.cotal("hold", "a", "--reason", "\x1b[2Jforensics").stdout
    )
    assert fleet.reconciliation()["failures"] == []

    assert "refused-foreign" in fleet.cotal("stop", "a", code=1).stderr
    failure = fleet.await_failure("a", "refused-foreign")
    fleet.refusal("reconcile", name="a")
    assert (failure["phase"], fleet.reconciliation()["state"]) == ("active", "failed")
    assert (alive(agent["pid"]), fleet.accepts(creds), fleet.cleanups("a")) == (True, True, [])

    follow(fleet, failure["remedy"])
    assert (alive(agent["pid"]), fleet.accepts(creds)) == (False, False)
    assert fleet.reconciliation()["failures"] == []


def test_a_hold_is_refused_once_retirement_has_begun(fleet):
    fleet.spawn("a", cleanup=CLEANUP)
    fleet.flag("block.a").touch()
    fleet.send("stop", names=["a"])
    until(lambda: fleet.cleanups("a"))
    assert "retirement has begun" in fleet.refusal("hold", name="a").message


def test_another_instances_slots_and_an_adopted_live_agent_are_untouched(fleet):
    fleet.orphans("theirs", "orphan")
    rows = fleet.rows()
    rows.update("slot.theirs", instance="sibling")
    theirs = rows.revision("slot.theirs")
    fleet.start().await_agent("orphan", phase="retired")
    live = fleet.spawn("live", cleanup=CLEANUP)
    adopted = rows.revision("slot.live")

    fleet.kill_manager()
    fleet.start().call("reconcile")
    fleet.call("reconcile", name="theirs")
    assert "instance sibling" in fleet.refusal("stop", names=["theirs"]).message
    assert (rows.revision("slot.theirs"), rows.revision("slot.live")) == (theirs, adopted)
    assert (fleet.cleanups("theirs"), fleet.agent_pids()) == ([], [live["pid"]])
    assert fleet.call("ps")["complete"] is False


def test_a_corrupt_row_is_reported_and_stops_no_other(fleet):
    live = {name: fleet.spawn(name) for name in ("bad-slot", "bad-spec")}
    doomed = fleet.spawn("doomed")
    fleet.kill_manager()
    rows = fleet.rows()
    rows.put("slot.bad-slot", b"\xff{")
    rows.update("spec.bad-spec", desired="sideways")
    rows.update("spec.doomed", desired="stopped")

    fleet.start()
    assert counts(swept(fleet)) == (3, 1, 2)
    assert not alive(doomed["pid"])
    assert [agent["state"] for agent in fleet.json("ps", code=4)["agents"]] == ["unknown"] * 2
    for name, agent in live.items():
        failure = fleet.await_failure(name, "refused")
        assert "unreadable" in failure["lastError"]
        follow(fleet, failure["remedy"])
        assert fleet.await_agent(name, phase="active", state="running")["pid"] == agent["pid"]


def test_active_slots_wait_for_the_keeper_and_the_post_adoption_sweep(fleet):
    live, stopped = fleet.spawn("live"), fleet.spawn("stopped")
    fleet.kill_manager()
    fleet.rows().update("spec.stopped", desired="stopped")
    with frozen(fleet.pid("keeper")):
        fleet.start(adopted=False)
        startup = until(lambda: "completedAt" in (s := fleet.reconciliation()["lastSweep"]) and s)
        assert (startup["kind"], startup["attempted"]) == ("startup", 0)
        assert (fleet.agent("live")["state"], alive(stopped["pid"])) == ("unknown", True)
    sweep = swept(fleet)
    assert (sweep["kind"], counts(sweep)) == ("post-adoption", (1, 1, 0))
    assert fleet.agent_pids() == [live["pid"]]


def test_a_sweep_that_cannot_list_is_a_failed_sweep_and_is_retried(site, proxy):
    site.configure(broker_timeout="2s")
    site.start()
    until(lambda: site.reconciliation()["state"] == "idle")
    # The features and the journal send this request too, so one lost answer might be theirs.
    with proxy.swallowing("STREAM.INFO"):
        assert "cannot list the slots" in site.refusal("reconcile").message
    until(lambda: site.reconciliation()["state"] == "idle")
    *failed, last = site.events("sweep", kind="requested")
    assert ({"error" in event for event in failed}, "error" in last) == ({True}, False)


def test_a_budget_spent_on_a_silent_keeper_does_not_block_a_later_stop(site):
    site.start("--retry-delays", "10ms,10ms,10ms").spawn("a")
    with frozen(site.pid("keeper")):
        site.refusal("spawn", name="a", launch=site.launch())
        site.await_failure("a", "retry-exhausted")
    until(lambda: "keeperProblem" not in site.call("status"))
    assert site.call("stop", names=["a"])["agents"][0]["state"] == "stopped"


def test_a_launch_that_cannot_write_its_credential_fails_once_with_the_cause(fleet):
    fleet.home.creds.rmdir()
    error = fleet.refusal("spawn", name="a", launch=fleet.launch(cleanup=CLEANUP), timeout_s=20)
    assert (error.code, str(fleet.home.creds) in error.message) == ("cannot-start", True)
    assert (len(fleet.events("retired")), fleet.cleanups("a")) == (1, [])


def test_a_slow_retirement_does_not_suspend_periodic_sweeps(fleet):
    fleet.orphans("slow")
    fleet.flag("block.slow").touch()
    fleet.start("--sweep-interval", "1s").spawn("unnoticed")
    until(lambda: fleet.cleanups("slow"))
    fleet.rows().update("spec.unnoticed", desired="stopped")
    fleet.await_agent("unnoticed", state="stopped")
    assert fleet.reconciliation()["state"] == "running"
