"""Describe a seat as `ps` shows it, for the manager and for a CLI that finds no manager."""

from typing import Any

from cotal_keeper.protocol import Activity, EndReason, Seat

_AWAITED = {
    "log": "its log pattern",
    "command": "its readiness command",
    "tcp": "its port",
    "http": "an answer to its probe",
    "broker": "its connection to the broker",
    "report": "it to report that it is ready",
}
_MOST_URGENT_FIRST = ("blocked", "waiting-for-input", "stalled")


def state_of(seat: Seat) -> str:
    succeeded = seat.last_exit and seat.last_exit.code == 0 and not seat.problem
    match seat.activity, seat.fate:
        case Activity.RUNNING | Activity.BACKOFF, _:
            return seat.activity.value
        case Activity.ENDING, _:
            return "stopping"
        case _, EndReason.FINISHED if succeeded:
            return "exited"
        case _, EndReason.FINISHED | EndReason.LOST:
            return "failed"
        case _:
            return "stopped"


def readiness_note(seat: Seat, *, bare: bool = False) -> str | None:
    if seat.awaits is None:
        return None
    what = seat.problem or f"waiting for {_AWAITED.get(seat.awaits, seat.awaits)}"
    return what if bare else f"not ready{' in time' if seat.overdue else ''}: {what}"


def facts_of(seat: Seat) -> dict[str, Any]:
    """Return the fields of `cotal.models.agents.Agent` that a seat supplies."""
    awaits_exit = seat.one_shot and seat.ready
    note = "not ready: waiting for it to exit 0" if awaits_exit else readiness_note(seat)
    if seat.suspended:
        note = f"suspended; `cotal signal {seat.alias} SIGCONT` continues it"
    return {
        "name": seat.alias,
        "lifecycle_uid": seat.uid,
        "actor": seat.actor,
        "state": state_of(seat),
        "pid": seat.pid,
        "started_at": seat.started_at,
        "restarts": seat.restarts,
        "last_exit": seat.last_exit and seat.last_exit.frame(),
        "next_start_at": seat.next_start_at,
        "ready": (seat.ready and not awaits_exit) if seat.pid else None,
        "note": note or seat.problem or seat.prompt_note,
        "ready_at": None if awaits_exit else seat.ready_at,
        "last_output_at": seat.output_at,
        "progress": seat.progress and {"at": seat.progress[0], "text": seat.progress[1]},
        "conditions": _conditions(seat.conditions) if seat.conditions else None,
        "activity": seat.status and seat.status.frame(),
        "session_id": seat.session or None,
    }


def _conditions(present: dict[str, tuple[float, str]]) -> list[dict[str, Any]]:
    return [
        {"kind": kind, "since": present[kind][0], "detail": present[kind][1]}
        for kind in _MOST_URGENT_FIRST
        if kind in present
    ]
