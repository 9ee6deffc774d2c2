"""After the store has lost data: writing this host's rows again, and saying when that is done."""

import contextlib
from dataclasses import dataclass, field

import anyio

from cotal.errors import CotalError
from cotal.models.agents import Phase
from cotal_manager.concurrency import Wakeup, side_by_side
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle.planner import NoAnswer
from cotal_manager.lifecycle.rows import Slot, Spec
from cotal_manager.log import log
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.engine import Engine

_AGAIN_S = 0.5
_AT_ONCE = 256


@dataclass
class RowRebuilder:
    ports: Ports
    peers: Peers
    engine: Engine[Snapshot]
    _wakeup: Wakeup = field(default_factory=Wakeup)

    def wake(self) -> None:
        self._wakeup.set()

    async def run(self) -> None:
        directory = self.ports.directory
        while True:
            self._wakeup.clear()
            if not directory.hosts.rebuilding:
                await self._wakeup.wait()
                continue
            await self.ports.lease.wait_until_held()
            await self.ports.seats.wait_until_adopted()
            with contextlib.suppress(CotalError):
                loss = (await directory.registry.read()).loss
                if loss and await self._rebuild():
                    await directory.registry.note_rebuilt(self.ports.instance, loss.id)
                    log.info("rebuilt this host's rows", after=loss.what)
                    await self.peers.announce()
                    continue
            await anyio.sleep(_AGAIN_S)

    async def _rebuild(self) -> bool:
        """Trigger each alias whose seat here lacks its rows. Return True once none does."""
        self.ports.revoker.recheck()
        aliases, done = list(self.ports.seats.known), True
        for start in range(0, len(aliases), _AT_ONCE):
            have_rows = await side_by_side(aliases[start : start + _AT_ONCE], self._has_rows)
            done &= all(have_rows.values())
        return done and self.ports.seats.adopted

    async def _has_rows(self, alias: str) -> bool:
        seen = (await Snapshot.read(self.ports, alias)).seen
        seat, slot, spec = self.ports.seats.known.get(alias), seen.slot, seen.spec
        if seat is None or (seen.revoked is not None and seat.fate is not None):
            return True
        # A retirement whose row is lost shows only by its revocation, which is looked up for a seat
        # that the keeper has answered for, and only until this host counts as rebuilt.
        if isinstance(seen.seat, NoAnswer):
            return False
        if seat.fate is None and self.engine.is_in_flight(alias):
            return False
        if isinstance(slot, Slot) and isinstance(spec, Spec) and seen.revoked is None:
            launched = slot.lifecycle_uid == seat.uid and slot.phase is not Phase.PROVISIONING
            if launched and spec.run >= slot.run:
                return True
        self.engine.trigger(alias)
        return False
