"""Send one command to one manager and wait for its answer. Operators and managers both do."""

import contextlib
import json
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cotal import nats_errors, revisions, subjects
from cotal.commands import Command, In, Out
from cotal.errors import UNKNOWN_DIGEST as UNKNOWN_DIGEST  # Released under this name too.
from cotal.errors import Code, CotalError, Reason
from cotal.records import dataclass

if TYPE_CHECKING:
    from nats.aio.client import Client as Nats
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription

    from cotal.models.fleet import Progress

SILENCE_S = 5.0
"""A working manager sends a pulse every second, so the caller gives up after this silence."""

HEADER_ROOM = 1024
"""A sender leaves this many bytes of the broker's `max_payload` for a message's headers."""

_NO_COMMAND = b"next"
"""A request for the next part has this body. It is not JSON, so it cannot run as a command."""


@dataclass(frozen=True)
class Exchange:
    nats: "Nats"
    space: str
    instance: str
    timeout_s: float
    silence_s: float = SILENCE_S
    on_progress: Callable[["Progress"], None] = lambda progress: None
    requester: str | None = None
    own_commands: str | None = None
    """An agent's command subjects start with this. The manager that has its seat answers."""
    restarts: str | None = None
    on_warning: Callable[[str], None] = lambda warning: None

    async def call(self, command: Command[In, Out], request: In, pin: str | None = None) -> Out:
        """Send a command. nats-py's errors propagate. After `NoRespondersError`, nothing ran."""
        try:
            pin = pin or revisions.output_digest(command.name)
            reply = await self._send(command.name, request.encode(), {subjects.PIN_HEADER: pin})
        except CotalError as error:
            if error.reason != Reason.UNKNOWN_DIGEST:
                raise
            # The manager is of an earlier release. Fields are only added, so its shapes fit ours.
            body = request.model_dump_json(exclude_defaults=True).encode()
            reply = await self._send(command.name, body, {})
        return command.output.model_validate_json(reply, extra="ignore")

    async def _send(self, name: str, body: bytes, headers: dict[str, str]) -> bytes:
        self._check_size(name, body)
        headers |= {
            subjects.TIMEOUT_HEADER: str(self.timeout_s),
            subjects.PULSE_HEADER: "1",
            subjects.PARTS_HEADER: "1",
        }
        if self.requester is not None:
            headers[subjects.REQUESTER_HEADER] = self.requester
        if self.restarts is not None and self.restarts.isdecimal():
            headers[subjects.RESTARTS_HEADER] = self.restarts
        subject = subjects.command(self.space, self.instance, name)
        if self.own_commands is not None:
            subject = self.own_commands + name
        inbox = await self.nats.subscribe(self.nats.new_inbox())
        try:
            await self.nats.publish(subject, body, reply=inbox.subject, headers=headers)
            reply, data = await self._answer(inbox)
        finally:
            with contextlib.suppress(nats_errors.Error):
                await inbox.unsubscribe()
        if reply.headers and reply.headers.get("Status") == "503":
            raise nats_errors.NoRespondersError
        if reply.headers and "Nats-Service-Error" in reply.headers:
            raise _explained(CotalError.from_document(json.loads(data)))
        if reply.headers and subjects.WARNING_HEADER in reply.headers:
            self.on_warning(json.loads(reply.headers[subjects.WARNING_HEADER]))
        return data

    def _check_size(self, name: str, body: bytes) -> None:
        """Check the size with room for headers. nats-py does not, and the server would hang up."""
        if len(body) > self.nats.max_payload - HEADER_ROOM:
            raise CotalError(
                Code.TOO_LARGE,
                f"the `{name}` request of {len(body)} bytes is more than the broker carries",
                f"send less, or raise the broker's max_payload of {self.nats.max_payload} bytes",
            )

    async def _answer(self, inbox: "Subscription") -> tuple["Msg", bytes]:
        """Return the reply's last message, and the body joined from all its parts."""
        # The manager answers at the time-out with what is in the way; give that time to arrive.
        deadline = time.monotonic() + self.timeout_s + subjects.PULSE_S
        parts: list[bytes] = []
        while True:
            message = await self._next_message(inbox, deadline)
            headers = message.headers or {}
            if subjects.PART_HEADER not in headers:
                return message, message.data  # If parts came first, this is an error.
            parts.append(message.data)
            if subjects.NEXT_HEADER not in headers:
                return message, b"".join(parts)
            token = {subjects.NEXT_HEADER: headers[subjects.NEXT_HEADER]}
            await self.nats.publish(message.reply, _NO_COMMAND, headers=token)

    async def _next_message(self, inbox: "Subscription", deadline: float) -> "Msg":
        """Return the next message that is not a pulse, passing on any progress that pulses hold."""
        while (left_s := deadline - time.monotonic()) > 0:
            message = await inbox.next_msg(timeout=min(left_s, self.silence_s))
            if subjects.PULSE_HEADER not in (message.headers or {}):
                return message
            if message.data:
                from cotal.models.fleet import Progress

                self.on_progress(Progress.model_validate_json(message.data, extra="ignore"))
        raise TimeoutError


def _explained(error: CotalError) -> CotalError:
    """This release has accepted the request, so a field that the manager lacks is a new one."""
    fields = re.findall(r"(\w+): Extra inputs are not permitted", error.message)
    if error.code != Code.INVALID_INPUT or not fields:
        return error
    unknown = ", ".join(f"`{field}`" for field in dict.fromkeys(fields))
    what = f"the manager is of an earlier release, which does not know {unknown}"
    return CotalError(error.code, what, "run `cotal upgrade` on its host", error.reason)
