"""A client that sits out a short outage, since a model takes any error for the last word."""

import asyncio
import time
from typing import Any

from cotal import commands
from cotal.caller import NotSent
from cotal.client import Client
from cotal.commands import DEFAULT_TIMEOUT_S, Command, In, Out
from cotal.errors import Code, CotalError

_AGAIN_S = 0.25
_SAFE_CHANGES: tuple[Command[Any, Any], ...] = (commands.PROGRESS, commands.CANCEL)
"""Repeating these does no harm. The methods for tasks, mail and prompts do their own repeating."""


class PatientClient(Client):
    """Repeats a command that reached no manager, and one that may be carried out twice."""

    patience_s = DEFAULT_TIMEOUT_S

    async def call(
        self,
        command: Command[In, Out],
        request: In,
        *,
        timeout_s: float = DEFAULT_TIMEOUT_S,
        **options: Any,
    ) -> Out:
        began = time.monotonic()
        is_repeatable = not command.mutates or command in _SAFE_CHANGES
        while True:
            left_s = max(began + timeout_s - time.monotonic(), _AGAIN_S)
            try:
                return await super().call(command, request, timeout_s=left_s, **options)
            except CotalError as error:
                is_outage = error.code in (Code.UNREACHABLE, Code.STOPPING)
                if not (isinstance(error, NotSent) or (is_outage and is_repeatable)):
                    raise
                if time.monotonic() + _AGAIN_S > began + min(timeout_s, self.patience_s):
                    raise
            await asyncio.sleep(_AGAIN_S)
