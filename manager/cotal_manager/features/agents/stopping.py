"""Stopping several agents in the reverse of the order in which they start."""

from collections import defaultdict

from cotal.errors import Code, CotalError
from cotal_keeper.protocol import Seat
from cotal_manager.features.agents.selection import member_of
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.service.changes import Changes, Intent
from cotal_manager.service.outcomes import combined


async def stop_in_reverse(
    reconciler: Reconciler, snapshots: list[Snapshot], intent: Intent
) -> list[Observation]:
    """Stop dependents before what they depend on. One that is stuck keeps no other running."""
    changes = Changes(reconciler)
    levels: defaultdict[int, dict[str, Snapshot]] = defaultdict(dict)
    for snapshot in snapshots:
        member = member_of(snapshot.seen)
        levels[member.depth if member else 0][snapshot.seen.alias] = snapshot
    stopped: dict[str, Observation] = {}
    errors = []

    def check(settled: Snapshot) -> None:
        seen = settled.seen
        slot, spec = intents.readable(seen)
        is_wanted = spec is not None and spec.desired is Desired.RUNNING
        if intents.is_taken(slot) or is_wanted or _runs_without_its_row(seen):
            raise changes.stuck(seen.alias, "stopped")
        stopped[seen.alias] = seen

    for depth in sorted(levels, reverse=True):
        try:
            await changes.write_and_settle(levels[depth], intent, check)
        except CotalError as error:
            errors.append(error)
            if error.code == Code.TIMEOUT and depth > min(levels):
                what = f"{error.message}; what it comes after has not been asked to stop"
                raise CotalError(error.code, what, "repeat the command") from None
    if errors:
        raise combined(errors)
    return [stopped[snapshot.seen.alias] for snapshot in snapshots]


def _runs_without_its_row(seen: Observation) -> bool:
    """Return True if the store has lost the agent's slot, and the stop along with it."""
    return isinstance(seen.seat, Seat) and seen.seat.fate is None and seen.revoked is None
