"""The difference between a fleet file and the rows, and the row that closes it for each alias."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from cotal.errors import Code, CotalError
from cotal.models.agents import Phase
from cotal.models.fleet import Action, Change, Fleet, aliases_of
from cotal.models.launch import Launch
from cotal.models.peers import Comparison
from cotal_manager.features.apply.ownership import Owner
from cotal_manager.lifecycle import intents, planner, plans
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Cause, Desired, Member, ReplicaSet, Slot, Spec, Unreadable

_MAX_NAMED = 10


@dataclass(frozen=True)
class Target:
    """What the file asks of one group, which is a single agent or a replica set."""

    launch: Launch
    member: Member
    replicas: int | None

    @property
    def aliases(self) -> list[str]:
        return aliases_of(self.member.group, self.replicas)

    @property
    def template(self) -> ReplicaSet:
        return ReplicaSet(alias=self.member.group, launch=self.launch, member=self.member)


@dataclass(frozen=True)
class Goal:
    """What one `apply` or `scale` asks for, and what the hosts said about it."""

    owner: Owner
    targets: Mapping[str, Target]
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    adopt: bool = False
    prune: bool = False


def targets_of(fleet: Fleet, owner: Owner) -> dict[str, Target]:
    """Return the targets by group, each after the groups that it waits for."""
    groups = {group.name: group for group in fleet.groups}
    targets: dict[str, Target] = {}
    for name in TopologicalSorter({g.name: g.after for g in fleet.groups}).static_order():
        group = groups[name]
        depth = max((targets[other].member.depth + 1 for other in group.after), default=0)
        member = Member(
            fleet=owner.id,
            group=name,
            after=group.after,
            order_only=group.order_only,
            depth=depth,
            stagger_ms=group.stagger_ms,
        )
        targets[name] = Target(group.launch, member, group.replicas)
    return targets


def converge(seen: Observation, target: Target, goal: Goal) -> tuple[Change, Spec | None]:
    """Return the change for an alias that the file names, and the spec to write, if any."""
    slot, spec = intents.readable(seen)
    present, member = intents.present(seen), target.member

    def change(action: Action, fields: Iterable[str] = (), stopped: bool = False) -> Change:
        return Change(
            name=seen.alias, group=member.group, action=action, fields=[*fields], stopped=stopped
        )

    next_run = intents.next_run(seen.alias, slot, spec, target.launch, member)
    if present is None:
        return change(Action.CREATE), next_run
    old = present.member
    if (old is None or not goal.owner.owns(old.fleet)) and not goal.adopt:
        raise _names_taken([f"{seen.alias} {_made_by(old)}"])
    stopped = present.desired is Desired.STOPPED
    if stopped and old is not None and old.resumes:
        return change(Action.CREATE), next_run
    edited, replaces = present.launch.differences(target.launch), False
    launch = target.launch if edited else present.launch
    if not stopped:
        edited, replaces = _effect(slot, present, target.launch, goal.comparisons.get(seen.alias))
    fields = edited + member.differences(old)
    if replaces:
        return change(Action.REPLACE, fields), next_run
    updated = present.model_copy(update={"member": member, "launch": launch})
    if not launch.keep_session:  # An earlier release must be able to read the spec again.
        updated = updated.model_copy(update={"sessions_from": None})
    action = Action.UPDATE if fields else Action.UNCHANGED
    return change(action, fields, stopped), None if updated == present else updated


def _effect(
    slot: Slot | None, spec: Spec, wanted: Launch, comparison: Comparison | None
) -> tuple[list[str], bool]:
    """Return the keys that differ for an agent that is not stopped, and if that takes a new run."""
    if spec.launch.schedule is not None and wanted.schedule is not None:
        return spec.launch.differences(wanted), False
    if slot is None or slot.run != spec.run or not (slot.cause is None or _is_over(slot, spec)):
        # Its launch is still to come, and will follow the paths as they are then.
        return spec.launch.differences(wanted), spec.launch.needs_new_process(wanted)
    # A live slot has what the keeper goes by. The spec is ahead of it if an update was cut short.
    running = spec.launch if slot.cause else slot.launch
    edited = list(dict.fromkeys(spec.launch.differences(wanted) + running.differences(wanted)))
    moved = [] if comparison is None else comparison.fields
    if comparison is not None:  # Then what counts is where the paths lead, and not their text.
        running = running.model_copy(update={"cwd": wanted.cwd, "env_files": wanted.env_files})
    if slot.cause:
        has_failed = wanted.one_shot and slot.phase is Phase.RETIRED and not slot.succeeded
        replaces = bool(running.differences(wanted) or has_failed)
    else:
        can_update = comparison is not None and comparison.can_update
        replaces = running.needs_new_process(wanted) or bool(edited and not can_update)
    named = {*edited, *["envFile"] * ("envFiles" in edited)}
    return edited + [key for key in moved if key not in named], replaces or bool(moved)


def _is_over(slot: Slot, spec: Spec) -> bool:
    """Return True if the run has exited or failed, and no lifecycle of it will follow."""
    if slot.cause in (Cause.FINISHED, Cause.CANNOT_START):
        return True
    return not slot.taken and planner.next_launch(slot, spec, slot.created_at) == plans.Leave()


def dismiss(seen: Observation, goal: Goal) -> tuple[Change, Spec | None] | None:
    """Return the change and spec for an alias not in the file, or None if not this fleet's."""
    spec = seen.spec
    if not isinstance(spec, Spec) or (old := _own_member(spec, goal)) is None:
        return None
    if spec.desired is Desired.REMOVED and not intents.is_taken(seen.slot):
        return None
    member = old.model_copy(update={"fleet": goal.owner.id})
    action, row = Action.KEEP, spec.model_copy(update={"member": member})
    if goal.prune:
        action, row = Action.REMOVE, row.model_copy(update={"desired": Desired.REMOVED})
    elif member.group in goal.targets and spec.desired is not Desired.REMOVED:
        resumes = member.resumes or spec.desired is Desired.RUNNING
        surplus = member.model_copy(update={"surplus": True, "resumes": resumes})
        kept, row = row, spec.model_copy(update={"desired": Desired.STOPPED, "member": surplus})
        action = Action.STOP if row != kept or intents.is_taken(seen.slot) else Action.KEEP
    change = Change(
        name=seen.alias,
        group=old.group,
        action=action,
        stopped=spec.desired is Desired.STOPPED and not old.resumes,
    )
    return change, None if row == spec else row


