"""The client's methods for jobs and queues."""

import asyncio
import base64
import time
from collections.abc import Callable, Sequence
from typing import Unpack

from cotal import commands
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, is_passing
from cotal.launching import LaunchOptions, launch_fields
from cotal.models import jobs as j
from cotal.text import format_duration

_AGAIN_S = 0.25


class Jobs(Caller):
    async def run(
        self,
        command: Sequence[str],
        *,
        queue: str | None = None,
        key: str | None = None,
        head: str | None = None,
        shards: int = 1,
        deadline_ms: int | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        **options: Unpack[LaunchOptions],
    ) -> j.Run:
        """Submit a job, and return as soon as it is accepted. Use `gate` to wait for it."""
        launch = {"restart": "never"} | launch_fields(command, self.search_path, options)
        line = {"queue": queue, "key": key, "head": head}
        return await self._send(
            commands.RUN, timeout_s, launch=launch, shards=shards, deadline_ms=deadline_ms, **line
        )

    async def follow(
        self,
        run: str,
        output: Sequence[j.Place] = (),
        *,
        wait: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> j.Followed:
        """Return a run's state, and its shards' output from the places given in `output`."""
        return await self._send(commands.FOLLOW, timeout_s, run=run, output=output, wait=wait)

    async def gate(
        self,
        run: str,
        *,
        timeout_s: float = MAX_TIMEOUT_S,
        on_output: Callable[[int, bytes], None] | None = None,
        on_problem: Callable[[str], None] = lambda problem: None,
    ) -> j.Run:
        """Wait for a run to finish, also through outages, and return it whatever its outcome.

        `on_output` is called with a shard's index and its bytes, from the start of its output.
        """
        until = time.monotonic() + timeout_s
        found = (await self.follow(run, timeout_s=min(timeout_s, DEFAULT_TIMEOUT_S))).run
        places = {s.index: j.Place(index=s.index) for s in found.shards if on_output}
        while places or found.state is not j.Stage.FINISHED:
            if (left_s := until - time.monotonic()) <= 0:
                what = f"{run} has not finished in {format_duration(timeout_s)}"
                raise CotalError(Code.TIMEOUT, what, "it carries on; see `cotal runs`")
            try:
                patience_s = min(left_s, DEFAULT_TIMEOUT_S)
                news = await self.follow(run, [*places.values()], wait=True, timeout_s=patience_s)
            except CotalError as error:
                if not is_passing(error):
                    raise
                if time.monotonic() < until:
                    on_problem(error.message)
                    await asyncio.sleep(_AGAIN_S)
                continue
            for piece in news.output:
                if on_output is not None and piece.base64:
                    on_output(piece.index, base64.b64decode(piece.base64))
                if piece.problem is not None:
                    on_problem(piece.problem)
                places[piece.index] = j.Place(index=piece.index, cursor=piece.cursor or "0:0")
                if piece.cursor is None:
                    del places[piece.index]
            found = news.run
        return found

    async def cancel(self, run: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> j.Run:
        return await self._send(commands.CANCEL, timeout_s, run=run)

    async def runs(
        self,
        queue: str | None = None,
        *,
        limit: int = j.DEFAULT_LISTED,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> j.Runs:
        return await self._send(commands.RUNS, timeout_s, queue=queue, limit=limit)

    async def set_queue(
        self,
        name: str,
        limit: int,
        *,
        max_waiting: int = j.DEFAULT_MAX_WAITING,
        per_shard: bool = False,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> j.Queue:
        bounds = {"limit": limit, "max_waiting": max_waiting, "per_shard": per_shard}
        return await self._send(commands.SET_QUEUE, timeout_s, name=name, **bounds)

    async def list_queues(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[j.Queue]:
        return (await self._send(commands.LIST_QUEUES, timeout_s)).queues

    async def show_queue(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> j.QueueDetail:
        return await self._send(commands.SHOW_QUEUE, timeout_s, name=name)

    async def remove_queue(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        await self._send(commands.REMOVE_QUEUE, timeout_s, name=name)
