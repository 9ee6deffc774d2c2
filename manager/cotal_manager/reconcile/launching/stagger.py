"""Staggered launches: one line for each fleet, first come, first served."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection

import anyio

from cotal_manager.lifecycle.rows import Member


class Stagger:
    """Only the head of a line has a time, so a changed or removed stagger takes effect at once."""

    def __init__(self, trigger: Callable[[str], None]) -> None:
        self._trigger = trigger
        self._lines: defaultdict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)
        self._fleet_of: dict[str, str] = {}
        self._last_launch: dict[str, float] = {}

    @property
    def queued(self) -> Collection[str]:
        return self._fleet_of.keys()

    def pause_left_s(self, member: Member) -> float:
        since_s = anyio.current_time() - self._last_launch.get(member.fleet, -math.inf)
        return max(0, member.stagger_ms / 1000 - since_s)

    def delay_s(self, alias: str, member: Member) -> float:
        """Join the line, and return the wait. A result of 0 means that the turn has been taken.

        Behind the head of the line the wait is infinite. An alias is triggered on becoming the
        head.
        """
        if self._fleet_of.get(alias) != member.fleet or not member.stagger_ms:
            self.leave(alias)
        if not member.stagger_ms:
            return 0
        self._fleet_of[alias] = member.fleet
        line = self._lines[member.fleet]
        line.setdefault(alias)
        if next(iter(line)) != alias:
            return math.inf
        if delay_s := self.pause_left_s(member):
            return delay_s
        self._last_launch[member.fleet] = anyio.current_time()
        self.leave(alias)
        return 0

    def leave(self, alias: str) -> None:
        if (fleet := self._fleet_of.pop(alias, None)) is not None:
            line = self._lines[fleet]
            was_head = next(iter(line)) == alias
            del line[alias]
            if was_head and line:
                self._trigger(next(iter(line)))
