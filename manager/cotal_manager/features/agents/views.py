"""How `ps` and `inspect` show an alias's rows and seat. No I/O."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from cotal.models.agents import Agent, AgentDetail, Phase, SpecSummary, State
from cotal.models.schedules import ScheduleStatus
from cotal.models.status import Failure
from cotal.schedule import DEFAULT_ZONE
from cotal_keeper.protocol import Seat
from cotal_keeper.view import facts_of
from cotal_manager.lifecycle import planner, plans, sessions
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import HOLD, Cause, Desired, Slot, Spec, Step, Unreadable

_HOW_IT_ENDED: dict[Cause | None, str] = {
    Cause.LOST: "its seat was lost",
    Cause.ABANDONED: "it was abandoned with its host",
    Cause.REPLACED: "it was ended for a change that the store has lost",
}
_WAITS_FOR = {
    Step.END_SEAT: "waiting for its processes to end and its credential to be refused",
    Step.REVOKE: "waiting for its credential to be refused",
    Step.CLEAN_UP: "waiting for its cleanup command",
}


def is_gone(seen: Observation) -> bool:
    """True if the name is removed and retired, and so as good as never used."""
    kept = isinstance(seen.spec, Spec) and seen.spec.desired is Desired.STOPPED
    return is_stopped(seen) and not kept


def is_stopped(seen: Observation) -> bool:
    """True if nothing runs under the name, and nothing is meant to."""
    slot, spec = seen.slot, seen.spec
    free = slot is None or (isinstance(slot, Slot) and slot.phase is Phase.RETIRED)
    unwanted = spec is None or (isinstance(spec, Spec) and spec.desired is not Desired.RUNNING)
    return free and unwanted and _stray(seen) is None


def agent(seen: Observation, failure: Failure | None, instance: str, now: datetime) -> Agent:
    return Agent(**_facts(seen, failure, instance, now))


def detail(
    seen: Observation, failure: Failure | None, instance: str, now: datetime, log_file: str | None
) -> AgentDetail:
    facts = _facts(seen, failure, instance, now)
    facts["log_file"] = log_file
    if isinstance(seen.spec, Spec):
        launch = seen.spec.launch
        left_out = {"env", "inherited_path", "recipe", "submitter"}
        shown = launch.model_dump(by_alias=False, exclude=left_out)
        if (member := seen.spec.member) is not None:
            shown |= {"fleet": member.fleet, "after": member.after, "order_only": member.order_only}
        facts["spec"] = SpecSummary(
            desired=seen.spec.desired, run=seen.spec.run, env_names=sorted(launch.env), **shown
        )
    if isinstance(seen.seat, Seat):
        facts["dropped_log_bytes"] = seen.seat.dropped_bytes
    elif isinstance(seen.seat, NoAnswer):
        away = isinstance(seen.slot, Slot) and seen.slot.instance != instance
        facts["blocker"] = "its host does not answer" if away else "the keeper does not answer"
        facts["remedy"] = "see `cotal hosts`" if away else "run `cotal status --components`"
    if isinstance(slot := seen.slot, Slot):
        facts |= {"operation": slot.frozen_by, "cause": slot.cause}
        if slot.phase is Phase.TERMINALIZING:
            facts["step"] = slot.next_step
            facts.setdefault("blocker", _WAITS_FOR.get(slot.next_step))
        elif slot.phase is Phase.RETIRED and slot.cause is not None:
            facts["operation"] = slot.retirement
        elif failure is not None and slot.foreign_freeze is not None:
            facts["step"] = Step.FREEZE
    if failure is not None:
        facts |= {
            "blocker": failure.last_error,
            "disposition": failure.disposition,
            "attempts": failure.attempts,
            "next_retry_at": failure.next_retry_at,
            "remedy": failure.remedy or f"wait, or run `cotal reconcile {seen.alias}` to retry now",
        }
    return AgentDetail(**facts)


def _facts(
    seen: Observation, failure: Failure | None, instance: str, now: datetime
) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": seen.alias}
    slot = seen.slot if isinstance(seen.slot, Slot) else None
    if (stray := _stray(seen)) is not None:
        facts |= facts_of(stray) | {"note": "its seat matches no row"}
    elif slot is not None:
        facts |= {
            "lifecycle_uid": slot.lifecycle_uid,
            "actor": slot.actor,
            "host": slot.host,
            "phase": slot.phase,
            "restarts": slot.restarts,
            "last_exit": slot.last_exit,
        }
    if isinstance(seen.spec, Spec) and seen.spec.member is not None:
        facts["group"] = seen.spec.member.group
    if isinstance(seen.slot, Unreadable) or isinstance(seen.spec, Unreadable):
        own = facts_of(seen.seat) if isinstance(seen.seat, Seat) else {}
        facts |= own | {"state": State.UNKNOWN, "note": "a row is unreadable"}
    elif stray is None and (slot is None or slot.phase is Phase.RETIRED):
        facts |= _facts_if_free(slot, seen.spec, now)
        if slot is not None and seen.spec is not None:
            facts["session_id"] = sessions.would_resume(slot, seen.spec)
    elif stray is None and slot is not None:
        facts |= _facts_if_taken(slot, seen.seat, instance)
    if isinstance(seen.spec, Spec):
        facts |= _facts_of_schedule(seen.spec, facts)
    if failure is not None:
        facts["note"] = f"{failure.disposition}: {failure.last_error}"
    return facts


def _facts_of_schedule(spec: Spec, facts: dict[str, Any]) -> dict[str, Any]:
    """Return what the spec says of a schedule, or of its job. Its feature adds the rest."""
    if spec.job is not None and spec.job.schedule is not None:
        return {"note": facts.get("note") or f"a run of {spec.job.schedule}"}
    if (expression := spec.launch.schedule) is None:
        return {}
    zone = spec.launch.time_zone or DEFAULT_ZONE
    return {
        "schedule": ScheduleStatus(expression=expression, time_zone=zone),
        "note": facts.get("note") or f"schedule: {expression} ({zone})",
    }


def _stray(seen: Observation) -> Seat | None:
    """Return the alias's seat if it belongs to a lifecycle that the slot does not name."""
    named = seen.slot.lifecycle_uid if isinstance(seen.slot, Slot) else None
    return seen.seat if isinstance(seen.seat, Seat) and seen.seat.uid != named else None


