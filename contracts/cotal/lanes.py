"""The client's methods for lanes."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from typing import Unpack

from cotal import commands
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, is_passing
from cotal.launching import LaunchOptions, launch_fields
from cotal.models import lanes as n
from cotal.models.launch import RestartLimit
from cotal.text import format_duration

SETTLED = (n.State.CHECKED, n.State.LANDED, n.State.STUCK)

_AGAIN_S = 0.25
_RESUMING = {"restart": "on-failure", "restart_limit": RestartLimit(count=3, window_ms=600_000)}


class Lanes(Caller):
    async def add_lane(
        self,
        name: str,
        repo: str,
        command: Sequence[str] = (),
        *,
        base: str | None = None,
        brief: str | None = None,
        requires: Sequence[n.Requirement] = (),
        checks: Sequence[str] = (),
        check_timeout_ms: int = n.DEFAULT_CHECK_TIMEOUT_MS,
        queue: str | None = None,
        after: Sequence[str] = (),
        window: str | None = None,
        keep_input: bool = False,
        retries: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        **options: Unpack[LaunchOptions],
    ) -> n.Lane:
        """Add a lane. A connector's session is resumed after a crash; a command runs once."""
        policy = _RESUMING if options.get("connector") else {"restart": "never"}
        return await self._send(
            commands.ADD_LANE,
            timeout_s,
            name=name,
            repo=os.path.abspath(repo) if repo and os.path.exists(repo) else repo,
            base=base,
            launch=policy | launch_fields(command, self.search_path, options),
            brief=brief,
            requires=requires,
            checks=checks,
            check_timeout_ms=check_timeout_ms,
            queue=queue,
            after=after,
            window=window,
            keep_input=keep_input or None,
            retries=retries,
        )

    async def list_lanes(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[n.Lane]:
        return (await self._send(commands.LIST_LANES, timeout_s)).lanes

    async def await_lane(
        self,
        name: str,
        *,
        timeout_s: float = MAX_TIMEOUT_S,
        on_progress: Callable[[n.Lane], None] = lambda lane: None,
    ) -> n.Lane:
        """Wait until the lane has a verdict or is stuck, also through outages, and return it.

        Until then, `on_progress` gets the lane now and then, and at each new question or attempt.
        """
        until = time.monotonic() + timeout_s
        known = await self.list_lanes(timeout_s=min(timeout_s, DEFAULT_TIMEOUT_S))
        lane = next((one for one in known if one.name == name), None)
        while (left_s := until - time.monotonic()) > 0:
            if lane is not None and lane.state not in SETTLED:
                on_progress(lane)
            try:
                lane = await self._send(commands.AWAIT_LANE, left_s, name=name)
            except CotalError as error:
                if lane is None or not is_passing(error):
                    raise
                await asyncio.sleep(_AGAIN_S)
            else:
                if lane.state in SETTLED:
                    return lane
        how = f"is still {lane.state}" if lane else "has no verdict"
        why = f": {lane.blocker}" if lane and lane.blocker else ""
        what = f"{name} {how} after {format_duration(timeout_s)}{why}"
        raise CotalError(Code.TIMEOUT, what, "it carries on; see `cotal lane board`")

    async def diff_lane(
        self,
        name: str,
        paths: Sequence[str] = (),
        *,
        stat: bool = False,
        binary: bool = True,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> n.Diff:
        """Return what landing the lane would change in its base branch."""
        asked = {"name": name, "paths": paths, "stat": stat, "binary": binary}
        return await self._send(commands.DIFF_LANE, timeout_s, **asked)

    async def signal_lane(
        self, name: str | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> n.Lane:
        return await self._send(commands.SIGNAL_LANE, timeout_s, name=name)

    async def land_lane(
        self, name: str, *, commit: str | None = None, timeout_s: float = MAX_TIMEOUT_S
    ) -> n.Lane:
        """With `commit`, such as that of a diff that you have read, refuse to land any other."""
        return await self._send(commands.LAND_LANE, timeout_s, name=name, commit=commit)

    async def remove_lane(
        self, name: str, *, force: bool = False, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        await self._send(commands.REMOVE_LANE, timeout_s, name=name, force=force)

    async def set_window(
        self, name: str, *, open: bool, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> n.Window:
        return await self._send(commands.SET_WINDOW, timeout_s, name=name, open=open)

    async def doctor(
        self,
        host: str | None = None,
        requires: Sequence[n.Requirement] = (),
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> list[n.Examined]:
        asked = {"host": host, "requires": requires, "search_path": self.search_path}
        return (await self._send(commands.DOCTOR, timeout_s, **asked)).hosts
