"""Sending a reply, in parts if one message cannot carry it.

The parts are slices of one encoded answer, so a listing shows one moment and no command needs
paging of its own. A part is sent only once the caller has asked for it, because the broker cuts
off a client that has too much waiting for it.

The caller asks on the subject that its request came in on. An issued credential may publish
nowhere else.
"""

import secrets

import anyio
from nats.aio.msg import Msg

from cotal import subjects
from cotal.errors import Code, CotalError
from cotal_manager.bus import Link


class Replies:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._awaited: dict[str, anyio.Event] = {}
        """For each sent part's token, an event that is set when the caller asks for the next."""

    async def send(self, request: Msg, data: bytes, headers: dict[str, str] | None = None) -> None:
        """Send the reply. Raise `Unreachable`, or another error if the caller takes only part."""
        if not request.reply:
            return
        room = await self._link.room()
        if len(data) <= room:
            await self._publish(request, data, headers)
        elif subjects.PARTS_HEADER in (request.headers or {}):
            await self._send_in_parts(request, data, headers or {}, room)
        else:
            raise CotalError(
                Code.FAILED,
                f"the command ran, but its reply of {len(data)} bytes is more than one message",
                f"upgrade the client, send the header {subjects.PARTS_HEADER}, or ask for less",
            )

    def take_request_for_part(self, message: Msg) -> bool:
        """Return True if the message is no command but asks for a next part, and release that."""
        token = (message.headers or {}).get(subjects.NEXT_HEADER)
        if token in self._awaited:
            self._awaited[token].set()
        return token is not None

    async def _send_in_parts(
        self, request: Msg, data: bytes, headers: dict[str, str], room: int
    ) -> None:
        starts = range(0, len(data), room)
        for number, start in enumerate(starts, 1):
            part = data[start : start + room]
            numbered = headers | {subjects.PART_HEADER: f"{number}/{len(starts)}"}
            if number == len(starts):
                await self._publish(request, part, numbered)
            elif not await self._send_and_wait(request, part, numbered):
                raise CotalError(
                    Code.TIMEOUT,
                    f"the command ran, but part {number + 1} of {len(starts)} of its reply "
                    "was not asked for in time",
                    "ask for less, or raise the manager's `broker_timeout`",
                )

    async def _send_and_wait(self, request: Msg, part: bytes, headers: dict[str, str]) -> bool:
        """Send one part. Return True if the caller asks for the next in time."""
        token = secrets.token_hex(16)
        asked = self._awaited[token] = anyio.Event()
        try:
            headers = headers | {subjects.NEXT_HEADER: token}
            await self._publish(request, part, headers, request.subject)
            with anyio.move_on_after(self._link.timeout_s):
                await asked.wait()
        finally:
            del self._awaited[token]
        return asked.is_set()

    async def _publish(
        self, request: Msg, data: bytes, headers: dict[str, str] | None, answer_on: str = ""
    ) -> None:
        # On the present connection: the one that brought the request may have been replaced.
        with (await self._link.connection()).within(self._link.timeout_s) as nats:
            await nats.publish(request.reply, data, answer_on, headers)
