"""The invitations' rows: which of them are dead, and how a dead one is cleared away."""

import contextlib
import math
from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import anyio

from cotal.errors import CotalError
from cotal.models.base import Time
from cotal_manager.feature import Core
from cotal_manager.lifecycle.rows import Row, Unreadable
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Rest
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.table import TableKind, UnreadableRow
from cotal_manager.trust.revoker import CLOCK_MARGIN_S

_CLOSE_OWN_S = 3


class InvitationRow(Row):
    actor: str
    """The public key of the invitation's credential."""
    issued_at: Time
    expires_at: Time
    redeemed_by: str | None = None
    """The public key of the only home that may have the fleet's keys."""
    redeemed_at: Time | None = None
    withdrawn: bool = False


INVITATIONS = TableKind("invitation", InvitationRow, replaceable=True)


@dataclass(frozen=True)
class FleetFacts:
    """What can end an invitation, besides its own row."""

    joined: Container[str]
    revoked: Container[str]
    now: datetime

    def why_dead(self, host: str, row: InvitationRow) -> str | None:
        """Complete "the invitation ...", or return None if a home can still redeem it."""
        if host in self.joined:
            return "has been used"
        if row.withdrawn or row.actor in self.revoked:
            return "has been withdrawn"
        return "has expired" if row.expires_at <= self.now else None


class InvitationTable:
    def __init__(self, core: Core) -> None:
        self.rows = core.ports.store.table(INVITATIONS)
        self.runner = core.reconciler.runner(
            "invitations", "close an invitation", self, self._sweep
        )
        self._own_host = core.identity.host
        self._registry = core.ports.directory.registry
        self._revoker = core.revokers["agents"]
        self._now = core.ports.now

    async def facts(self) -> FleetFacts:
        hosts = (await self._registry.read()).hosts
        joined = {name for name, entry in hosts.items() if not entry.removed}
        return FleetFacts(joined, await self._revoker.read(), self._now())

    async def scan(self) -> dict[str, InvitationRow]:
        found = await self.rows.scan()
        return {host: row for host, row in found.items() if isinstance(row, InvitationRow)}

    async def read(self, host: str) -> tuple[InvitationRow | None, int]:
        row, revision = await self.rows.read(host)
        if isinstance(row, Unreadable):
            raise UnreadableRow(self.rows.key_of(host), row)
        return row, revision

    async def withdraw(self, host: str, row: InvitationRow, revision: int) -> None:
        """Withdraw the invitation that was read, or raise `Conflict` if it has changed since."""
        withdrawn = row.model_copy(update={"withdrawn": True})
        revision = await self.rows.write(host, withdrawn, revision)
        try:
            await self._close(host, row, revision)
        except CotalError as error:
            what = f"the invitation of {host} is withdrawn, but may still connect: {error.message}"
            raise CotalError(error.code, what, error.remedy, error.reason) from None

    async def close_own(self) -> None:
        """Close the invitation that this host has just joined with. Failing that, a sweep does."""
        with anyio.move_on_after(_CLOSE_OWN_S), contextlib.suppress(CotalError):
            need = await self.examine(self._own_host)
            if isinstance(need, Do):
                await need.run()

    async def examine(self, key: str) -> Rest | Do:
        row, revision = await self.rows.read(key)
        if isinstance(row, InvitationRow) and (await self.facts()).why_dead(key, row):
            return Do(partial(self._close, key, row, revision))
        return Rest()

    async def _close(self, host: str, row: InvitationRow, revision: int) -> None:
        """Revoke the credential first, because nothing else names it once the row is gone."""
        if row.expires_at > self._now():
            until = math.ceil(row.expires_at.timestamp()) + CLOCK_MARGIN_S
            await self._revoker.revoke(row.actor, until)
        await self.rows.delete(host, revision)

    async def _sweep(self, _: AliasListing) -> None:
        if not (rows := await self.rows.scan()):
            return
        facts = await self.facts()
        for host, row in rows.items():
            # Reading an unreadable row is what makes status show it.
            if isinstance(row, Unreadable) or facts.why_dead(host, row):
                self.runner.engine.trigger(host)