def _own_member(spec: Spec, goal: Goal) -> Member | None:
    """Return the alias's place if it is this fleet's. A group is adopted with all its replicas."""
    if spec.member is not None and goal.owner.owns(spec.member.fleet):
        return spec.member
    target = goal.targets.get(spec.member.group if spec.member else spec.alias)
    return target.member if goal.adopt and target is not None else None


def check_names(
    goal: Goal, seen: Mapping[str, Observation], sets: Mapping[str, ReplicaSet | Unreadable]
) -> None:
    """Refuse the names that another file or `spawn` made, listing them in one error."""
    conflicts, owns = [], goal.owner.owns
    for name, target in goal.targets.items():
        for alias in dict.fromkeys([name, *target.aliases]):
            other = sets.get(alias)
            spec = intents.present(seen[alias]) if alias in seen else None
            if isinstance(other, ReplicaSet) and not owns(other.member.fleet):
                conflicts.append(f"the replica set {alias} {_made_by(other.member)}")
            elif spec is not None and (spec.member is None or not owns(spec.member.fleet)):
                conflicts.append(f"{alias} {_made_by(spec.member)}")
    if conflicts and not goal.adopt:
        raise _names_taken(conflicts)


def check_holds(changes: list[Change], slots: Mapping[str, Slot | Unreadable | None]) -> None:
    """Refuse to end a held agent. This precedes any write, so that no change is half made."""
    for change in changes:
        slot = slots.get(change.name)
        ends_it = change.action in (Action.REPLACE, Action.STOP, Action.REMOVE)
        if ends_it and isinstance(slot, Slot) and slot.foreign_freeze is not None:
            what = f"{change.name} is held, and this would {change.action} it"
            raise CotalError(Code.REFUSED, what, f"run `cotal release {change.name}` first")


def _names_taken(conflicts: list[str]) -> CotalError:
    more = f"; and {len(conflicts) - _MAX_NAMED} more" if len(conflicts) > _MAX_NAMED else ""
    remedy = "choose other names, `cotal rm` those, or pass --adopt to make them this file's"
    return CotalError(Code.CONFLICT, "; ".join(conflicts[:_MAX_NAMED]) + more, remedy)


def _made_by(member: Member | None) -> str:
    return "was made by `cotal spawn`" if member is None else f"belongs to the fleet {member.fleet}"
