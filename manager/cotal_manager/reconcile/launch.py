"""Launch: the row first, so that no credential or process exists which no row names."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal_keeper.protocol import Order
from cotal_manager.lifecycle import planner
from cotal_manager.lifecycle.rows import Cause, Slot
from cotal_manager.log import log
from cotal_manager.reconcile.case import Case
from cotal_manager.reconcile.ports import Ports
from cotal_manager.trust.revoker import MAX_ENTRIES


class Launcher:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._starting: set[str] = set()
        """Aliases that count against the host's limit, though the keeper may not know them yet."""

    def check_room(self, alias: str) -> None:
        """For a new run. A lifecycle that replaces a lost one had its room already."""
        known = self._ports.seats.known
        others = len(known) - (alias in known) + sum(a not in known for a in self._starting)
        if others >= self._ports.max_agents:
            raise CotalError(
                Code.CANNOT_START,
                f"this host is full: it runs its limit of {self._ports.max_agents} agents",
                "stop one, or restart the manager with a higher --max-agents",
            )
        self._check_revocable()

    def _check_revocable(self) -> None:
        # Every live credential is owed a place in the list, so that no retirement finds it full.
        owed = len(self._ports.seats.known) + len(self._starting)
        if self._ports.revoker.entries + owed >= MAX_ENTRIES:
            raise CotalError(
                Code.CANNOT_START,
                f"the revocation list has no room for another credential (limit {MAX_ENTRIES})",
                "wait for revoked credentials to expire; a shorter --credential-ttl helps",
            )

    async def launch(self, case: Case, plan: planner.Launch) -> None:
        ports, spec = self._ports, plan.spec
        if not plan.first_of_run:
            self._check_revocable()
        key = ports.issuer.new_key()
        slot = await case.write_slot(
            Slot(
                alias=spec.alias,
                lifecycle_uid=secrets.token_hex(16),
                actor=key.public,
                instance=ports.instance,
                host=ports.host,
                phase=Phase.PROVISIONING,
                launch=spec.launch,
                run=spec.run,
                relaunches=plan.relaunches,
                created_at=ports.now(),
            )
        )
        try:
            with self._room(spec.alias, check=plan.first_of_run):
                ports.issuer.issue(slot, key)
                await ports.seats.start(self._order(slot, must_start=plan.first_of_run))
        except (CotalError, OSError) as error:
            if isinstance(error, CotalError) and error.code != Code.CANNOT_START:
                raise
            # Sure to have started nothing, and as sure to fail again: a retry would only mint more.
            log.warning("cannot start", alias=slot.alias, error=str(error))
            await case.advance(
                slot,
                phase=Phase.TERMINALIZING,
                frozen_by=slot.retirement,
                cause=Cause.CANNOT_START,
                detail=str(error),
                skip_cleanup=True,
            )
            return
        await case.advance(slot, phase=Phase.ACTIVE)
        log.info("launched", alias=slot.alias, lifecycleUid=slot.lifecycle_uid, run=slot.run)

    @contextmanager
    def _room(self, alias: str, *, check: bool) -> Iterator[None]:
        if check:
            self.check_room(alias)
        self._starting.add(alias)
        try:
            yield
        finally:
            self._starting.discard(alias)

    def _order(self, slot: Slot, *, must_start: bool) -> Order:
        return Order(
            alias=slot.alias,
            uid=slot.lifecycle_uid,
            actor=slot.actor,
            program=self._ports.environment.agent(slot),
            restart=slot.launch.restart,
            grace_s=slot.launch.grace_ms / 1000,
            must_start=must_start,
            origin=slot.encode().decode(),
        )
