"""Stands in for the comparison of an agent whose own host cannot be asked. No I/O."""

from collections.abc import Mapping

from cotal.models.fleet import Fleet
from cotal.models.launch import Launch
from cotal.models.peers import Comparison
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Spec


def for_silent_hosts(
    fleet: Fleet,
    resolved: Fleet,
    seen: Mapping[str, Observation],
    compared: Mapping[str, Comparison],
) -> dict[str, Comparison]:
    """`resolved` is the fleet with its real paths. An alias with no good guess is left out."""
    moved = {
        _paths(group.launch, key)
        for group in fleet.groups
        for alias in compared.keys() & group.aliases
        for key in compared[alias].fields
    }
    guesses = {}
    for group, real in zip(fleet.groups, resolved.groups, strict=True):
        fields = [key for key in ("cwd", "envFile") if _paths(group.launch, key) in moved]
        for alias in (seen.keys() & group.aliases) - compared.keys():
            spec = seen[alias].spec
            if fields and group.launch.one_shot:
                # Its paths have changed for others, which must not start without their migration.
                guesses[alias] = Comparison(fields=fields, can_update=False)
            elif group.real and isinstance(spec, Spec) and not spec.launch.differences(real.launch):
                # It was applied by the real paths, and the links lead just there.
                guesses[alias] = Comparison(fields=[], can_update=True)
    return guesses


def _paths(launch: Launch, key: str) -> tuple[str, ...]:
    return (key, launch.cwd) if key == "cwd" else (key, *launch.env_files)
