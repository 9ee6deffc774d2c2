"""Works out what an `apply` or `scale` would change, and refuses what cannot work."""

import contextlib
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import Action, ApplyInput, Change, Fleet
from cotal.models.launch import Launch
from cotal.models.peers import Comparison
from cotal_manager.features.agents import selection
from cotal_manager.features.agents.preflight import check_startable
from cotal_manager.features.apply import guesses, membership, ownership
from cotal_manager.features.apply.comparison import Comparer
from cotal_manager.features.apply.membership import Goal, Target
from cotal_manager.features.apply.ownership import Owner
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import ReplicaSet, Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes

MAX_PROBED_SHARERS = 100
"""The most replicas on one host that may share a socket which their probes connect to."""


@dataclass(frozen=True)
class FleetPlan:
    goal: Goal
    seen: dict[str, Observation]
    named: list[Change]
    """The changes to the aliases that the file names."""
    dismissed: list[Change]
    """The changes to the fleet's other aliases."""
    unused: set[str]
    """The aliases that the file names, and that had no row at all."""
    only_scales: bool = False


class FleetPlanner:
    """It writes no row."""

    def __init__(self, reconciler: Reconciler, comparer: Comparer) -> None:
        self._reconciler = reconciler
        self._store = reconciler.ports.store
        self._changes = Changes(reconciler)
        self._comparer = comparer

    async def identify(self, fleet: Fleet) -> Owner:
        members = [selection.member_of(seen) for seen in await selection.every_name(self._store)]
        sets = (await self._store.sets.scan()).values()
        members += [row.member for row in sets if isinstance(row, ReplicaSet)]
        known: defaultdict[str, set[str]] = defaultdict(set)
        for member in filter(None, members):
            known[member.fleet].add(member.group)
        return await anyio.to_thread.run_sync(
            ownership.identify, fleet, known, abandon_on_cancel=True
        )

    async def plan_apply(self, request: ApplyInput, owner: Owner) -> FleetPlan:
        fleet, older = request.fleet, await self._comparer.older_hosts()
        resolved = fleet.with_real_paths() if fleet.has_links else fleet
        if older:  # They cannot say where a link leads, so a switch must show in the paths' text.
            fleet = resolved
        targets = membership.targets_of(fleet, owner)
        goal = Goal(owner, targets, adopt=request.adopt, prune=request.prune)
        seen, removed = await self._read(goal)
        compared = await self._comparer.across_hosts(fleet, seen, older)
        if _a_host_lacks_the_link(fleet, seen, compared):
            fleet, targets = resolved, membership.targets_of(resolved, owner)
            compared = await self._comparer.across_hosts(fleet, seen, older)
        guessed = guesses.for_silent_hosts(fleet, resolved, seen, compared)
        goal = replace(goal, targets=targets, comparisons=guessed | compared)
        return await self._checked(_difference(goal, seen, removed))

    async def plan_scale(self, goal: Goal) -> FleetPlan:
        """Change only the count. Replicas that a halted roll left on the old spec stay there."""
        plan = _difference(goal, *await self._read(goal))
        named = [c for c in plan.named if c.action is Action.CREATE or (c.stopped and c.fields)]
        dismissed = [change for change in plan.dismissed if change.action is Action.STOP]
        return await self._checked(
            replace(plan, named=named, dismissed=dismissed, only_scales=True)
        )

    async def _read(self, goal: Goal) -> tuple[dict[str, Observation], Container[str]]:
        """Observe every alias, except those that are removed and retired, which are only named."""
        listing = await self._store.listing()
        seen = {found.alias: found for found in listing.observe({}, None, listing.stopped)}
        membership.check_names(goal, seen, await self._store.sets.scan())

        async def catch_up(alias: str) -> None:
            """Let the engine retire a one-shot that is over, as after a reboot, to learn how."""
            with contextlib.suppress(CotalError):
                seen[alias] = (await self._changes.settle(alias, until="paused")).seen

        one_shots = (a for t in goal.targets.values() if t.launch.one_shot for a in t.aliases)
        taken = [a for a in one_shots if a in seen and intents.is_taken(seen[a].slot)]
        await self._changes.each(taken, catch_up)
        return seen, listing.removed

    async def _checked(self, plan: FleetPlan) -> FleetPlan:
        slots = {alias: found.slot for alias, found in plan.seen.items()}
        membership.check_holds(plan.named + plan.dismissed, slots)
        launching = [c for c in plan.named if c.action in (Action.CREATE, Action.REPLACE)]
        wanted: dict[str, tuple[Launch, list[str]]] = {}
        # A schedule's next tick is a launch, whatever has changed.
        updated = (c for c in plan.named if c.action is Action.UPDATE and not c.stopped)
        launching += [c for c in updated if plan.goal.targets[c.group].launch.schedule is not None]
        for change in launching:
            launch = plan.goal.targets[change.group].launch
            wanted.setdefault(change.group, (launch, []))[1].append(change.name)
        hosts = 1 + len(self._reconciler.ports.directory.hosts.peers)
        for name in {c.group for c in plan.named if c.action is not Action.UNCHANGED}:
            _check_probes_keep_up(plan.goal.targets[name], hosts)
        leaving = [c.name for c in plan.dismissed if c.action is not Action.KEEP]
        replaces = any(c.action is Action.REPLACE for c in launching)
        await check_startable(self._reconciler, wanted, leaving, replaces=replaces)
        return plan


def _check_probes_keep_up(target: Target, hosts: int) -> None:
    """A probe connects until its own replica accepts, so the work is the square of their number."""
    launch = target.launch
    most = MAX_PROBED_SHARERS * (1 if launch.on else hosts)
    if (target.replicas or 0) > most and launch.probes_own_socket:
        raise CotalError(
            Code.TOO_LARGE,
            f"{target.member.group} would have {target.replicas} replicas, and a probe can tell "
            f"only {MAX_PROBED_SHARERS} apart on each host's socket",
            "give each replica a `port`, or use a `log` probe",
        )


def _a_host_lacks_the_link(
    fleet: Fleet, seen: dict[str, Observation], compared: dict[str, Comparison]
) -> bool:
    """True if an agent has the real path behind the caller's link, and its host sees a move."""
    for group in fleet.groups:
        if group.real is None or group.real.cwd == group.launch.cwd:
            continue
        for alias in compared.keys() & group.aliases:
            slot = seen[alias].slot
            has_real_path = isinstance(slot, Slot) and slot.launch.cwd == group.real.cwd
            if has_real_path and "cwd" in compared[alias].fields:
                return True
    return False


def _difference(goal: Goal, seen: dict[str, Observation], removed: Container[str]) -> FleetPlan:
    others, named, unused = dict(seen), [], set()
    for group, target in goal.targets.items():
        for alias in target.aliases:
            if alias in others:
                named.append(membership.converge(others.pop(alias), target, goal)[0])
                continue
            named.append(Change(name=alias, group=group, action=Action.CREATE))
            if alias not in removed:
                unused.add(alias)
    dismissals = (membership.dismiss(others[alias], goal) for alias in selection.in_order(others))
    dismissed = [dismissal[0] for dismissal in dismissals if dismissal]
    return FleetPlan(goal, seen, named, dismissed, unused)
