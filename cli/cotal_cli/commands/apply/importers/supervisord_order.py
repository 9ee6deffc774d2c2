"""Converts supervisord's `priority`, which orders starts and stops but waits for nothing."""

import itertools
from dataclasses import replace

from cotal_cli.commands.apply.importers.result import ImportResult

Priority = tuple[int, int]
"""This is the priority of a program's group, and then its own within the group."""


def put_in_order(priorities: dict[str, Priority], result: ImportResult) -> None:
    """Make each program's agents come after the programs of the nearest lower priority."""
    # A program that is not started would break the chain from the earlier to the later ones.
    started = {agent.program for agent in result.agents if agent.replicas != 0}
    after: dict[str, list[str]] = {}
    earlier: list[str] = []
    for _, group in itertools.groupby(
        sorted(priorities, key=priorities.__getitem__), priorities.get
    ):
        equals = list(group)
        after |= dict.fromkeys(equals, earlier)
        earlier = [program for program in equals if program in started] or earlier
    result.agents = [replace(a, after=after[a.program], order_only=True) for a in result.agents]
