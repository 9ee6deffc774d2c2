"""A seat in the words of `ps`, for the manager and for a CLI that finds no manager."""

from typing import Any

from cotal_keeper.protocol import Activity, Fate, Seat


def state_of(seat: Seat) -> str:
    match seat.activity, seat.fate:
        case Activity.RUNNING | Activity.BACKOFF, _:
            return seat.activity.value
        case Activity.ENDING, _:
            return "stopping"
        case _, Fate.FINISHED if seat.last_exit is not None and seat.last_exit.code == 0:
            return "exited"
        case _, Fate.FINISHED | Fate.LOST:
            return "failed"
        case _:
            return "stopped"


def facts_of(seat: Seat) -> dict[str, Any]:
    """Fields of `cotal.models.agents.Agent`."""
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
        "note": seat.problem,
    }
