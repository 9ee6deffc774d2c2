"""The public client: a typed method for each command. Every failure is a `CotalError`.

```python
async with cotal.Client() as client:
    listing = await client.ps()
```
"""

import asyncio
import base64
import os
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from cotal import commands
from cotal.activity import Activities
from cotal.administration import Administration
from cotal.caller import OutcomeUnknown, checked
from cotal.chronicle import Chronicle
from cotal.commands import DEFAULT_TIMEOUT_S, ROLLOUT_TIMEOUT_S
from cotal.errors import Code, CotalError
from cotal.exchange import SILENCE_S
from cotal.execs import Execs
from cotal.jobs import Jobs
from cotal.lanes import Lanes
from cotal.launching import LaunchOptions, launch_fields
from cotal.listings import Listings
from cotal.logs import Logs
from cotal.mail import Mail
from cotal.models import messages, terminals
from cotal.models.agents import Agent
from cotal.models.fleet import Applied, Fleet, Progress
from cotal.models.status import Reconciliation
from cotal.notifications import Notifications
from cotal.prompts import Prompts, quoting
from cotal.streams import Streams
from cotal.taps import Taps
from cotal.tasks import Tasks

__all__ = ["SILENCE_S", "Client", "LaunchOptions"]

_REPEAT_AFTER_S = 0.2


