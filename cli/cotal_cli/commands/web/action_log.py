"""Runs each action once, and keeps its outcome for a browser that could not wait for it.

A drain or a landing can take longer than a phone stays awake, or than a proxy waits. So an action
is a task of its own. If it outlasts its request, every page shows it until it has worked, or until
someone dismisses its failure.
"""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from cotal import commands
from cotal.client import Client
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.base import invalid_input
from cotal_cli.commands.web import actions
from cotal_cli.commands.web.actions import Form

MAX_UNDER_WAY = 50

_WAIT_S = 3.0
_SHOW_SUCCESS_S = 10.0
_REMEMBERED = 500


class Outcome(NamedTuple):
    status: int
    message: str


@dataclass
class Entry:
    label: str
    form: Form
    task: asyncio.Task[None] = field(init=False)
    outcome: Outcome | None = None
    ended_at: float = 0
    is_unreported: bool = False
    """True if its request was over before it was, and nobody has dismissed it."""

    @property
    def has_failed(self) -> bool:
        return self.outcome is not None and self.outcome.status != 200

    @property
    def is_shown(self) -> bool:
        is_old = self.outcome is not None and time.monotonic() - self.ended_at > _SHOW_SUCCESS_S
        return self.is_unreported and (self.has_failed or not is_old)


class ActionLog:
    def __init__(self, client: Client, on_change: Callable[[], None]) -> None:
        self._client = client
        self._on_change = on_change
        self._entries: dict[str, Entry] = {}
        self.run_id = os.urandom(8).hex()
        """By this, a browser can tell that the console has been restarted, and has forgotten."""

    def routes(self) -> list[Route]:
        return [Route("/actions/{action}", self._post, methods=["POST"])]

    def shown(self) -> list[Entry]:
        return [entry for entry in self._entries.values() if entry.is_shown]

    def abandon(self) -> list[str]:
        """Stop waiting for the actions that are under way, and return their labels."""
        return [entry.label for entry in self._entries.values() if entry.task.cancel()]

    async def _post(self, request: Request) -> Response:
        try:
            status, message = await self._take(request.path_params["action"], request)
        except CotalError as error:
            status, message = _failure(error)
        return JSONResponse({"message": message}, status)

    async def _take(self, name: str, request: Request) -> Outcome:
        if not await self._client.permits(commands.STOP):
            return Outcome(403, "This console's credential is read-only.")
        try:
            form = Form.model_validate_json(await request.body())
        except ValidationError as error:
            raise invalid_input(error) from None
        if name == "dismiss":
            if form.name in self._entries:
                self._entries[form.name].is_unreported = False
            return Outcome(200, "")
        if name not in actions.BY_NAME:
            return Outcome(404, "There is no such action; reload the page.")
        entry = self._entries.get(form.once) or self._begin(actions.BY_NAME[name], form)
        await asyncio.wait([entry.task], timeout=_WAIT_S)
        entry.is_unreported |= entry.outcome is None or await request.is_disconnected()
        return entry.outcome or Outcome(202, "")

    def _begin(self, action: actions.Action, form: Form) -> Entry:
        if sum(entry.outcome is None for entry in self._entries.values()) >= MAX_UNDER_WAY:
            what = f"the limit is {MAX_UNDER_WAY} actions at once"
            raise CotalError(Code.REFUSED, what, "wait for one to end")
        over = [once for once, e in self._entries.items() if e.outcome]
        for once in over[:-_REMEMBERED]:
            del self._entries[once]
        entry = self._entries[form.once] = Entry(action.label.format(form.name), form)
        entry.task = asyncio.create_task(self._run(action, entry), name=entry.label)
        return entry

    async def _run(self, action: actions.Action, entry: Entry) -> None:
        outcome = Outcome(500, "The console has failed, so the outcome is unknown; see its output.")
        try:
            outcome = Outcome(200, await action.run(self._client, entry.form))
        except CotalError as error:
            outcome = _failure(error)
        finally:
            entry.outcome, entry.ended_at = outcome, time.monotonic()
            if not entry.form.keys:  # Keys come quickly, and the screen is never a shared answer.
                self._on_change()


def _failure(error: CotalError) -> Outcome:
    status = 400 if error.exit_code is ExitCode.INVALID else 409
    return Outcome(status, f"{error.message}; {error.remedy}")
