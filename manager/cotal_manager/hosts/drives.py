"""Asking another host's engine to act on aliases, with one request for those that come together.

A lone drive is sent at once. While others are under way, a new one waits a moment, and takes along
all that are asked for meanwhile and differ only in their alias. Each gets an outcome of its own. A
manager of an earlier release refuses the list before it acts, and is then asked for each alias.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from cotal.errors import Code, CotalError
from cotal.models.peers import DriveInput, Driven, OtherAlias

MAX_BATCH = 256

_PAUSE_PER_WAITER_S = 0.0005
_LONGEST_PAUSE_S = 0.02

_Kind = tuple[str, str, str | None, bool]
"""The instance, `until`, `rearm`, and whether the drives are grants."""


async def await_company(under_way: int) -> None:
    """Wait for more of the same work, the longer the more of it is under way. Alone, do not."""
    if under_way:
        await anyio.sleep(min(under_way * _PAUSE_PER_WAITER_S, _LONGEST_PAUSE_S))


@dataclass
class _Batch:
    others: list[OtherAlias] = field(default_factory=list)
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: Driven | CotalError | None = None
    """It stays None if the list was refused, or if the caller that sends it was cancelled."""


class DriveBatcher:
    def __init__(self, send: Callable[[str, DriveInput], Awaitable[Driven]]) -> None:
        self._send = send
        self._open: dict[_Kind, _Batch] = {}
        self._under_way = Counter[_Kind]()

    async def drive(self, instance: str, request: DriveInput) -> None:
        kind = instance, request.until, request.rearm, request.grant is not None
        self._under_way[kind] += 1
        try:
            batch = self._open.get(kind)
            if batch is not None and len(batch.others) < MAX_BATCH - 1:
                batch.others.append(OtherAlias(alias=request.alias, grant=request.grant))
                await batch.done.wait()
            else:
                batch = await self._gather_and_send(kind, request)
            outcome = batch.outcome or await self._send(instance, request)
        finally:
            self._under_way[kind] -= 1
        if isinstance(outcome, CotalError):
            raise outcome
        if stated := (outcome.errors or {}).get(request.alias):
            raise CotalError.from_document({"error": stated})

    async def _gather_and_send(self, kind: _Kind, first: DriveInput) -> _Batch:
        batch = self._open[kind] = _Batch()
        try:
            try:
                await await_company(self._under_way[kind] - 1)
            finally:
                if self._open.get(kind) is batch:
                    del self._open[kind]
            request = first.model_copy(update={"others": batch.others or None})
            batch.outcome = await self._send(kind[0], request)
        except CotalError as error:
            if not batch.others or error.code != Code.INVALID_INPUT:
                batch.outcome = error
        finally:
            batch.done.set()
        return batch
