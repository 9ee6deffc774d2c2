"""After the store has lost data: writing this host's rows again, and saying when that is done."""

import contextlib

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


class RowRebuilder:
    def __init__(self, ports: Ports, peers: Peers, engine: Engine[Snapshot]) -> None:
        self._ports = ports
        self._peers = peers
        self._engine = engine
        self._wanted = Wakeup()

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        directory = self._ports.directory
        while True:
            self._wanted.clear()
            if not directory.hosts.rebuilding:
                await self._wanted.wait()
                continue
            await self._ports.lease.wait_until_held()
            await self._ports.seats.wait_until_adopted()
            with contextlib.suppress(CotalError):
                if (loss := (await directory.registry.read()).loss) and await self._rebuild():
                    await directory.registry.note_rebuilt(self._ports.instance, loss.id)
                    log.info("rebuilt this host's rows", after=loss.what)
                    await self._peers.announce()
                    continue
            await anyio.sleep(_AGAIN_S)

    async def _rebuild(self) -> bool:
        """Whether each seat here has its rows."""
        self._ports.revoker.recheck()
        aliases, done = list(self._ports.seats.known), True
        for start in range(0, len(aliases), _AT_ONCE):
            done &= all(
                (await side_by_side(aliases[start : start + _AT_ONCE], self._has_rows)).values()
            )
        return done and self._ports.seats.adopted

    async def _has_rows(self, alias: str) -> bool:
        seen = (await Snapshot.read(self._ports, alias)).seen
        seat, slot, spec = self._ports.seats.known.get(alias), seen.slot, seen.spec
        if seat is None or (seen.revoked is not None and seat.fate is not None):
            return True
        # A retirement whose row is lost shows only by its revocation, which is looked up for a seat
        # that the keeper has answered for, and only until this host counts as rebuilt.
        if isinstance(seen.seat, NoAnswer):
            return False
        if seat.fate is None and self._engine.is_in_flight(alias):
            return False
        if isinstance(slot, Slot) and isinstance(spec, Spec) and seen.revoked is None:
            launched = slot.lifecycle_uid == seat.uid and slot.phase is not Phase.PROVISIONING
            if launched and spec.run >= slot.run:
                return True
        self._engine.trigger(alias)
        return False
