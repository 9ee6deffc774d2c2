"""One fresh read of an alias, and the compare-and-set writes that build on it."""

from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ValidationError

from cotal.models.agents import Phase
from cotal_keeper.protocol import EndReason, Seat
from cotal_manager.lifecycle import phases
from cotal_manager.lifecycle.planner import Observation, Revoked
from cotal_manager.lifecycle.rows import Asked, Desired, Slot, Spec
from cotal_manager.reconcile.ports import Ports, SlotWriter


@dataclass
class Snapshot:
    ports: Ports
    seen: Observation
    slot: Slot | None
    """The slot as it was read, or as this snapshot last wrote it. Status reports from it."""
    slot_revision: int
    spec_revision: int

    @classmethod
    async def read(cls, ports: Ports, alias: str, *, to_plan: bool = False) -> Self:
        """A plan needs only what the keeper's events tell of a seat, which is cheaper to read."""
        revoked_earlier = ports.revoker.listed
        # The order matters. A seat is started before its slot is active, so an active slot and then
        # an absent seat mean that the seat is lost, never that it is about to start.
        slot, spec = await ports.store.read_alias(alias)
        seat = await (ports.seats.confirmed_seat if to_plan else ports.seats.seat)(alias)
        readable = slot.row if isinstance(slot.row, Slot) else None
        seen = Observation(alias, slot.row, spec.row, seat)
        snapshot = cls(ports, seen, readable, slot.revision, spec.revision)
        if isinstance(seat, Seat):
            revoked = await snapshot._find_revocation(seat, revoked_earlier)
            if revoked is not None:
                snapshot.seen = replace(seen, revoked=revoked)
        return snapshot

    async def _find_revocation(self, seat: Seat, revoked_earlier: Container[str]) -> Revoked | None:
        """Return how the seat's credential was revoked, where the rows may not show that."""
        ports, slot = self.ports, self.slot
        if seat.actor is not None:
            slot_names_it = slot is not None and slot.lifecycle_uid == seat.uid
            if not slot_names_it or ports.directory.hosts.rebuilding:
                revoked = await ports.revoker.look_up(seat.actor)
                if revoked is not None:
                    return revoked
            lives_on = slot_names_it and seat.fate is None
            # A takeover that the store has lost can still revoke, after the slot has been rebuilt.
            if lives_on and (seat.actor in revoked_earlier or _was_being_retired(ports, slot)):
                return Revoked.BY_ITS_HOST
        return Revoked.BY_ITS_HOST if await self._was_given_up(seat) else None

    async def _was_given_up(self, seat: Seat) -> bool:
        """Return True if a withdrawn credential shows that this seat, with no row, is an old copy.

        Its revocation shows that too, but that entry expires, and the seat may outlast it.
        """
        if self.slot is not None and self.slot.lifecycle_uid == seat.uid:
            return False
        if self.slot is None and seat.fate is None:
            return False  # A missing row never ends an agent.
        if seat.fate is EndReason.LOST and self.ports.directory.hosts.rebuilding:
            return False  # One power cut can take the seat, its row and its file.
        if not self.ports.issuer.is_withdrawn(seat.uid):
            return False
        origin = await self.origin_of(seat)
        return origin is not None and origin.has_credential

    @classmethod
    async def read_rows(cls, ports: Ports, alias: str) -> Self:
        """Read the rows afresh, for a write of the spec. The seat is only as last heard."""
        slot, spec = await ports.store.read_alias(alias)
        readable = slot.row if isinstance(slot.row, Slot) else None
        seen = Observation(alias, slot.row, spec.row, ports.seats.known.get(alias))
        return cls(ports, seen, readable, slot.revision, spec.revision)

    @property
    def revisions(self) -> tuple[int, int]:
        return self.slot_revision, self.spec_revision

    async def origin_of(self, seat: Seat) -> Slot | None:
        """Return the keeper's copy of the slot that the seat was launched with, if readable."""
        origin = await self.ports.seats.origin(seat.alias, seat.uid)
        try:
            return Slot.model_validate_json(origin or "")
        except ValidationError:
            return None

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
        specs, before = self.ports.store.specs, self.seen.spec
        was_removed = isinstance(before, Spec) and before.desired is Desired.REMOVED
        if was_removed and spec.desired is not Desired.REMOVED:
            for before_reuse in filter(None, (each.before_reuse for each in self.ports.features)):
                await before_reuse(spec.alias)
        self.spec_revision = await specs.write(spec.alias, spec, self.spec_revision)

    async def delete_spec(self) -> None:
        await self.ports.store.specs.delete(self.seen.alias, self.spec_revision)


def _was_being_retired(ports: Ports, slot: Slot | None) -> bool:
    """Return True if a withdrawn credential shows a retirement that the store has lost."""
    if slot is None or slot.phase is not Phase.ACTIVE or not slot.has_credential:
        return False
    return ports.directory.hosts.rebuilding and ports.issuer.is_withdrawn(slot.lifecycle_uid)
