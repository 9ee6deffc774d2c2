"""Converts supervisord's `priority` to `after`.

supervisord starts programs in order without waiting for any, while `after` waits until the other
agent is ready. So nothing comes after a program that could stay down: one that is not started, or
is not restarted.
"""

import itertools
from dataclasses import dataclass, replace

from cotal.models.launch import Restart
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult, Location


@dataclass(frozen=True)
class Program:
    agent: ImportedAgent
    """This is the first of its agents."""
    priority: tuple[int, int]
    """This is the priority of its group, and then its own within the group."""
    location: Location


def put_in_order(programs: list[Program], result: ImportResult) -> None:
    """Make each program's agents come after the programs of the nearest lower priority."""
    after: dict[str, list[str]] = {}
    earlier: list[str] = []
    ranked = sorted(programs, key=lambda program: program.priority)
    for priority, group in itertools.groupby(ranked, lambda program: program.priority):
        equals = list(group)
        after |= {program.agent.program: earlier for program in equals}
        if priority != ranked[-1].priority:
            earlier = [p.agent.program for p in equals if _may_be_awaited(p, result)] or earlier
    result.agents = [replace(agent, after=after[agent.program]) for agent in result.agents]


def _may_be_awaited(program: Program, result: ImportResult) -> bool:
    agent = program.agent
    setting = f"{agent.name}.priority"
    if agent.replicas == 0:
        return False
    if agent.restart is Restart.NEVER:
        why = "it may start after the later programs, since its failure must not hold them back"
        result.note(program.location, setting, why)
        return False
    if agent.ready is not None:
        why = "later programs wait out its `startsecs`, and for longer if it keeps failing"
        result.note(program.location, setting, why)
    return True