def _facts_if_taken(slot: Slot, seat: Seat | NoAnswer | None, instance: str) -> dict[str, Any]:
    if slot.left_on is not None:
        return {"state": State.STOPPING, "note": f"it is being taken over from {slot.host}"}
    if slot.instance != instance and isinstance(seat, NoAnswer):
        return {"state": State.UNKNOWN, "note": f"no word from its host, {slot.host}"}
    if isinstance(seat, Seat) and slot.launch.one_shot:
        seat = replace(seat, one_shot=True)  # A keeper of the first release does not say so.
    facts = facts_of(seat) | {"actor": slot.actor} if isinstance(seat, Seat) else {}
    if slot.phase is Phase.PROVISIONING:
        facts["state"] = State.STARTING
    elif slot.phase is Phase.TERMINALIZING:
        facts["state"] = State.STOPPING
    elif isinstance(seat, NoAnswer):
        facts |= {"state": State.UNKNOWN, "note": "the keeper does not answer"}
    elif seat is None or seat.fate is not None:
        # Not `exited` yet: a script that sees that may count on the name being free.
        facts["state"] = State.STOPPING
    if slot.frozen_by is not None and slot.frozen_by.kind == HOLD:
        facts["note"] = f"held: {slot.frozen_by.reason}" if slot.frozen_by.reason else "held"
    return facts


def _facts_if_free(slot: Slot | None, spec: Spec | None, now: datetime) -> dict[str, Any]:
    if spec is None or spec.desired is not Desired.RUNNING:
        surplus = spec is not None and spec.member is not None and spec.member.surplus
        note = "left over from another replica count" if surplus else None
        if spec is not None and spec.member is not None and spec.member.is_set_aside:
            note = "it failed a roll, and the next one starts it again"
        return {"state": State.STOPPED, "note": note}
    if spec.launch.schedule is not None:
        # No other state is both quiet and listed, and earlier releases could not read a new one.
        return {"state": State.EXITED, "last_exit": None, "restarts": 0}
    plan = planner.next_launch(slot, spec, now)
    if isinstance(plan, plans.BackOff):
        why = _HOW_IT_ENDED.get(slot.cause if slot else None, "its launch was cut short")
        return {"state": State.BACKOFF, "next_start_at": plan.until, "note": why}
    if slot is None or isinstance(plan, plans.LaunchHere):
        return {"state": State.STARTING}
    if slot.succeeded and slot.launch.one_shot:
        return {"state": State.EXITED, "ready": True, "ready_at": slot.retired_at}
    if slot.succeeded:
        return {"state": State.EXITED}
    how = _HOW_IT_ENDED.get(slot.cause)
    note = how and f"{how}, and it is never restarted"
    return {"state": State.FAILED, "note": slot.detail or note}
