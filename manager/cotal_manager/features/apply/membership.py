"""The difference between a fleet file and the rows, and the row that closes it for each alias."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from graphlib import TopologicalSorter

from cotal.errors import Code, CotalError
from cotal.models.fleet import Action, Change, Fleet, aliases_of
from cotal.models.launch import Launch
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Member, ReplicaSet, Slot, Spec, Unreadable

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


def targets_of(fleet: Fleet) -> dict[str, Target]:
    """Return the targets by group, each after the groups that it waits for."""
    groups = {group.name: group for group in fleet.groups}
    targets: dict[str, Target] = {}
    for name in TopologicalSorter({g.name: g.after for g in fleet.groups}).static_order():
        group = groups[name]
        depth = max((targets[other].member.depth + 1 for other in group.after), default=0)
        member = Member(
            fleet=fleet.id, group=name, after=group.after, depth=depth, stagger_ms=group.stagger_ms
        )
        targets[name] = Target(group.launch, member, group.replicas)
    return targets


def converge(seen: Observation, target: Target, *, adopt: bool) -> tuple[Change, Spec | None]:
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
    if (old is None or old.fleet != member.fleet) and not adopt:
        raise _names_taken([f"{seen.alias} {_made_by(old)}"])
    stopped = present.desired is Desired.STOPPED
    if stopped and old is not None and old.resumes:
        return change(Action.CREATE), next_run
    relaunch = present.launch.differences(target.launch)
    fields = relaunch + member.differences(old)
    stays_a_schedule = present.launch.schedule is not None and target.launch.schedule is not None
    if relaunch and not stopped and not stays_a_schedule:
        return change(Action.REPLACE, fields), next_run
    launch = target.launch if relaunch else present.launch
    updated = present.model_copy(update={"member": member, "launch": launch})
    action = Action.UPDATE if fields else Action.UNCHANGED
    return change(action, fields, stopped), None if updated == present else updated


def dismiss(
    seen: Observation, fleet: str, groups: Mapping[str, Target], *, prune: bool
) -> tuple[Change, Spec | None] | None:
    """Return the change and spec for an alias not in the file, or None if not this fleet's."""
    spec = seen.spec
    if not isinstance(spec, Spec) or spec.member is None or spec.member.fleet != fleet:
        return None
    if spec.desired is Desired.REMOVED and not intents.is_taken(seen.slot):
        return None
    action, row = Action.KEEP, None
    if prune:
        action, row = Action.REMOVE, spec.model_copy(update={"desired": Desired.REMOVED})
    elif spec.member.group in groups and spec.desired is not Desired.REMOVED:
        resumes = spec.member.resumes or spec.desired is Desired.RUNNING
        surplus = spec.member.model_copy(update={"surplus": True, "resumes": resumes})
        row = spec.model_copy(update={"desired": Desired.STOPPED, "member": surplus})
        action = Action.STOP if row != spec or intents.is_taken(seen.slot) else Action.KEEP
    change = Change(
        name=seen.alias,
        group=spec.member.group,
        action=action,
        stopped=spec.desired is Desired.STOPPED and not spec.member.resumes,
    )
    return change, None if row == spec else row


def check_names(
    fleet: str,
    targets: Mapping[str, Target],
    seen: Mapping[str, Observation],
    sets: Mapping[str, ReplicaSet | Unreadable],
    *,
    adopt: bool,
) -> None:
    """Refuse the names that another file or `spawn` made, listing them in one error."""
    conflicts = []
    for name, target in targets.items():
        for alias in dict.fromkeys([name, *target.aliases]):
            other = sets.get(alias)
            spec = intents.present(seen[alias]) if alias in seen else None
            if isinstance(other, ReplicaSet) and other.member.fleet != fleet:
                conflicts.append(f"the replica set {alias} {_made_by(other.member)}")
            elif spec is not None and (spec.member is None or spec.member.fleet != fleet):
                conflicts.append(f"{alias} {_made_by(spec.member)}")
    if conflicts and not adopt:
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
