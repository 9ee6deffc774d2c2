"""Starts a lifecycle. The slot is written first, so every credential and process has a row."""

import secrets
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from cotal.errors import Code, CotalError, Reason, reason_of
from cotal.models.agents import Phase
from cotal.models.launch import Launch
from cotal_keeper.protocol import ProcessConfig
from cotal_manager.lifecycle import plans, sessions
from cotal_manager.lifecycle.rows import Cause, Slot
from cotal_manager.log import log
from cotal_manager.reconcile.launching.seat_config import keeper_features, seat_config, sockets_of
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.reconcile.update import can_update
from cotal_manager.seats.link import KeeperRefused, outdated
from cotal_manager.store.bucket import Conflict
from cotal_manager.trust.keys import Key
from cotal_manager.trust.revoker import MAX_ENTRIES, UNTIL_ITS_HOST_RETURNS

TriedPrograms = dict[Hashable, str | None]
"""What one command has found out about each program. It is dropped with that command's checks."""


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

    async def obstacle(
        self,
        launch: Launch,
        ending: Collection[str] = (),
        tried: TriedPrograms | None = None,
        *,
        for_job: bool = False,
    ) -> str | None:
        """Return what is sure to keep this host from starting the launch, if anything.

        `ending` has the aliases to be launched, and those that end first and so free their ports.
        """
        try:
            self.check_keeper(launch, for_job=for_job)
            for check in self._ports.checks:
                await check(launch)
            program = await self._ports.environment.program(launch)
            why = await self._cannot_start(program, {} if tried is None else tried)
            return why or await self._ports.seats.cannot_listen(sockets_of(launch), ending)
        except CotalError as error:
            return error.message

    async def _cannot_start(self, program: ProcessConfig, tried: TriedPrograms) -> str | None:
        """Outside a sandbox, arguments and variables other than `PATH` cannot change the answer."""
        if program.sandbox is not None:
            return await self._ports.seats.cannot_start(program)
        where = program.argv[0], program.cwd, program.env.get("PATH")
        alike = (*where, tuple(program.ids or ()), program.limits)
        if alike not in tried:
            tried[alike] = await self._ports.seats.cannot_start(program)
        return tried[alike]

    def no_more_credentials(self) -> str | None:
        try:
            self.check_revocable(1)
        except CotalError as error:
            return error.message
        return None

    def check_keeper(self, launch: Launch, *, for_job: bool = False) -> None:
        """Raise if the keeper is too old: it would silently ignore a limit that is new to it."""
        for feature, words in keeper_features(launch, for_job=for_job).items():
            if self._ports.seats.lacks(feature):
                raise outdated(Code.CANNOT_START, words)

    def can_update(self, old: Launch, new: Launch) -> bool:
        return can_update(self._ports.seats, old, new)

    def check_revocable(self, more: int) -> None:
        """Raise if `more` credentials could not be revoked. Call it before changing anything."""
        if more and not self._list_has_room(more):
            raise self._full_list_error()

    def _list_has_room(self, more: int) -> bool:
        """Return True if the revocation list could take all hosts' live credentials and `more`."""
        ports = self._ports
        known = ports.seats.known
        owed = len(known) + len(self._starting.difference(known))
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
        session = sessions.choose(snapshot.slot, spec)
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
            session=session.name,
            last_session=session.last,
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
                for feature in ports.features:
                    if feature.before_start is not None:
                        await feature.before_start(slot)
                programs = await ports.environment.agent(slot)
                config = seat_config(slot, programs, must_start=must_start, resumes=session.resumes)
                await ports.seats.start(config)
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
