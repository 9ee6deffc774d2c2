"""Starts a lifecycle. The slot is written first, so every credential and process has a row."""

import secrets
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from cotal.errors import Code, CotalError, Reason, reason_of
from cotal.models.agents import ConditionKind, Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import ProbeConfig, SeatConfig
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.rows import Cause, Slot
from cotal_manager.log import log
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.seats.link import KeeperRefused, outdated
from cotal_manager.store.bucket import Conflict
from cotal_manager.trust.keys import Key
from cotal_manager.trust.revoker import MAX_ENTRIES, UNTIL_ITS_HOST_RETURNS


class Launcher:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._starting: set[str] = set()
        """Aliases that count against the host's limit, though the keeper may not know them yet."""

    def check_room(self, aliases: Collection[str], leaving: Collection[str] = ()) -> None:
        """Raise if these new runs exceed `max_agents`. A relaunch is not checked: it had room."""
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

    async def obstacle(self, launch: Launch, *, for_job: bool = False) -> str | None:
        """Return what is sure to keep this host from starting the launch, if anything."""
        try:
            self.check_keeper(launch, for_job=for_job)
            for check in self._ports.checks:
                await check(launch)
            program = await self._ports.environment.program(launch)
            return await self._ports.seats.cannot_start(program)
        except CotalError as error:
            return error.message

    def no_more_credentials(self) -> str | None:
        try:
            self.check_revocable(1)
        except CotalError as error:
            return error.message
        return None

    def check_keeper(self, launch: Launch, *, for_job: bool = False) -> None:
        """Raise if the keeper is too old: it would silently ignore a limit that is new to it."""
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

    def check_revocable(self, more: int) -> None:
        """Raise if `more` credentials could not be revoked. Call it before changing anything."""
        if more and not self._list_has_room(more):
            raise self._full_list_error()

    def _list_has_room(self, more: int) -> bool:
        """Return True if the revocation list could take all hosts' live credentials and `more`."""
        ports = self._ports
        owed = len(ports.seats.known) + sum(a not in ports.seats.known for a in self._starting)
        if not ports.directory.hosts.alone:
            owed = max(owed, ports.store.names_in_use or 0)
        return ports.revoker.entries + owed + more <= MAX_ENTRIES

    def _full_list_error(self) -> CotalError:
        first = min(self._ports.revoker.listed.values(), default=0)
        remedy = "bring back the hosts whose agents were taken over"
        if 0 < first < UNTIL_ITS_HOST_RETURNS:
            when = datetime.fromtimestamp(first, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
            remedy = f"wait: revoked credentials expire, and leave it, from {when} on"
        return CotalError(
            Code.CANNOT_START,
            f"the revocation list has no room for more credentials (limit {MAX_ENTRIES})",
            remedy,
            Reason.REVOCATION_LIST_FULL,
        )

    async def launch(self, snapshot: Snapshot, plan: plans.LaunchHere) -> None:
        ports, spec = self._ports, plan.spec
        key = ports.issuer.new_key()
        session = None
        if spec.launch.connector is not None:
            resumed = None if plan.first_of_run else snapshot.slot
            session = resumed.session if resumed else str(uuid.uuid4())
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
            await snapshot.write_slot(slot, spec.asked if plan.first_of_run else None)
        except Conflict:
            return  # Another instance was first, which the next read shows.
        try:
            if plan.first_of_run:
                self.check_room([slot.alias])
            with self._count_as_starting(slot.alias):
                self.check_keeper(slot.launch, for_job=slot.job is not None)
                if slot.runs_once:
                    # Without the slot, another host could start it again after a power cut. With
                    # it, this host's seat record says whether a process was started.
                    await ports.make_durable()
                if slot.has_credential:
                    self._issue(slot, key)
                must_start = plan.first_of_run or slot.job is not None
                await ports.seats.start(await self._seat_config(slot, must_start=must_start))
        except (CotalError, OSError) as error:
            if isinstance(error, CotalError) and error.code != Code.CANNOT_START:
                raise
            self._raise_if_disk_is_full(error, returning=not plan.first_of_run and slot.job is None)
            # Nothing has started, and a retry would fail too, after minting another credential.
            log.warning("cannot start", alias=slot.alias, error=str(error))
            await snapshot.advance(
                slot,
                phase=Phase.TERMINALIZING,
                frozen_by=slot.retirement,
                cause=Cause.CANNOT_START,
                detail=str(error),
                skip_cleanup=True,
            )
            return
        await snapshot.advance(slot, phase=Phase.ACTIVE)
        log.info("launched", alias=slot.alias, lifecycleUid=slot.lifecycle_uid, run=slot.run)

    def _issue(self, slot: Slot, key: Key) -> None:
        """Issue the credential. A full list fails a job, but only shortens an agent's credential.

        An agent was admitted by its command, and must be able to return.
        """
        has_room = self._list_has_room(0)
        if not has_room and slot.job is not None:
            raise self._full_list_error()
        self._ports.issuer.issue(slot, key, brief=not has_room)

    def _raise_if_disk_is_full(self, error: Exception, *, returning: bool) -> None:
        """Fail only the attempt if the disk is full. That passes, so it must not end the run."""
        # A keeper refuses a returning agent only if it cannot write the seat's record.
        not_written = returning and isinstance(error, KeeperRefused | OSError)
        if not_written or reason_of(error) == Reason.DISK_FULL or self._ports.disk_problem():
            self._ports.on_failed_write()
            raise CotalError(Code.FAILED, str(error), "make room", Reason.DISK_FULL) from None

    @contextmanager
    def _count_as_starting(self, alias: str) -> Iterator[None]:
        self._starting.add(alias)
        try:
            yield
        finally:
            self._starting.discard(alias)

    async def _seat_config(self, slot: Slot, *, must_start: bool) -> SeatConfig:
        launch, limit = slot.launch, slot.launch.restart_limit
        program, resume_argv = await self._ports.environment.agent(slot)
        patterns = {
            ConditionKind.WAITING: launch.waiting_when,
            ConditionKind.BLOCKED: launch.blocked_when,
        }
        return SeatConfig(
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


def _probe(launch: Launch) -> ProbeConfig | None:
    if (ready := launch.ready) is None:
        return None
    kinds = {"log": ready.log, "command": ready.command, "tcp": ready.tcp, "broker": ready.broker}
    kind = next((kind for kind, given in kinds.items() if given), "report")
    return ProbeConfig(
        kind, ready.timeout_ms / 1000, ready.log or "", ready.command or [], ready.tcp or 0
    )


def _liveness(launch: Launch) -> ProbeConfig | None:
    if (liveness := launch.liveness) is None:
        return None
    return ProbeConfig(
        "command" if liveness.command else "tcp",
        liveness.timeout_ms / 1000,
        argv=liveness.command or [],
        port=liveness.tcp or 0,
        every_s=liveness.every_ms / 1000,
        failures=liveness.failures,
    )
