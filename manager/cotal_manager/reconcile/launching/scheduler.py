"""Between the plan to launch and the launch: its turn, and its host."""

import contextlib
from collections.abc import Iterator
from functools import partial

from cotal.errors import Code, CotalError, Reason
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.placement import NoHostFits
from cotal_manager.lifecycle.rows import Spec
from cotal_manager.reconcile.launch import Launcher
from cotal_manager.reconcile.launching.readiness import Readiness
from cotal_manager.reconcile.multihost.placer import Placer
from cotal_manager.reconcile.multihost.reader import FleetReader
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot
from cotal_manager.redrive.findings import Act, Later, Refuse

_RECHECK_S = 60
_HELD_ELSEWHERE_S = 1.0
_JOB_RECHECK_S = 0.5
_FAULT_RECHECK_S = 2.0
_AT_ONCE_S = 0.01


class LaunchScheduler:
    def __init__(
        self, ports: Ports, peers: Peers, readiness: Readiness, reader: FleetReader
    ) -> None:
        self._ports = ports
        self._peers = peers
        self._readiness = readiness
        self._reader = reader
        self.launcher = Launcher(ports)
        self.placer = Placer(ports, peers, self.launcher)
        self.grants: dict[str, int] = {}
        """By alias: the run that a steward has chosen this host for, while it waits for that."""
        self._waiting: dict[str, str] = {}
        """By alias: the host that still has a copy of it, or why it fits on none for now."""

    @contextlib.contextmanager
    def granted(self, alias: str, run: int) -> Iterator[None]:
        """Several stewards may have seen the same last free place."""
        if not self._has_room_for(alias):
            what = f"{self._ports.host} has just filled up"
            raise CotalError(Code.FAILED, what, "try again", Reason.NOT_TAKEN_BY_HOST)
        self.grants[alias] = run
        try:
            yield
        finally:
            self.grants.pop(alias, None)

    def _has_room_for(self, alias: str) -> bool:
        taken = self._ports.seats.known.keys() | self.grants.keys()
        return len(taken | {alias}) <= self._ports.max_agents

    def why_waiting(self, alias: str) -> str | None:
        """Return, in words, why this host last put off the alias's launch."""
        return self._waiting.get(alias) or self._readiness.holding_back(alias)

    def all_waiting(self) -> dict[str, str]:
        return self._readiness.held_back() | self._waiting

    def withdraw(self, alias: str) -> None:
        """It is no longer this host's to launch."""
        self._waiting.pop(alias, None)
        self._readiness.stop_waiting(alias)

    async def verdict(
        self, snapshot: Snapshot, plan: plans.LaunchHere | plans.FindHost
    ) -> Later | Refuse | Act:
        launch = plan.launch if isinstance(plan, plans.FindHost) else plan
        spec, alias = launch.spec, launch.spec.alias
        here = Act(partial(self.launcher.launch, snapshot, launch), bound=False)
        self._waiting.pop(alias, None)
        if isinstance(plan, plans.LaunchHere) and self.grants.get(alias) == spec.run:
            return here
        if isinstance(plan, plans.FindHost) and spec.member is not None and spec.member.after:
            await self._reader.refresh_if_stale()
        if delay_s := self._readiness.delay_s(alias, spec.member):
            self._reader.wake()
            return Later(min(delay_s, _RECHECK_S))
        if isinstance(plan, plans.FindHost):
            return await self._place(snapshot, plan, here)
        moves = launch.first_of_run or (
            snapshot.slot and snapshot.slot.instance != self._ports.instance
        )
        if moves and (objection := self.placer.objection(spec.launch)):
            return self._refusal(spec, NoHostFits({self._ports.instance: objection}))
        if waits := self._wait_for_disk(spec):
            return waits
        if spec.job is None:
            return here
        if not self._has_room_for(alias):
            return self._refusal(spec, NoHostFits({self._ports.instance: "it is full"}))

        async def in_its_place() -> None:
            with self.granted(alias, spec.run):
                await here.run()

        return Act(in_its_place, bound=False)

    async def _place(
        self, snapshot: Snapshot, plan: plans.FindHost, here: Act
    ) -> Later | Refuse | Act:
        spec, me, slot = plan.launch.spec, self._ports.instance, snapshot.slot
        offers = await self.placer.offers(spec.launch, [spec.alias], for_job=spec.job is not None)
        if self._ports.directory.hosts.driver(spec.alias, slot, spec) != me:
            # Asking has shown a host's return. Two stewards could each wait for the other.
            return Later(_AT_ONCE_S)
        if why := self.placer.paused():
            return Refuse(why, "bring those hosts back, or evict them with `cotal host evict`")
        # A live seat that the rows do not show: an old copy, or the store has just lost data.
        if holder := next((i for i, offer in offers.items() if spec.alias in offer.holds), None):
            self._waiting[spec.alias] = (
                f"waiting for {self._ports.directory.name_of(holder)}, which has a copy"
            )
            if holder != me:
                self._peers.nudge(holder, spec.alias)
            return Later(_HELD_ELSEWHERE_S)
        if plan.stays:
            return self._wait_for_disk(spec) or here
        last = slot.instance if slot is not None and slot.left_on is None else None
        chosen = self.placer.choose(spec.alias, offers, last)
        if isinstance(chosen, NoHostFits):
            return self._refusal(spec, chosen)

        async def launch() -> None:
            with self.placer.promise(spec.alias, chosen):
                if chosen != me:
                    await self.placer.hand_over(snapshot, spec, chosen)
                    return
                with self.granted(spec.alias, spec.run):
                    await here.run()

        # The engine runs it with no await in between, so the next choice sees the promise.
        return Act(launch, bound=False)

    def _wait_for_disk(self, spec: Spec) -> Later | Refuse | None:
        problem = self._ports.disk_problem()
        nowhere = NoHostFits({self._ports.instance: problem or ""}, passing=True)
        return self._refusal(spec, nowhere) if problem else None

    def _refusal(self, spec: Spec, nowhere: NoHostFits) -> Later | Refuse:
        """A fault is waited out. So is anything by a job, since nobody is there to try it again."""
        why = self.placer.explain(nowhere.reasons)
        if spec.job is None and not nowhere.passing:
            remedy = "make room on a host, or change the spec"
            return Refuse(why, remedy, reason=Reason.FITS_NOWHERE)
        self._waiting[spec.alias] = f"waiting, as {why}"
        return Later(_FAULT_RECHECK_S if nowhere.passing else _JOB_RECHECK_S)
