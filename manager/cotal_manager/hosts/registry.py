"""Reading and changing the registry, and putting back what a store that lost data has dropped."""

import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from cotal.errors import Code, CotalError
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import HARMLESS_PREFIX, HostEntry, Loss, OperatorEntry, Registry
from cotal_manager.store.table import Table, UnreadableRow

Entry = TypeVar("Entry", HostEntry, OperatorEntry)

MAX_HOSTS = 256
MAX_OPERATORS = 1000

_KEY = "fleet"


@dataclass(eq=False)
class RegistryTable:
    table: Table[Registry]
    mirror: Mirror[Registry]
    now: Callable[[], datetime]

    @property
    def last(self) -> Registry:
        return self.mirror.value or Registry()

    def has_lost_since(self, moment: float) -> bool:
        return self.last.loss is not None and self.last.loss.at.timestamp() >= moment

    async def read(self) -> Registry:
        return await self.update(lambda registry: registry)

    async def update(self, change: Callable[[Registry], Registry]) -> Registry:
        """Apply `change` to the row merged with this home's copy. A lost race calls it again."""
        changed = self.last

        def change_row(row: Registry | Unreadable | None) -> Registry | None:
            nonlocal changed
            if isinstance(row, Unreadable):
                # This home's copy stands in for it, so that agents are still looked after.
                stored = self.merged(self.last, self.last)
                if not stored.hosts:
                    raise UnreadableRow(f"registry.{_KEY}", row)
            else:
                stored = row.model_copy(update={"write_id": ""}) if row else Registry()
            changed = change(self.merged(stored, self.last))
            return None if changed == stored else changed

        await self.table.update(_KEY, change_row)
        self.mirror.keep(self.merged(changed, self.last))
        return changed

    def merged(self, ours: Registry, other: Registry) -> Registry:
        operators = _newest(ours.operators, other.operators)
        unexpired = {n: entry for n, entry in operators.items() if entry.expires_at > self.now()}
        hosts = _newest(ours.hosts, other.hosts)
        return ours.model_copy(update={"hosts": hosts, "operators": unexpired})

    async def change_host(self, name: str, **changes: object) -> Registry:
        def change(registry: Registry) -> Registry:
            return with_host(registry, name, registry.hosts[name].model_copy(update=changes))

        return await self.update(change)

    async def replace_host(self, name: str, seen: HostEntry, **changes: object) -> None:
        """Change a host's entry, unless it has changed since it was `seen`."""
        changed = seen.model_copy(update=changes)
        await self.update(lambda r: with_host(r, name, changed) if r.hosts.get(name) == seen else r)

    async def declare_loss(self, what: str, *, harmless: bool = False) -> None:
        """Record a loss of data. Every host must write its rows again, even if it just has."""

        def declare(registry: Registry) -> Registry:
            everyone = sorted(host.instance for host in registry.hosts.values() if not host.removed)
            loss = Loss(id=secrets.token_hex(8), at=self.now(), what=what, awaiting=everyone)
            earlier = registry.loss
            if earlier is not None and earlier.raises_alarm(loss.at):
                # A harmless loss must not silence the alarm of a real one.
                if harmless or earlier.awaiting:
                    loss = loss.model_copy(update={"what": earlier.what})
            elif harmless:
                loss = loss.model_copy(update={"id": HARMLESS_PREFIX + loss.id})
            return registry.model_copy(update={"loss": loss})

        try:
            await self.update(declare)
        except UnreadableRow:
            # The row is part of the loss, and no manager could discard it: none serves before this.
            await self.table.discard_damaged()
            await self.update(declare)

    async def note_rebuilt(self, instance: str, loss_id: str) -> None:
        def note(registry: Registry) -> Registry:
            if (loss := registry.loss) is None or loss.id != loss_id:
                return registry
            rest = [other for other in loss.awaiting if other != instance]
            return registry.model_copy(update={"loss": loss.model_copy(update={"awaiting": rest})})

        await self.update(note)


def with_host(registry: Registry, name: str, entry: HostEntry) -> Registry:
    return registry.model_copy(update={"hosts": _with(registry.hosts, name, entry, MAX_HOSTS)})


def with_operator(registry: Registry, name: str, entry: OperatorEntry) -> Registry:
    operators = _with(registry.operators, name, entry, MAX_OPERATORS)
    return registry.model_copy(update={"operators": operators})


def _with(entries: dict[str, Entry], name: str, entry: Entry, limit: int) -> dict[str, Entry]:
    old = entries.get(name)
    if old is None and len(entries) >= limit:
        raise CotalError(Code.TOO_LARGE, f"the limit is {limit} names", "use one of them again")
    if old is not None and entry.model_copy(update={"serial": old.serial}) == old:
        return entries
    return entries | {name: entry.model_copy(update={"serial": old.serial + 1 if old else 0})}


def _newest(ours: Mapping[str, Entry], other: Mapping[str, Entry]) -> dict[str, Entry]:
    newer = {n: e for n, e in other.items() if n not in ours or e.serial > ours[n].serial}
    return {**ours, **newer}