class Client(
    Activities,
    Administration,
    Chronicle,
    Execs,
    Jobs,
    Taps,
    Tasks,
    Lanes,
    Listings,
    Logs,
    Mail,
    Notifications,
    Prompts,
    Streams,
):
    """Controls a fleet. It connects on first use, and every failure is a `CotalError`."""

    async def spawn(
        self,
        name: str,
        command: Sequence[str] = (),
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        **options: Unpack[LaunchOptions],
    ) -> messages.Spawned:
        """Start an agent. A `command` that is one string runs under `sh -c`."""
        fields = launch_fields(command, self.search_path, options)
        return await self._send(commands.SPAWN, timeout_s, name=name, launch=fields)

    async def stop(
        self,
        *names: str,
        all: bool = False,
        lifecycle: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> list[Agent]:
        """With `lifecycle`, refuse unless the one name still stands for that lifecycle."""
        selection = {"names": names, "all": all, "lifecycle": lifecycle}
        return (await self._send(commands.STOP, timeout_s, **selection)).agents

    async def start(
        self, *names: str, all: bool = False, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> list[Agent]:
        return (await self._send(commands.START, timeout_s, names=names, all=all)).agents

    async def restart(
        self,
        *names: str,
        all: bool = False,
        at_once: bool = False,
        new_session: bool = False,
        lifecycle: str | None = None,
        timeout_s: float | None = None,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> list[Agent]:
        """Restart agents. A replica set rolls, unless `at_once`, by default for up to an hour.

        With `new_session`, a coding tool begins a new session in spite of `keepSession`.
        With `lifecycle`, refuse unless the one name still stands for that lifecycle.
        """
        options = {"all": all, "at_once": at_once or None, "lifecycle": lifecycle}
        request = checked(commands.RESTART, names=names, new_session=new_session or None, **options)
        if timeout_s is None:
            rolls = not (all or at_once) and set(await self.resolve(*names)) != set(names)
            timeout_s = ROLLOUT_TIMEOUT_S if rolls else DEFAULT_TIMEOUT_S
        restarted = await self.call(
            commands.RESTART, request, timeout_s=timeout_s, on_progress=on_progress
        )
        return restarted.agents

    async def rm(
        self, *names: str, lifecycle: str | None = None, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> list[Agent]:
        return (await self._send(commands.RM, timeout_s, names=names, lifecycle=lifecycle)).agents

    async def signal(
        self,
        name: str,
        signal: str | int,
        *,
        lifecycle: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Agent:
        """Send a signal to one agent's main process. `resolve` gives the agents of a set."""
        fields = {"name": name, "signal": str(signal), "lifecycle": lifecycle}
        return await self._send(commands.SIGNAL, timeout_s, **fields)

    async def hold(
        self, name: str, reason: str | None = None, *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> Agent:
        return await self._send(commands.HOLD, timeout_s, name=name, reason=reason)

    async def release(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> Agent:
        return await self._send(commands.RELEASE, timeout_s, name=name)

    async def reconcile(
        self,
        name: str | None = None,
        *,
        skip_cleanup: bool = False,
        discard_unreadable: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Reconciliation:
        overrides = {"skip_cleanup": skip_cleanup, "discard_unreadable": discard_unreadable}
        reply = await self._send(commands.RECONCILE, timeout_s, name=name, **overrides)
        return reply.static_reconciliation

    async def apply(
        self,
        fleet: Fleet | str | os.PathLike[str],
        *,
        dry_run: bool = False,
        prune: bool = False,
        adopt: bool = False,
        timeout_s: float = ROLLOUT_TIMEOUT_S,
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> Applied:
        """Make the running agents match `fleet`, which is a `Fleet` or a fleet file's path."""
        if not isinstance(fleet, Fleet):
            from cotal.manifest.load import load  # Only this pays for importing the YAML parser.

            fleet = load(Path(fleet), self.search_path)

        async def send(fleet: Fleet) -> Applied:
            options = {"dry_run": dry_run, "prune": prune, "adopt": adopt}
            request = checked(commands.APPLY, fleet=fleet, **options)
            return await self.call(
                commands.APPLY, request, timeout_s=timeout_s, on_progress=on_progress
            )

        try:
            return await send(fleet)
        except CotalError as error:
            if error.code != Code.INVALID_INPUT or not fleet.has_links:
                raise
        return await send(fleet.with_real_paths())  # The manager may be of the first release.

    async def scale(
        self, name: str, replicas: int, *, timeout_s: float = ROLLOUT_TIMEOUT_S
    ) -> Applied:
        return await self._send(commands.SCALE, timeout_s, name=name, replicas=replicas)

    async def screen(
        self,
        name: str,
        *,
        styled: bool = False,
        scrollback: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> terminals.Screen:
        return await self._send(
            commands.SCREEN, timeout_s, name=name, styled=styled, scrollback=scrollback or None
        )

    async def watch(
        self,
        name: str,
        size: terminals.Size,
        position: str | None = None,
        scrollback: str | None = None,
    ) -> terminals.Frame:
        """Return the next frame to draw on a viewer's terminal of the given size.

        Pass the last frame's `position` and `scrollback`, which `WatchInput` describes.
        """
        return await self._send(
            commands.WATCH,
            DEFAULT_TIMEOUT_S,
            name=name,
            size=size,
            position=position,
            scrollback=scrollback,
        )

    async def resize(self, name: str, size: terminals.Size) -> None:
        await self._send(commands.RESIZE, DEFAULT_TIMEOUT_S, name=name, size=size)

    async def input(
        self,
        name: str,
        text: str | bytes,
        *,
        enter: bool = True,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> terminals.Typed:
        """Write `text` to an agent's input exactly once, even if the manager restarts.

        If a question is open, the keys go to it, and `on_warning` is told so first.
        """
        data = text.encode(errors="surrogateescape") if isinstance(text, str) else text
        keys = {"base64": base64.b64encode(data).decode(), "enter": enter, "paste": True}
        request = checked(commands.INPUT, name=name, id=secrets.token_hex(16), **keys)
        deadline = time.monotonic() + timeout_s
        # The keeper knows a repeat by its id. A new keeper would not, so it is tied to one process.
        try:
            found = await self._send(commands.INPUT, timeout_s, name=name, id=secrets.token_hex(16))
        except CotalError as error:
            why = error.why if isinstance(error, OutcomeUnknown) else error.message
            what = f"{why}; nothing was typed"
            raise CotalError(error.code, what, error.remedy, error.reason) from None
        if found.question is not None:
            risk = "these keys go to it, and an Enter may approve it whatever the text says"
            self.on_warning(f"{name} is blocked on {quoting(found.question)}; {risk}")
        request = request.model_copy(update={"process": found.process})
        doubtful = False
        while True:
            try:
                left_s = max(deadline - time.monotonic(), _REPEAT_AFTER_S)
                typed = await self.call(commands.INPUT, request, timeout_s=left_s)
                return typed.model_copy(update={"question": found.question})
            except CotalError as error:
                doubtful |= error.code == Code.UNREACHABLE
                passing = error.code in (Code.UNREACHABLE, Code.STOPPING)
                # Only `failed` has the keeper's own count of what it wrote.
                if not passing and (error.code == Code.FAILED or not doubtful):
                    raise
                if not passing or time.monotonic() + _REPEAT_AFTER_S > deadline:
                    unknown = f"{name} may have got all, part or none of the text: {error.message}"
                    raise CotalError(Code.UNREACHABLE, unknown, error.remedy) from None
            await asyncio.sleep(_REPEAT_AFTER_S)
