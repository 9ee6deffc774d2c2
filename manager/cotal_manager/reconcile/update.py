"""Gives a live lifecycle the settings that its spec has gained within the same run.

The keeper is told first, and the slot is written second. So a slot that matches its spec proves
that the keeper has the settings, and a crash between the two steps only repeats the first.
"""

from cotal.models.launch import Launch
from cotal_manager.lifecycle import plans, sessions
from cotal_manager.log import log
from cotal_manager.reconcile.launching.seat_config import updatable_settings
from cotal_manager.reconcile.ports import Seats
from cotal_manager.reconcile.snapshot import Snapshot

_NOT_THE_KEEPERS = frozenset(
    {
        "cleanup",
        "minFreeMemory",
        "rescheduleAfter",
        "capabilities",
        "description",
        "resumes",
        "queues",
        "keepSession",
        "clipboard",
        "mayMessage",
        "takesTasks",
        "envFiles",
        "cwd",
    }
)
"""An old keeper can do without these. Within a run, a new `cwd` names the same directory."""


def can_update(seats: Seats, old: Launch, new: Launch) -> bool:
    """False if the keeper is too old to take the new settings, and would go on by the old ones."""
    return not seats.lacks("services") or _NOT_THE_KEEPERS.issuperset(old.differences(new))


async def update(snapshot: Snapshot, plan: plans.Update) -> None:
    seats, spec = snapshot.ports.seats, plan.spec
    slot = plan.slot.model_copy(update={"launch": spec.launch, "member": spec.member})
    if not seats.lacks("services"):
        await seats.update(
            slot.alias, slot.lifecycle_uid, updatable_settings(slot), slot.launch.cwd, spec.checksum
        )
    await snapshot.write_slot(slot)
    fields = plan.slot.launch.differences(slot.launch)
    log.info("updated in place", alias=slot.alias, fields=",".join(fields))


async def record_session(snapshot: Snapshot, plan: plans.RecordSession) -> None:
    await snapshot.advance(plan.slot, last_session=sessions.of_seat(plan.slot, plan.seat))
