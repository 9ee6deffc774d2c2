"""The public client: a typed method for each command. Every failure is a `CotalError`.

```python
async with cotal.Client() as client:
    listing = await client.ps()
```
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from cotal import commands
from cotal.activity import Activities
from cotal.administration import Administration
from cotal.caller import checked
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
from cotal.models import messages
from cotal.models.agents import Agent
from cotal.models.fleet import Applied, Fleet, Progress
from cotal.models.status import Reconciliation
from cotal.notifications import Notifications
from cotal.prompts import Prompts
from cotal.streams import Streams
from cotal.taps import Taps
from cotal.tasks import Tasks
from cotal.terminals import Terminals

__all__ = ["SILENCE_S", "Client", "LaunchOptions"]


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
    Terminals,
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
