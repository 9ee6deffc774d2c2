"""One command stops several names. What befalls one of them is reported of that one alone."""

from smoke.rig import jobs, schedules
from smoke.rig.processes import until
from smoke.rig.site import CLEANUP


def test_a_name_that_cannot_be_stopped_is_named_and_the_others_are_stopped(fleet):
    held = fleet.spawn("held")
    for name in ("a", "b"):
        fleet.spawn(name)
    fleet.call("hold", name="held", reason="evidence")
    refusal = fleet.refusal("stop", all=True)
    assert (refusal.code, refusal.message.count("has not stopped")) == ("refused", 1)
    assert refusal.message.startswith("held has not stopped")
    assert fleet.agent_pids() == [held["pid"]]


def test_a_time_out_names_only_what_is_unfinished_and_that_may_finish_later(site):
    site.configure(retry_delays="1h,1h,1h")
    site.start().spawn("a", cleanup=CLEANUP)
    site.spawn("b")
    site.flag("fail.a").touch()
    refusal = site.refusal("stop", all=True, timeout_s=4)
    assert (refusal.code, refusal.message.count("timed out waiting for")) == ("timeout", 1)
    assert refusal.message.startswith("timed out waiting for a")

    site.flag("fail.a").unlink()
    site.call("reconcile", name="a")
    assert [site.agent(name)["state"] for name in ("a", "b")] == ["stopped", "stopped"]


def test_a_stop_of_several_names_waits_for_a_schedules_run_to_end(fleet):
    schedules.add(fleet, script=f"trap '' TERM; {jobs.GATED}", grace_ms=600_000)
    fleet.spawn("a")
    fleet.call("start", names=["s"])
    until(lambda: jobs.begun(fleet))
    refusal = fleet.refusal("stop", names=["s", "a"], timeout_s=3)
    fleet.flag("go").touch()
    assert refusal.message == "timed out waiting for s"
