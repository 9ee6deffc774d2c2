"""How a command waits for an alias in a fleet of several hosts: it follows it from host to host."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import anyio

from cotal.errors import Code, CotalError
from cotal.models.peers import DriveInput
from cotal_manager.bus import Unreachable
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle import planner, plans
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.reconcile.snapshot import Snapshot

Until = Literal["paused", "settled"]
Rearm = Literal["always", "if-unbound"]

_MAX_HOPS = 20
_ASK_AGAIN_S = 0.25


@dataclass
class AcrossHosts:
    reconciler: Reconciler
    drive_here: Callable[[str, Until, Rearm | None], Awaitable[object]]
    wait: Callable[[Callable[[], Awaitable[object]]], Awaitable[None]]
    """Both are the methods of `Changes` that have these names."""

    def __post_init__(self) -> None:
        self._reader, self._ports = self.reconciler.reader, self.reconciler.ports

    async def settle(self, alias: str, until: Until, rearm: Rearm) -> Snapshot:
        """Return a fresh read once every engine that has the alias in turn has done what it can."""
        engine, just_read = self.reconciler.engine, None
        if engine.is_in_flight(alias):  # The command's write has begun a read, which can be shared.
            just_read = (await engine.follow(alias, to_the_end=False)).at_rest
        snapshot, driven = await self._reader.rows(alias, just_read), set[str]()
        # A restart passes from its host to a steward, and on to the next host.
        hops = 0
        while hops < _MAX_HOPS:
            driver = self._reader.driver(snapshot.seen)
            answered = await self._drive_on(
                driver, snapshot, until, None if driver in driven else rearm
            )
            before = snapshot.revisions
            snapshot = await self._reader.one(alias)
            if answered:
                driven.add(driver)
                if self._is_at_rest(snapshot.seen, driver):
                    break
                is_done = snapshot.revisions == before or self.reconciler.failure(alias)
                if is_done and self._reader.driver(snapshot.seen) == driver:
                    if until == "paused" or not self._was_left_to_another(snapshot):
                        break
                    await anyio.sleep(_ASK_AGAIN_S)
                    continue
            hops += 1
        return snapshot

    def _was_left_to_another(self, snapshot: Snapshot) -> bool:
        """True if a launch or a takeover is still due, though its steward reports no failure.

        The steward then sees the hosts differently, as it has yet to learn of a silence or an
        eviction, or this host of a return. Both read the leases, so they soon agree.
        """
        slot, spec = snapshot.slot, snapshot.seen.spec
        if self.reconciler.gate.closed or self.reconciler.failure(snapshot.seen.alias):
            return False
        if slot is not None and slot.taken:
            return self._ports.directory.hosts.takeover_in_s(slot) == 0
        if not isinstance(spec, Spec) or spec.desired is not Desired.RUNNING:
            return False
        return isinstance(planner.next_launch(slot, spec, self._ports.now()), plans.LaunchHere)

    def _is_at_rest(self, seen: Observation, driven: str) -> bool:
        """True if the slot's host would plan nothing for what it has just reported.

        A host that has retired a slot may still be tidying up, unless it is the one just `driven`.
        """
        slot = seen.slot
        if not isinstance(slot, Slot) or isinstance(seen.seat, NoAnswer):
            return False
        if self.reconciler.failure(seen.alias) or not (slot.taken or slot.instance == driven):
            return False
        its_planner = replace(self.reconciler.executor.planner, instance=slot.instance)
        return its_planner.plan(seen, self._ports.now()) == plans.Leave()

    async def _drive_on(
        self, driver: str, snapshot: Snapshot, until: Until, rearm: Rearm | None
    ) -> bool:
        """Wait for the driver's engine. Return False if the alias has another driver by now.

        A silent driver is asked again while it is needed, since its manager may only be restarting.
        """
        alias, peers = snapshot.seen.alias, self.reconciler.peers
        if driver == self._ports.instance:
            await self.drive_here(alias, until, rearm)
            return True
        request = DriveInput(alias=alias, until=until, rearm=rearm)
        while driver in peers.worth_asking():
            try:
                await self.wait(partial(peers.drive, driver, request))
                return True
            except (PeerSilent, Unreachable):
                if self._reader.driver(snapshot.seen) != driver:
                    return False
                if not _needs_its_host(snapshot.seen):
                    return True
                await self.wait(partial(anyio.sleep, _ASK_AGAIN_S))
            except CotalError as error:
                if error.code != Code.TIMEOUT:
                    raise
                request = request.model_copy(update={"rearm": None})
        if self._reader.driver(snapshot.seen) != driver:
            return False
        if not _needs_its_host(snapshot.seen):
            return True
        silent = PeerSilent(self._ports.directory.name_of(driver))
        raise CotalError(
            silent.code,
            f"{alias}: {silent.message}",
            f"the request is recorded; {silent.remedy}",
            silent.reason,
        )


def _needs_its_host(seen: Observation) -> bool:
    """Return True if the alias has a slot, and that is taken or a launch is due after it."""
    slot, spec = seen.slot, seen.spec
    if not isinstance(slot, Slot) or slot.taken or not isinstance(spec, Spec):
        return isinstance(slot, Slot) and slot.taken
    due = planner.next_launch(slot, spec, slot.created_at) != plans.Leave()
    return due and spec.desired is Desired.RUNNING
