"""Launch: the row first, so that no credential or process exists which no row names."""

import secrets
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from cotal.errors import Code, CotalError
from cotal.models.agents import ConditionKind, Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import Order, Probe
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.rows import Cause, Slot, needs_credential
from cotal_manager.log import log
from cotal_manager.reconcile.case import Case
from cotal_manager.reconcile.ports import Ports
from cotal_manager.seats.link import outdated
from cotal_manager.store.bucket import Conflict
from cotal_manager.trust.revoker import MAX_ENTRIES


class Launcher:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._starting: set[str] = set()
        """Aliases that count against the host's limit, though the keeper may not know them yet."""

    def check_room(
        self, aliases: Collection[str], leaving: Collection[str] = (), *, credentials: bool = True
    ) -> None:
        """For new runs. A lifecycle that replaces a lost one had its room already."""
        known, limit = self._ports.seats.known, self._ports.max_agents
        if len(known) + len(aliases) + len(self._starting) <= limit:
            arriving = 0  # There is room whatever their number is, and counting them takes long.
        else:
            arriving = sum(alias not in known for alias in {*aliases, *self._starting})
        needed = len(known) + arriving - sum(alias in known for alias in leaving)
        if aliases and needed > limit:
            raise CotalError(
                Code.CANNOT_START,
                f"this host is full: that would make {needed} agents, and its limit is {limit}",
                "stop some, or restart the manager with a higher --max-agents",
            )
        if aliases and credentials:
            self._check_revocable(len(aliases))

    async def obstacle(self, launch: Launch, *, for_job: bool = False) -> str | None:
        """What is sure to keep this host from starting it."""
        try:
            self.check_keeper(launch, for_job=for_job)
            return await self._ports.seats.cannot_start(
                await self._ports.environment.program(launch)
            )
        except CotalError as error:
            return error.message

    def no_more_credentials(self) -> str | None:
        try:
            self._check_revocable()
        except CotalError as error:
            return error.message
        return None

    def check_keeper(self, launch: Launch, *, for_job: bool = False) -> None:
        """A keeper ignores what it does not know, and a ceiling must not be dropped in silence."""
        watched = (
            launch.liveness, launch.max_memory_bytes, launch.stalled_after_ms, launch.waiting_when,
            launch.blocked_when, launch.connector, launch.ready and launch.ready.reported,
        )  # fmt: skip
        if any(watched) and self._ports.seats.lacks("health"):
            raise outdated(Code.CANNOT_START, "health checks and connectors")
        if launch.user is not None and self._ports.seats.lacks("accounts"):
            raise outdated(Code.CANNOT_START, "other accounts")
        if for_job and self._ports.seats.lacks("jobs"):
            raise outdated(Code.CANNOT_START, "jobs")

    def _check_revocable(self, more: int = 1) -> None:
        # Every live credential is owed a place in the list, so that no retirement finds it full.
        owed = len(self._ports.seats.known) + len(self._starting) + more
        if self._ports.revoker.entries + owed > MAX_ENTRIES:
            raise CotalError(
                Code.CANNOT_START,
                f"the revocation list has no room for more credentials (limit {MAX_ENTRIES})",
                "wait for revoked credentials to expire; a shorter --credential-ttl helps. "
                "Those that were taken over stay listed until their host is back",
            )

    async def launch(self, case: Case, plan: plans.Launch) -> None:
        ports, spec = self._ports, plan.spec
        if not plan.first_of_run and needs_credential(spec.launch, for_job=spec.job is not None):
            self._check_revocable()
        key, session = ports.issuer.new_key(), None
        if spec.launch.connector is not None:
            session = (
                case.slot.session if case.slot and not plan.first_of_run else str(uuid.uuid4())
            )
        slot = Slot(
            alias=spec.alias,
            lifecycle_uid=secrets.token_hex(16),
            actor=key.public,
            instance=ports.instance,
            host=ports.host,
            phase=Phase.PROVISIONING,
            launch=spec.launch,
            member=spec.member,
            job=spec.job,
            run=spec.run,
            relaunches=plan.relaunches,
            session=session,
            created_at=ports.now(),
        )
        try:
            await case.write_slot(slot, spec.asked if plan.first_of_run else None)
        except Conflict:
            return  # Another instance was first, which the next read shows.
        try:
            with self._room(slot, check=plan.first_of_run):
                self.check_keeper(slot.launch, for_job=slot.job is not None)
                if slot.has_credential:
                    ports.issuer.issue(slot, key)
                must_start = plan.first_of_run or slot.job is not None
                await ports.seats.start(await self._order(slot, must_start=must_start))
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
    def _room(self, slot: Slot, *, check: bool) -> Iterator[None]:
        alias = slot.alias
        if check:
            self.check_room([alias], credentials=slot.has_credential)
        self._starting.add(alias)
        try:
            yield
        finally:
            self._starting.discard(alias)

    async def _order(self, slot: Slot, *, must_start: bool) -> Order:
        launch, limit = slot.launch, slot.launch.restart_limit
        program, resume_argv = await self._ports.environment.agent(slot)
        patterns = {
            ConditionKind.WAITING: launch.waiting_when,
            ConditionKind.BLOCKED: launch.blocked_when,
        }
        return Order(
            alias=slot.alias,
            uid=slot.lifecycle_uid,
            actor=slot.actor,
            program=program,
            restart=launch.restart,
            grace_s=launch.grace_ms / 1000,
            must_start=must_start,
            origin=slot.encode().decode(),
            stop_signal=launch.stop_signal,
            max_restarts=limit.count if limit else None,
            restart_window_s=limit.window_ms / 1000 if limit else 0,
            probe=_probe(launch),
            depth=slot.member.depth if slot.member else 0,
            liveness=_liveness(launch),
            max_memory_bytes=launch.max_memory_bytes,
            stalled_after_s=launch.stalled_after_ms and launch.stalled_after_ms / 1000,
            patterns={kind: texts for kind, texts in patterns.items() if texts} or None,
            resume_argv=resume_argv,
            resumes=not must_start,
            named_session=slot.session is not None and slot.session in " ".join(program.argv),
            full_screen=launch.connector is not None,
            deadline_s=slot.job.deadline_ms / 1000 if slot.job and slot.job.deadline_ms else None,
        )


def _probe(launch: Launch) -> Probe | None:
    if (ready := launch.ready) is None:
        return None
    kinds = {"log": ready.log, "command": ready.command, "tcp": ready.tcp, "broker": ready.broker}
    kind = next((kind for kind, given in kinds.items() if given), "report")
    return Probe(
        kind, ready.timeout_ms / 1000, ready.log or "", ready.command or [], ready.tcp or 0
    )


def _liveness(launch: Launch) -> Probe | None:
    if (liveness := launch.liveness) is None:
        return None
    return Probe(
        "command" if liveness.command else "tcp",
        liveness.timeout_ms / 1000,
        argv=liveness.command or [],
        port=liveness.tcp or 0,
        every_s=liveness.every_ms / 1000,
        failures=liveness.failures,
    )
