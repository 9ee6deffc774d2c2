"""Decides when and where a planned launch happens. `__init__.py` lists every reason for a wait.

The driver of a name is the host whose turn it is to act on it. For a name that has no host, that is
its steward, which chooses a host and sends it a grant: leave to launch that run. A launch is not
`bound`, because its retry may make another lifecycle.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from cotal.errors import Code, CotalError, Reason
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle import plans
from cotal_manager.lifecycle.placement import NoHostFits
from cotal_manager.lifecycle.rows import Member, Spec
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


@dataclass
class LaunchScheduler:
    ports: Ports
    peers: Peers
    readiness: Readiness
    reader: FleetReader

    def __post_init__(self) -> None:
        self.launcher = Launcher(self.ports)
        self.placer = Placer(self.ports, self.peers, self.launcher)
        self.grants: dict[str, int] = {}
        """The run of each alias that this host has been chosen for, while it launches that."""
        self._waiting: dict[str, str] = {}
        """The note for each alias that waits for an old copy to end, or for a host that fits."""

    @contextlib.contextmanager
    def granted(self, alias: str, run: int) -> Iterator[None]:
        """Reserve room for a launch, or raise: several stewards may have seen the same room."""
        if not self._has_room_for(alias):
            what = f"{self.ports.host} has just filled up"
            raise CotalError(Code.FAILED, what, "try again", Reason.NOT_TAKEN_BY_HOST)
        self.grants[alias] = run
        try:
            yield
        finally:
            self.grants.pop(alias, None)

    def _has_room_for(self, alias: str) -> bool:
        taken = self.ports.seats.known.keys() | self.grants.keys()
        return len(taken | {alias}) <= self.ports.max_agents

    def why_waiting(self, alias: str) -> str | None:
        """Return, in words, why this host last put off the alias's launch."""
        return self._waiting.get(alias) or self.readiness.why_waiting(alias)

    def all_waiting(self) -> dict[str, str]:
        return self.readiness.all_waiting() | self._waiting

    def withdraw(self, alias: str) -> None:
        """Forget what the alias waits for, because this host no longer plans to launch it."""
        self._waiting.pop(alias, None)
        self.readiness.stop_waiting(alias)

    async def verdict(
        self, snapshot: Snapshot, plan: plans.LaunchHere | plans.FindHost
    ) -> Later | Refuse | Act:
        """Return the launch as an action, or the first reason to put it off or refuse it."""
        launch = plan.launch if isinstance(plan, plans.FindHost) else plan
        spec, is_job = launch.spec, launch.spec.job is not None
        here = Act(partial(self.launcher.launch, snapshot, launch), bound=False)
        self._waiting.pop(spec.alias, None)
        if isinstance(plan, plans.FindHost):
            if (member := _place_in_order(spec)) is not None and member.after:
                await self.reader.refresh_if_stale()
            return self._wait_for_turn(spec) or await self._place(snapshot, plan, here)
        if self.grants.get(spec.alias) == spec.run:
            return here  # The steward that chose this host has made the checks.
        # This host is alone, so it asks for no offers.
        return (
            self._wait_for_turn(spec)
            or self._check_fit(snapshot, launch)
            or self._wait_for_disk(spec)
            or self._wait_for_room(spec)
            or (Act(partial(self._run_granted, spec, here), bound=False) if is_job else here)
        )

    def _wait_for_turn(self, spec: Spec) -> Later | None:
        """Wait for what the agent comes `after`, and then for its staggered turn."""
        member = _place_in_order(spec)
        if delay_s := self.readiness.delay_s(spec.alias, member):
            if spec.job is not None and (why := self.readiness.waits_for(member)):
                self._waiting[spec.alias] = why
            self.reader.wake()
            return Later(min(delay_s, _RECHECK_S))
        return None

    async def _place(
        self, snapshot: Snapshot, plan: plans.FindHost, here: Act
    ) -> Later | Refuse | Act:
        """Ask every host for an offer, and return the launch on the best one."""
        spec, slot = plan.launch.spec, snapshot.slot
        me, directory = self.ports.instance, self.ports.directory
        offers = await self.placer.offers(
            spec.launch, [spec.alias], for_job=spec.job is not None, of_set=spec.replica_set
        )
        if directory.hosts.driver(spec.alias, slot, spec) != me:
            # Asking has changed who counts as live. Two stewards could each wait for the other.
            return Later(_AT_ONCE_S)
        if why := self.placer.paused():
            return Refuse(why, "bring those hosts back, or evict them with `cotal host evict`")
        # A live seat that the rows do not show: an old copy, or the store has just lost data.
        if holder := next((i for i, offer in offers.items() if spec.alias in offer.holds), None):
            self._waiting[spec.alias] = f"waiting for {directory.name_of(holder)}, which has a copy"
            if holder != me:
                self.peers.nudge(holder, spec.alias)
            return Later(_HELD_ELSEWHERE_S)
        if plan.stays:
            return self._wait_for_disk(spec) or here
        last = slot.instance if slot is not None and slot.left_on is None else None
        chosen = self.placer.choose(spec, offers, last)
        if isinstance(chosen, NoHostFits):
            return self._wait_or_refuse(spec, chosen)

        async def launch() -> None:
            with self.placer.promise(spec, chosen):
                if chosen != me:
                    await self.placer.hand_over(snapshot, spec, chosen)
                else:
                    await self._run_granted(spec, here)

        # The engine runs it with no await in between, so the next choice sees the promise.
        return Act(launch, bound=False)

    def _check_fit(self, snapshot: Snapshot, launch: plans.LaunchHere) -> Later | Refuse | None:
        """Check labels, memory and cordon, unless the run is only returning to this host."""
        me, slot = self.ports.instance, snapshot.slot
        is_new_here = launch.first_of_run or (slot is not None and slot.instance != me)
        objection = self.placer.objection(launch.spec.launch) if is_new_here else None
        return self._wait_or_refuse(launch.spec, NoHostFits({me: objection})) if objection else None

    def _wait_for_disk(self, spec: Spec) -> Later | Refuse | None:
        problem = self.ports.disk_problem()
        nowhere = NoHostFits({self.ports.instance: problem or ""}, passing=True)
        return self._wait_or_refuse(spec, nowhere) if problem else None

    def _wait_for_room(self, spec: Spec) -> Later | Refuse | None:
        """Make a job wait while the host is full. `Launcher.check_room` fails any other agent."""
        if spec.job is None or self._has_room_for(spec.alias):
            return None
        return self._wait_or_refuse(spec, NoHostFits({self.ports.instance: "it is full"}))

    async def _run_granted(self, spec: Spec, here: Act) -> None:
        with self.granted(spec.alias, spec.run):
            await here.run()

    def _wait_or_refuse(self, spec: Spec, nowhere: NoHostFits) -> Later | Refuse:
        """Refuse, unless the fault will pass, or this is a job, which nobody would try again."""
        why = self.placer.explain(nowhere.reasons)
        if spec.job is None and not nowhere.passing:
            remedy = "make room on a host, or change the spec"
            return Refuse(why, remedy, reason=Reason.FITS_NOWHERE)
        self._waiting[spec.alias] = f"waiting, as {why}"
        return Later(_FAULT_RECHECK_S if nowhere.passing else _JOB_RECHECK_S)


def _place_in_order(spec: Spec) -> Member | None:
    """A schedule's job belongs to no fleet file, but waits for what the schedule comes after."""
    if spec.job is not None and spec.job.after:
        return Member(fleet="", group=spec.alias, after=spec.job.after)
    return spec.member
