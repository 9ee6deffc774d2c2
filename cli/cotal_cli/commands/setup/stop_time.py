"""Whether systemd leaves a fleet's agents the time that they need to stop."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from cotal.text import format_duration
from cotal_cli.commands.setup import ask_systemd, units
from cotal_cli.commands.setup.units import Units
from cotal_cli.invocation import Invocation, warn

KEEPER_UNIT_S = 600
"""The stop time-out that the keeper's unit is written with."""
USER_MANAGER_S = 120
"""The stop time-out that systemd ships `user@.service` with."""


class Stop(NamedTuple):
    grace_ms: int
    after: Sequence[str] = ()


def needed_s(agents: Mapping[str, Stop]) -> float:
    """Add up the longest grace at each depth of `after`: the keeper ends one depth at a time."""
    depths: dict[str, int] = {}
    longest_ms = defaultdict[int, int](int)
    after = {name: agents.keys() & stop.after for name, stop in agents.items()}
    for name in TopologicalSorter(after).static_order():
        depth = depths[name] = max((depths[other] + 1 for other in after[name]), default=0)
        longest_ms[depth] = max(longest_ms[depth], agents[name].grace_ms)
    return sum(longest_ms.values()) / 1000


def warnings(installed: Units, agents: Mapping[str, Stop]) -> list[str]:
    """Return a warning for each unit that would not wait until these agents have stopped."""
    if not (need_s := needed_s(agents)):
        return []
    keeper = installed.name("keeper")
    keepers_s = ask_systemd.stop_timeout_s(keeper, user=installed.user) or KEEPER_UNIT_S
    limits = [(keeper, keepers_s, installed.systemctl("edit", "keeper"))]
    if installed.user:
        # At a shutdown this unit kills all of the user's units, whatever their own time-outs are.
        manager = f"user@{os.geteuid()}.service"
        managers_s = ask_systemd.stop_timeout_s(manager, user=False) or USER_MANAGER_S
        limits.append((manager, managers_s, f"sudo systemctl edit {manager}"))
    return [
        f"the agents' graces add up to {format_duration(need_s)}, but {unit} allows only "
        f"{format_duration(limit_s)}; raise its TimeoutStopSec with `{edit}`"
        for unit, limit_s, edit in limits
        if need_s > limit_s
    ]


def warn_if_too_long(cli: Invocation, agents: Mapping[str, Stop]) -> None:
    installed = None if cli.remote else units.find(cli.home)
    for warning in warnings(installed, agents) if installed else ():
        warn(warning)
