"""Why a retry may find that the slot no longer names the lifecycle that it was working on.

The fleet itself can bring that about in two ways: another host has written the slot, or the store
has lost data. The old work is then over or will be planned again, so the alias goes on from a
fresh read. Anything else was done by an outsider, and is refused until an operator has looked.
"""

from dataclasses import dataclass, field

from cotal_manager.lifecycle.planner import Revoked
from cotal_manager.lifecycle.rows import Incarnation
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.findings import Trouble


@dataclass(frozen=True)
class Binding:
    """What a retry must find again."""

    incarnation: Incarnation
    last_loss: str | None = field(compare=False)
    """The id of the last loss of data that had been declared before the slot was read."""


def last_loss(ports: Ports) -> str | None:
    loss = ports.directory.registry.last.loss
    return None if loss is None else loss.id


def fleet_explains_change(snapshot: Snapshot, trouble: Trouble[Snapshot]) -> bool:
    """Return True if the fleet accounts for the change between the failed attempt and this read."""
    if snapshot.slot is not None and snapshot.slot.instance in snapshot.ports.directory.hosts.peers:
        return True
    if _was_taken_over(snapshot, trouble):
        return True  # Its name may have been pruned since, which leaves no slot to show that.
    bound_to = trouble.bound_to
    if isinstance(bound_to, Binding) and bound_to.last_loss != last_loss(snapshot.ports):
        return True
    return trouble.about is not None and _has_gone_back(trouble.about, snapshot)


def _was_taken_over(snapshot: Snapshot, trouble: Trouble[Snapshot]) -> bool:
    earlier = trouble.about.slot if trouble.about else None
    is_listed_so = earlier is not None and snapshot.ports.revoker.shows_takeover(earlier.actor)
    return is_listed_so or snapshot.seen.revoked is Revoked.BY_TAKEOVER


def _has_gone_back(earlier: Snapshot, snapshot: Snapshot) -> bool:
    """Return True if a revision has fallen, which no write can cause, but a loss of data can.

    A loss that spares every lease is never declared, so only this shows it. An absent row has the
    lowest revision, but a missing slot alone may have been deleted by an outsider.
    """
    older_slot = 0 < snapshot.slot_revision < earlier.slot_revision
    return older_slot or snapshot.spec_revision < earlier.spec_revision
