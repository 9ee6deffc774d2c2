"""Cron expressions, changes of the clocks, and what a schedule's row makes of them."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from cotal.models.launch import Launch
from cotal.schedule import check_expression, check_time_zone, next_tick
from cotal_keeper.protocol import Activity, EndReason, Seat
from cotal_manager.features.schedules import rules
from cotal_manager.features.schedules.rows import Timing
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.hosts import HostsView, PeerHost
from cotal_manager.lifecycle.planner import NoAnswer, Observation, Planner
from cotal_manager.lifecycle.rows import Slot, Spec

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
HOURLY = Timing(expression="@hourly", spec_run=1)
SPRING, AUTUMN = "2030-03-31T00:45+01:00", "2030-10-27T01:45+02:00"
SLOT = Slot(
    alias="a", lifecycle_uid="a" * 32, actor="U" + "A" * 55, instance="me", host="host",
    phase="active", launch=Launch(command=["x"], cwd="/"), run=1, created_at=NOON,
)  # fmt: skip
SEAT = Seat("a", SLOT.lifecycle_uid, Activity.RUNNING, actor="U")


def at(minutes, me="me"):
    return rules.Moment(NOON + timedelta(minutes=minutes), HostsView(me), None)


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("30 2 * * *", SPRING, ["31 03:00 CEST", "01 02:30 CEST"]),
        ("0,20 0,30 2 * * *", SPRING, ["31 03:00 CEST", "01 02:00 CEST"]),
        ("30 * * * *", SPRING, ["31 01:30 CET", "31 03:30 CEST"]),
        ("30 2 * * *", AUTUMN, ["27 02:30 CEST", "28 02:30 CET"]),
        ("0 30 2 * * *", AUTUMN, ["27 02:30 CEST", "28 02:30 CET"]),
        ("30 2 * * *", "2030-10-27T02:10+01:00", ["28 02:30 CET"]),
        ("30 * * * *", AUTUMN, ["27 02:30 CEST", "27 02:30 CET", "27 03:30 CET"]),
        (" @Daily", AUTUMN, ["28 00:00 CET"]),
        ("0 9 L * *", AUTUMN, ["31 09:00 CET"]),
    ],
)
def test_a_time_of_day_runs_once_when_the_clocks_change(expression, after, expected):
    tick, found = datetime.fromisoformat(after), []
    for _ in expected:
        tick = next_tick(expression, "Europe/Paris", tick)
        found.append(f"{tick.astimezone(ZoneInfo('Europe/Paris')):%d %H:%M %Z}")
    assert found == expected


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("0 0 31 2 *", "bad day-of-month"),
        ("0 0 */20 * 1#2", "would never run"),
        ("0 0 * * 5#2/2", "bad day-of-week"),
        ("60 * * * *", "bad minute"),
        ("", "give minute, hour"),
        ("@fortnightly", "give minute, hour"),
        ("@reboot", "use `oneShot`"),
    ],
)
def test_an_expression_that_is_wrong_or_never_fires_is_refused(expression, problem):
    with pytest.raises(ValueError, match=problem):
        check_expression(expression)


@pytest.mark.parametrize("name", ["Paris", "Europe", "../x", "localtime", "zone.tab"])
def test_a_time_zone_must_mean_the_same_on_every_host(name):
    with pytest.raises(ValueError, match="is not a time zone"):
        check_time_zone(name)


def test_a_clock_that_is_set_back_repeats_no_tick_unless_it_was_far_out():
    row = rules.ticked(rules.aligned(None, HOURLY, at(-1)), at(0))
    next_hour = at(60).now
    assert rules.next_due(rules.aligned(row, HOURLY, at(-170))) == next_hour
    restarted = HOURLY.model_copy(update={"spec_run": 2})
    assert rules.next_due(rules.aligned(row, restarted, at(-5))) == next_hour
    assert rules.next_due(rules.aligned(row, HOURLY, at(-610))) == at(-600).now
    # A host cannot tell whether it is behind or the other is ahead, until the other has gone.
    assert rules.aligned(row, HOURLY, at(-610, "other")).clock == "other"
    behind = rules.Moment(at(-610).now, HostsView("other", {"me": PeerHost("me")}), None)
    assert rules.aligned(row, HOURLY, behind) == row


def test_the_planner_never_keeps_a_schedule_running():
    launch = Launch(command=["x"], cwd="/", restart="never", schedule="@daily")
    spec = Spec(alias="a", desired="running", run=1, launch=launch)
    planner = Planner("me", timedelta(hours=1))
    assert planner.plan(Observation("a", None, spec, None), NOON) == plans.Leave()
    assert isinstance(planner.plan(Observation("a", SLOT, spec, SEAT), NOON), plans.Retire)


def test_only_a_job_that_may_still_run_makes_a_tick_an_overlap():
    finished = Seat("a", SEAT.uid, Activity.GONE, actor="U", fate=EndReason.FINISHED)
    for seat in (finished, None, NoAnswer.NOT_YET):
        assert rules.may_have_ended(Observation("a", SLOT, None, seat))
    for slot, seat in ((SLOT, SEAT), (SLOT, NoAnswer.SILENT), (None, None)):
        assert not rules.may_have_ended(Observation("a", slot, None, seat))
