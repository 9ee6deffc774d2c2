"""Compares a fleet file with what its agents were launched with. Each host answers for its own."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping

import anyio

from cotal import commands, revisions
from cotal.errors import Code, CotalError
from cotal.models.fleet import Fleet
from cotal.models.launch import Launch, Probe, Restart
from cotal.models.peers import Compared, CompareInput, Comparison, Wanted
from cotal_keeper.protocol import Seat
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.agents import selection
from cotal_manager.features.agents.meter import UsageMeter
from cotal_manager.features.apply.launch_records import UNREADABLE, LaunchRecords, Resolved
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Slot
from cotal_manager.reconcile.launching.thread_batches import ThreadBatches
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes

_ASK_AGAIN_S = 0.25
_FIRST_RECORDS_S = 5.0


class Comparer:
    def __init__(self, reconciler: Reconciler, records: LaunchRecords, meter: UsageMeter) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._changes = Changes(reconciler)
        self._records = records
        self._notes = ThreadBatches(records.note)
        self._meter = meter

    async def note_launch(self, slot: Slot) -> None:
        if self._needs_a_record(slot.launch):
            await self._note(slot)

    async def note_failed_launch(self, slot: Slot) -> None:
        """Record a launch that never got a seat, so that `apply` tries the next release."""
        if slot.cause is Cause.CANNOT_START and not self._needs_a_record(slot.launch):
            await self._note(slot)

    def _needs_a_record(self, launch: Launch) -> bool:
        """False if the seat will say all that a record would. Records slow a large start down."""
        may_end = launch.restart is not Restart.ALWAYS or launch.restart_limit is not None
        return bool(launch.env_files) or may_end or self._ports.seats.lacks("services")

    async def _note(self, slot: Slot) -> None:
        if slot.member is not None and slot.job is None:
            await self._notes.run(slot.launch.encode(), slot)

    async def note_earlier_launches(self) -> None:
        """At the first start after an upgrade, record the agents that an earlier release launched.

        So an edit from now on is seen. Whatever this misses, the first `apply` records.
        """

        def note(slots: list[Slot]) -> None:
            self._records.folder.mkdir(mode=0o700, exist_ok=True)
            for slot in slots:
                self._records.of(slot)

        if not self._records.folder.exists():
            with anyio.move_on_after(_FIRST_RECORDS_S), contextlib.suppress(CotalError, OSError):
                slots = [slot for slot in (await self._own_slots()).values() if slot.member]
                await anyio.to_thread.run_sync(note, slots, abandon_on_cancel=True)

    async def older_hosts(self) -> set[str]:
        """Return the instances whose managers are of a release that cannot compare."""
        directory = self._ports.directory
        if not directory.hosts.alone:
            await directory.refresh()
        return {
            host.instance
            for host in directory.registry.last.hosts.values()
            if not host.removed
            and host.revision < revisions.newest()
            and commands.COMPARE.name not in revisions.load(host.revision)
        }

    async def across_hosts(
        self, fleet: Fleet, seen: Mapping[str, Observation], older: set[str]
    ) -> dict[str, Comparison]:
        """Leave out each alias that was never launched, or whose host is older or has gone."""
        requests: dict[str, list[Wanted]] = {}
        for group in fleet.groups:
            by_host: defaultdict[str, list[str]] = defaultdict(list)
            for alias in group.aliases:
                if alias in seen and isinstance(slot := seen[alias].slot, Slot):
                    by_host[slot.instance].append(alias)
            for instance, aliases in by_host.items():
                part = Wanted(launch=group.launch, aliases=aliases)
                requests.setdefault(instance, []).append(part)
        answers = await side_by_side(
            requests.keys() - older, lambda i: self._ask(i, CompareInput(wanted=requests[i]))
        )
        return {alias: found for each in answers.values() for alias, found in each.agents.items()}

    async def _ask(self, instance: str, request: CompareInput) -> Compared:
        """Ask a silent host until its lease expires, since its manager may only be restarting."""
        peers = self._reconciler.peers
        if instance == self._ports.instance:
            return await self.here(request)
        while instance in peers.worth_asking():
            with contextlib.suppress(PeerSilent):
                return await peers.call(instance, commands.COMPARE, request)
            await self._changes.sleep(_ASK_AGAIN_S)
        return Compared(agents={})

    async def here(self, request: CompareInput) -> Compared:
        slots = await self._own_slots()
        launches = {a: each.launch for each in request.wanted for a in each.aliases if a in slots}
        if any(slots[alias].taken for alias in launches):
            await self._changes.wait(self._ports.seats.wait_until_adopted)
        seats = dict(self._ports.seats.known)

        def look() -> dict[str, list[str]]:
            found = {}
            for each in request.wanted:
                resolved = self._records.resolve(each.launch)
                for alias in launches.keys() & each.aliases:
                    found[alias] = self._moved(
                        slots[alias], seats.get(alias), each.launch, resolved
                    )
            return found

        try:
            moved = await anyio.to_thread.run_sync(look, abandon_on_cancel=True)
        except OSError as error:
            what = f"{self._ports.host} cannot use {error.filename}: {error.strerror}"
            raise CotalError(Code.FAILED, what, "correct that and try again") from None
        too_large = await self._over_new_ceilings(launches, slots, seats)
        return Compared(
            agents={
                alias: Comparison(
                    fields=moved[alias],
                    can_update=alias not in too_large
                    and self._can_update(slots[alias], seats.get(alias), launch),
                )
                for alias, launch in launches.items()
            }
        )

    async def _over_new_ceilings(
        self, launches: Mapping[str, Launch], slots: Mapping[str, Slot], seats: Mapping[str, Seat]
    ) -> set[str]:
        """Return the aliases that their new `maxMemory` would end, all at once if set in place."""
        ceilings = {
            alias: launch.max_memory_bytes
            for alias, launch in launches.items()
            if alias in seats
            and launch.max_memory_bytes is not None
            and launch.max_memory_bytes != slots[alias].launch.max_memory_bytes
        }
        measured = await self._meter.measure([seats[alias] for alias in ceilings])
        used = {uid: found.usage.memory_bytes for uid, found in measured.items() if found.usage}
        return {a for a, ceiling in ceilings.items() if used.get(seats[a].uid, 0) > ceiling}

    async def _own_slots(self) -> dict[str, Slot]:
        slots = (seen.slot for seen in await selection.every_name(self._ports.store))
        me = self._ports.instance
        return {s.alias: s for s in slots if isinstance(s, Slot) and s.instance == me}

    def _moved(self, slot: Slot, seat: Seat | None, launch: Launch, wanted: Resolved) -> list[str]:
        """Return the keys whose paths lead to something else than the process has."""
        had = self._records.of(slot)
        # A restart after a crash follows the links again, so the keeper knows better, if it says.
        directory = seat.directory if seat and seat.uid == slot.lifecycle_uid else None
        moved = (directory or had.directory) != wanted.directory
        is_missing = wanted.variables == UNREADABLE and launch.env_files != slot.launch.env_files
        edited = had.variables != wanted.variables or is_missing
        return ["cwd"] * moved + ["envFile"] * edited

    def _can_update(self, slot: Slot, seat: Seat | None, launch: Launch) -> bool:
        is_ready = seat is not None and seat.ready
        needs_a_start = launch.ready != slot.launch.ready and _passes_only_at_a_start(launch.ready)
        if needs_a_start and not is_ready:
            return False
        return self._reconciler.scheduler.launcher.can_update(slot.launch, launch)


def _passes_only_at_a_start(probe: Probe | None) -> bool:
    """Return True for a probe that waits for a line or a report, which may be past already."""
    return probe is not None and bool(probe.log or probe.reported)
