"""One fresh read of an alias, and the compare-and-set writes that build on it."""

from dataclasses import dataclass
from typing import Any, Self

from cotal.models.agents import Phase
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle import phases
from cotal_manager.lifecycle.planner import Observation, Revoked
from cotal_manager.lifecycle.rows import Asked, Slot, Spec
from cotal_manager.reconcile.ports import Ports, SlotWriter


@dataclass
class Snapshot:
    ports: Ports
    seen: Observation
    slot: Slot | None
    """As read, then as last written. Status reports from it."""
    slot_revision: int
    spec_revision: int

    @classmethod
    async def read(cls, ports: Ports, alias: str) -> Self:
        # In this order. A seat is started before its slot is active, so a slot that reads active
        # and a seat that then reads absent mean a lost seat, never one that is about to start.
        slot = await ports.store.slots.read(alias)
        spec = await ports.store.specs.read(alias)
        seat = await ports.seats.seat(alias)
        readable = slot.row if isinstance(slot.row, Slot) else None
        revoked = None
        if isinstance(seat, Seat) and seat.actor is not None:
            vouched = readable is not None and readable.lifecycle_uid == seat.uid
            if not vouched or ports.directory.hosts.rebuilding:
                revoked = await ports.revoker.look_up(seat.actor)
            lives_on = vouched and seat.fate is None and revoked is None
            if lives_on and _was_being_retired(ports, readable):
                revoked = Revoked.BY_ITS_HOST
        seen = Observation(alias, slot.row, spec.row, seat, revoked)
        return cls(ports, seen, readable, slot.revision, spec.revision)

    async def write_slot(self, slot: Slot, asked: Asked | None = None) -> Slot:
        phases.check(self.slot, slot)
        if writer := self._slot_writer():
            slot, revision = await writer.write(self.slot, slot, self.slot_revision, asked)
        else:
            revision = await self.ports.store.slots.write(slot.alias, slot, self.slot_revision)
        self.slot, self.slot_revision = slot, revision
        if not slot.taken:
            self.ports.on_retired(slot)
            for feature in self.ports.features:
                feature.on_retired(slot)
        return slot

    def _slot_writer(self) -> SlotWriter | None:
        return next((each.slot_writer for each in self.ports.features if each.slot_writer), None)

    async def advance(self, slot: Slot, asked: Asked | None = None, **changes: Any) -> Slot:
        return await self.write_slot(slot.model_copy(update=changes), asked)

    async def delete_slot(self, asked: Asked | None = None) -> None:
        if writer := self._slot_writer():
            await writer.delete(self.seen.alias, self.seen.slot, self.slot_revision, asked)
        else:
            await self.ports.store.slots.delete(self.seen.alias, self.slot_revision)

    async def write_spec(self, spec: Spec) -> None:
        self.spec_revision = await self.ports.store.specs.write(
            spec.alias, spec, self.spec_revision
        )

    async def delete_spec(self) -> None:
        await self.ports.store.specs.delete(self.seen.alias, self.spec_revision)


def _was_being_retired(ports: Ports, slot: Slot | None) -> bool:
    """After a loss of data, a withdrawn credential may be all that is left of a retirement."""
    if slot is None or slot.phase is not Phase.ACTIVE or not slot.has_credential:
        return False
    return ports.directory.hosts.rebuilding and ports.issuer.is_withdrawn(slot.lifecycle_uid)
