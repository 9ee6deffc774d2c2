"""The client's methods for mail. They serve operators and agents alike."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from cotal import commands, waiting
from cotal.caller import Caller, OutcomeUnknown, checked
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, Command, Out
from cotal.errors import Code, CotalError, Reason, is_passing
from cotal.models.mail import MAX_FETCHED, MAX_WAIT_MS, Inbox, Message, MessageState, Sent
from cotal.text import printable

_AGAIN_S = 0.25


class Mail(Caller):
    async def send(
        self,
        name: str,
        text: str,
        *,
        key: str | None = None,
        wait: bool = False,
        timeout_s: float | None = None,
    ) -> Sent:
        """Store a message for an agent, for each replica of a set, or for `operator`.

        A repeat with the same `key` stores nothing more. With `wait`, return once each message is
        delivered or read, by default within a day, and raise if one has failed.
        """
        key = os.urandom(8).hex() if key is None else key
        asked, store_s = {"name": name, "text": text, "key": key}, timeout_s or DEFAULT_TIMEOUT_S
        deadline = time.monotonic() + (timeout_s or MAX_TIMEOUT_S)
        try:
            sent = await self._through_outages(commands.SEND, store_s, **asked)
        except CotalError as error:
            was_sent = isinstance(error, OutcomeUnknown) or error.code == Code.TIMEOUT
            if not (is_passing(error) and (was_sent or error.reason)):
                raise
            remedy = f"{error.remedy}; to repeat it safely, send it with --key {key}"
            raise CotalError(error.code, error.message, remedy, error.reason) from None
        if not wait:
            return sent
        arrived = [await self.arrival(m.id, deadline - time.monotonic()) for m in sent.messages]
        return sent.model_copy(update={"messages": arrived})

    async def message(self, id: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> Message:
        """Look a message up. An agent sees only those that it has sent or was sent."""
        return await self._through_outages(commands.MESSAGE, timeout_s, id=id)

    async def arrival(self, id: str, timeout_s: float = MAX_TIMEOUT_S) -> Message:
        """Return the message once it is delivered or read. Raise if it fails, or time is up."""
        deadline = time.monotonic() + timeout_s
        while True:
            found = await self._long_poll(commands.MESSAGE, deadline, id=id)
            why = f": {printable(found.detail)}" if found.detail else ""
            if found.state is MessageState.FAILED:
                what = f"{id} will not reach {found.to}{why}"
                raise CotalError(Code.FAILED, what, "send it again if it still matters")
            if found.state is not MessageState.STORED:
                return found
            if time.monotonic() >= deadline:
                what = f"{id} is stored, and has not reached {found.to} yet{why}"
                raise CotalError(Code.TIMEOUT, what, f"it still waits: see `cotal message {id}`")

    async def inbox(
        self, *, wait_s: float = 0, limit: int = MAX_FETCHED, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> list[Message]:
        """Return the caller's mail, marked as read. The list is empty if `wait_s` brings none."""
        async with self.reading(wait_s=wait_s, limit=limit, timeout_s=timeout_s) as inbox:
            return inbox.messages

    @contextlib.asynccontextmanager
    async def reading(
        self, *, wait_s: float = 0, limit: int = MAX_FETCHED, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> AsyncIterator[Inbox]:
        """Give the caller's mail to the block, and mark it as read only if that ends normally."""
        reader, deadline = os.urandom(8).hex(), time.monotonic() + wait_s
        inbox = await self.take_mail(reader, limit=limit, timeout_s=timeout_s)
        while not inbox.messages and time.monotonic() < deadline:
            if (await self._long_poll(commands.PEEK_MAIL, deadline, limit=0)).waiting:
                patience_s = max(timeout_s, deadline - time.monotonic())
                inbox = await self.take_mail(reader, limit=limit, timeout_s=patience_s)
        try:
            yield inbox
        except Exception:
            if inbox.messages:
                with contextlib.suppress(CotalError):  # The messages come back by themselves too.
                    await self.mark_read(reader, [], timeout_s=_AGAIN_S)
            raise
        if inbox.messages:
            await self.mark_read(reader, [m.id for m in inbox.messages], timeout_s=timeout_s)

    async def peek_mail(
        self,
        name: str | None = None,
        *,
        wait_s: float = 0,
        limit: int = MAX_FETCHED,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Inbox:
        """Return waiting mail, and leave it unread. An operator may name any agent's inbox."""
        deadline, asked = time.monotonic() + wait_s, {"name": name, "limit": limit}
        inbox = await self._through_outages(commands.PEEK_MAIL, timeout_s, **asked)
        while not inbox.waiting and time.monotonic() < deadline:
            inbox = await self._long_poll(commands.PEEK_MAIL, deadline, **asked)
        return inbox

    async def take_mail(
        self, reader: str, *, limit: int = MAX_FETCHED, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> Inbox:
        """Set mail aside for a reader. It comes back unless `mark_read` follows. See `reading`."""
        return await self._through_outages(
            commands.TAKE_MAIL, timeout_s, reader=reader, limit=limit
        )

    async def mark_read(
        self, reader: str, ids: Sequence[str], *, timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> None:
        await self._through_outages(commands.MARK_READ, timeout_s, True, reader=reader, ids=ids)

    async def _long_poll(
        self, command: Command[Any, Out], deadline: float, /, **fields: Any
    ) -> Out:
        left_s = max(0, deadline - time.monotonic())
        wait_ms = min(int(left_s * 1000) + 1, MAX_WAIT_MS)
        return await self._through_outages(command, left_s + 2, True, wait_ms=wait_ms, **fields)

    async def _through_outages(
        self,
        command: Command[Any, Out],
        timeout_s: float,
        is_under_way: bool = False,
        /,
        **fields: Any,
    ) -> Out:
        """Send a command that is safe to repeat, until it is answered or the time is up.

        An operator is told at once if there is no manager to begin with.
        """
        request, deadline = checked(command, **fields), time.monotonic() + timeout_s
        insists, unknown = self.is_agent or is_under_way, None
        while True:
            left_s = min(max(deadline - time.monotonic(), _AGAIN_S), MAX_TIMEOUT_S)
            try:
                return await self.call(command, request, timeout_s=left_s)
            except CotalError as error:
                if isinstance(error, OutcomeUnknown) or error.reason == Reason.STORE_UNAVAILABLE:
                    unknown = error  # In a cluster, the first message waits for a stream's leader.
                insists |= unknown is not None or error.code == Code.STOPPING
                if not (insists and is_passing(error)):
                    raise
                if time.monotonic() + _AGAIN_S > deadline:
                    raise unknown or error from None
            await waiting.sleep(_AGAIN_S)
