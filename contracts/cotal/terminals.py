"""The client's methods that read agents' screens, and type into them."""

import base64
import os
import time

from cotal import commands, waiting
from cotal.caller import Caller, OutcomeUnknown, checked
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.errors import Code, CotalError
from cotal.models import terminals
from cotal.prompts import quoting

_REPEAT_AFTER_S = 0.2


class Terminals(Caller):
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
        request = checked(commands.INPUT, name=name, id=os.urandom(16).hex(), **keys)
        deadline = time.monotonic() + timeout_s
        # The keeper knows a repeat by its id. A new keeper would not, so it is tied to one process.
        try:
            found = await self._send(commands.INPUT, timeout_s, name=name, id=os.urandom(16).hex())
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
            await waiting.sleep(_REPEAT_AFTER_S)
