"""The planner's table, and what must hold for every input."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cotal.models.agents import Operation, Phase, State
from cotal.models.launch import Launch, Restart
from cotal_keeper.protocol import Activity, EndReason, Seat
from cotal_manager.features.agents import views
from cotal_manager.lifecycle import phases, plans
from cotal_manager.lifecycle.planner import NoAnswer, Observation, Planner, Revoked
from cotal_manager.lifecycle.rows import Cause, Desired, Job, Slot, Spec, Unreadable
from cotal_manager.store.rows import Store
from cotal_manager.store.table import Table

NOW = datetime(2030, 1, 1, tzinfo=UTC)
UID, OTHER_UID = "a" * 32, "b" * 32
HOLD = Operation(kind="hold", id="hold-1")
PLANNER = Planner("me", retention=timedelta(hours=1))


def slot(phase="active", cause="lost", restart="always", lived_s=3600, ago_s=0, **fields):
    ending = phase in ("terminalizing", "retired")
    return Slot(
        **{"instance": "me", "run": 1, "lifecycle_uid": UID} | fields,
        alias="a",
        actor="U" + "A" * 55,
        host="host",
        phase=phase,
        launch=Launch(command=["x"], cwd="/", restart=restart),
        created_at=NOW - timedelta(seconds=lived_s + ago_s),
        cause=cause if ending else None,
        retired_at=NOW - timedelta(seconds=ago_s) if phase == "retired" else None,
    )


def spec(desired="running", run=1):
    return Spec(alias="a", desired=desired, run=run, launch=Launch(command=["x"], cwd="/"))


def seat(fate=None, uid=UID, actor="U"):
    return Seat("a", uid, Activity.GONE if fate else Activity.RUNNING, actor=actor, fate=fate)


def plan(*seen):
    return PLANNER.plan(Observation("a", *seen), NOW)


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ((slot(instance="other"), spec("stopped"), None), plans.Leave),
        ((None, spec(), None), plans.LaunchHere),
        ((slot("retired", "stopped"), spec(run=2), None), plans.LaunchHere),
        ((slot("retired", "lost"), spec(), None), plans.LaunchHere),
        ((slot("retired", "lost", "never"), spec(), None), plans.Leave),
        ((slot("retired", "halted", "never"), spec(), None), plans.LaunchHere),
        ((slot("retired", "interrupted", "never"), spec(), None), plans.LaunchHere),
        ((slot("retired", "finished"), spec(), None), plans.Leave),
        ((slot("retired", "cannot-start"), spec(), None), plans.Leave),
        ((slot("retired", "lost"), spec("stopped"), None), plans.Leave),
        ((slot("retired"), spec("removed"), None), plans.Leave),
        ((slot("retired", ago_s=3600), spec("removed"), None), plans.Prune),
        ((slot("retired", ago_s=10**7), spec("stopped"), None), plans.Leave),
        ((slot("provisioning"), spec(), seat()), plans.Retire),
        ((slot("terminalizing"), Unreadable("x"), NoAnswer.NOT_YET), plans.Retire),
        ((slot(), spec("stopped"), NoAnswer.NOT_YET), plans.Defer),
        ((slot(), spec(), NoAnswer.SILENT), plans.CannotTell),
        ((slot(), spec("stopped"), NoAnswer.SILENT), plans.Retire),
        ((slot(), spec(), seat()), plans.Leave),
        ((slot(), spec(run=2), seat()), plans.Retire),
        ((slot(), spec(), seat(EndReason.FINISHED)), plans.Retire),
        ((slot(), spec(), None), plans.Retire),
        ((slot(frozen_by=HOLD), spec(), seat()), plans.Leave),
        ((slot(frozen_by=HOLD), spec(), None), plans.Frozen),
        ((slot(), None, seat()), plans.RebuildSpec),
        ((slot(run=2), spec("stopped"), seat()), plans.RebuildSpec),
        ((None, spec(), seat()), plans.RebuildSlot),
        ((slot("retired"), spec(), seat(EndReason.ENDED)), plans.ReleaseSeat),
        ((Unreadable("x"), spec(), None), plans.Corrupt),
    ],
)
def test_the_table(seen, expected):
    assert type(plan(*seen)) is expected


@pytest.mark.parametrize("revoked", Revoked)
def test_a_seat_whose_credential_is_revoked_never_gets_its_row_back(revoked):
    successor = slot("retired", "stopped", lifecycle_uid=OTHER_UID)
    assert type(plan(successor, spec("stopped"), seat(), revoked)) is plans.EndOldCopy


def test_relaunches_of_short_lives_back_off_up_to_a_minute():
    def delay_s(relaunches, **times):
        found = plan(slot("retired", relaunches=relaunches, **times), spec(), None)
        return (found.until - NOW).total_seconds() if isinstance(found, plans.BackOff) else 0

    assert [delay_s(n, lived_s=1) for n in (0, 1, 2, 3, 7, 10**6)] == [0, 1, 2, 4, 60, 60]
    assert delay_s(7, lived_s=60) == 0
    assert delay_s(7, lived_s=1, ago_s=-86400) == 0, "a clock that was set back"
    assert plan(slot("retired", relaunches=3, lived_s=1, ago_s=4), spec(), None).relaunches == 4


slots = st.builds(
    slot,
    phase=st.sampled_from(Phase),
    cause=st.sampled_from(Cause),
    restart=st.sampled_from(Restart),
    lived_s=st.integers(0, 100),
    ago_s=st.integers(-10, 4000),
    instance=st.sampled_from(["me", "me", "other"]),
    run=st.integers(1, 2),
    relaunches=st.integers(0, 100),
    frozen_by=st.sampled_from([None, None, HOLD, slot().retirement]),
)
specs = st.builds(spec, st.sampled_from(Desired), st.integers(1, 2))
seats = st.builds(
    seat,
    st.none() | st.sampled_from(EndReason),
    st.sampled_from([UID, OTHER_UID]),
    st.sampled_from(["U", None]),
)
odd_rows = st.sampled_from([None, Unreadable("x")])
observations = st.builds(
    Observation,
    st.just("a"),
    slots | odd_rows,
    specs | odd_rows,
    st.one_of(seats, st.sampled_from([None, *NoAnswer])),
)


@settings(max_examples=1500)
@given(observations)
def test_no_plan_breaks_a_promise(seen):
    found, row = PLANNER.plan(seen, NOW), seen.slot
    taken = isinstance(row, Slot) and row.phase is not Phase.RETIRED
    if taken and row.instance != "me":
        doubled = isinstance(seen.seat, Seat) and seen.seat.uid != row.lifecycle_uid
        if doubled and seen.seat.fate is EndReason.ENDED:
            assert found in (plans.EndOldCopy(seen.seat), plans.ReleaseSeat(seen.seat))
            return
        assert found == (plans.Duplicate(row, seen.seat) if doubled else plans.Leave())
    if isinstance(row, Unreadable):
        assert isinstance(found, plans.Corrupt)
    if isinstance(found, plans.LaunchHere | plans.Prune):
        assert not taken and seen.seat is None
    if isinstance(found, plans.LaunchHere):
        assert seen.spec.desired is Desired.RUNNING
    if isinstance(found, plans.ReleaseSeat):
        assert seen.seat.actor is None or (row.phase, row.lifecycle_uid) == (
            "retired",
            seen.seat.uid,
        )
    if isinstance(found, plans.Retire):
        assert taken and row.frozen_by != HOLD
        maybe_alive = isinstance(seen.seat, NoAnswer) or seen.seat in (seat(), seat(actor=None))
        if row.phase is Phase.ACTIVE and maybe_alive:
            assert seen.spec.desired is not Desired.RUNNING or seen.spec.run > row.run


@settings(max_examples=1000)
@given(observations)
def test_no_view_claims_more_than_was_seen(seen):
    shown = views.detail(seen, None, "me", NOW, "log")
    if shown.state is State.RUNNING:
        assert seen.seat.activity is Activity.RUNNING
    if shown.state in (State.STOPPED, State.EXITED) and shown.phase is not None:
        assert shown.phase is Phase.RETIRED


def test_a_slot_only_moves_along_the_table_and_never_swaps_a_live_lifecycle():
    phases.check(slot("retired"), slot("provisioning", lifecycle_uid=OTHER_UID))
    for before, after in [
        (slot("active"), slot("retired")),
        (slot("terminalizing"), slot("active")),
        (slot("retired"), slot("active")),
        (slot("active"), slot("active", lifecycle_uid=OTHER_UID)),
    ]:
        with pytest.raises(phases.IllegalTransition):
            phases.check(before, after)


def test_the_manual_shows_the_phase_table():
    assert phases.diagram() in (Path(__file__).parents[3] / "docs/reconciliation.md").read_text()


def test_a_listing_decodes_only_what_changed_and_keeps_retired_names_apart(monkeypatch):
    class Bucket(dict):
        async def scan(self, prefix):
            return {k.removeprefix(prefix): v for k, v in self.items() if k.startswith(prefix)}

    def put(alias, *rows):
        for table, row in zip(("slot", "spec"), rows, strict=True):
            bucket[f"{table}.{alias}"] = row.model_copy(update={"alias": alias}).encode()

    def names(seats=(), also=()):
        listing = anyio.run(store.listing)
        return [seen.alias for seen in listing.observe(dict.fromkeys(seats, seat()), None, also)]

    store, decoded, decode = Store(bucket := Bucket()), [], Table.decode
    monkeypatch.setattr(Table, "decode", lambda *a: decoded.append(a[1]) or decode(*a))
    put("live", slot(), spec())
    put("ending", slot("terminalizing"), spec("removed"))
    put("stopped", slot("retired"), spec("stopped"))
    put("removed", slot("retired"), spec("removed"))
    assert names() == ["ending", "live"]

    decoded.clear()
    put("stopped", slot("retired"), spec(run=2))
    del bucket["slot.ending"], bucket["spec.ending"]
    assert (names(), decoded) == (["live", "stopped"], ["stopped"] * 2)
    assert names(seats=["removed"]) == names(also=["removed"]) == ["live", "removed", "stopped"]


@pytest.mark.parametrize(
    ("cause", "note"),
    [
        ("lost", "its seat was lost"),
        ("abandoned", "it was abandoned with its host"),
        ("replaced", "it was ended for a change that the store has lost"),
        ("interrupted", "its launch was cut short"),
    ],
)
def test_a_backoff_says_how_the_last_lifecycle_ended(cause, note):
    seen = Observation("a", slot("retired", cause, lived_s=1, relaunches=3), spec(), None)
    shown = views.agent(seen, None, "me", NOW)
    assert (shown.state, shown.note) == (State.BACKOFF, note)


def test_a_job_is_launched_again_only_if_it_never_had_a_process():
    job = Job(run="run-000000000000", queue="default", index=0)
    planned = {cause: plan(slot("retired", cause, job=job), spec(), None) for cause in Cause}
    assert [c for c, each in planned.items() if each != plans.Leave()] == [Cause.INTERRUPTED]
