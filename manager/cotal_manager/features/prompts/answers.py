"""`answer`, which presses a tool's keys for the question that the caller saw, and for no other."""

import time
from dataclasses import dataclass
from typing import TypeGuard, cast

from cotal.errors import Code, CotalError
from cotal.models.agents import Activity, ActivityState
from cotal.models.prompts import Answered, AnswerInput, Choice
from cotal.prompts import how_to_answer, no_question, quoting
from cotal_keeper.protocol import Frame, Refusal, Seat
from cotal_manager.connectors.keys import Press
from cotal_manager.features.activity.waiter import ActivityWaiter
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.prompts.screen import dialog_on
from cotal_manager.features.prompts.tools import Tools
from cotal_manager.seats.link import KeeperRefused
from cotal_manager.service.changes import Changes, leaving_time_to_answer

_LISTENS_AFTER_S = 1.0
"""A tool ignores keys for a moment after it has asked, to spare a person who was typing."""
_DRAWS_WITHIN_S = 5.0
_GOES_ON_WITHIN_S = 20.0
_LOOK_EVERY_S = 0.1
_PASSING = (Refusal.BUSY, Refusal.OVERTAKEN, Refusal.NOT_RUNNING)


@dataclass(frozen=True)
class AnswerCommand:
    tools: Tools
    queries: AgentQueries
    waiter: ActivityWaiter
    changes: Changes

    async def answer(self, request: AnswerInput) -> Answered:
        name, look = request.name, f"see `cotal screen {request.name}`"
        typed = await self._typed_before(request) or await self._press_when_ready(request)
        if typed["problem"] is not None:
            what = f"{name} was not answered, because {typed['problem']}"
            raise CotalError(Code.REFUSED, what, look)

        def runs(seat: Seat | None) -> TypeGuard[Seat]:
            return bool(seat and seat.pid and f"{seat.uid}.{seat.restarts}" == typed["process"])

        def is_news(seat: Seat | None) -> bool:
            return not runs(seat) or (
                seat.status is not None and seat.status.id != request.question
            )

        with self.waiter.watching(name, is_news) as sighting:
            sighting.offer((await self.tools.look(name)).seat)
            with leaving_time_to_answer(_GOES_ON_WITHIN_S):
                await self.changes.wait(sighting.wait)
        seat = sighting.seat or (await self.tools.look(name)).seat
        pressed = f"{name} got the keys for `{request.choice}`"
        if not runs(seat):
            raise CotalError(Code.FAILED, f"{pressed}, and then its process ended", look)
        if seat.status is None or seat.status.id == request.question:
            raise CotalError(Code.TIMEOUT, f"{pressed}, but has not gone on yet", look)
        activity = Activity(**seat.status.frame())
        return Answered(
            name=name, choice=request.choice, question=request.question, activity=activity
        )

    async def _typed_before(self, request: AnswerInput) -> Frame | None:
        """Return the keeper's result if this is a repeat, by when the question may have gone."""
        result = await self._input(request, Press(), presses=0)
        return result if result["written"] or result["problem"] else None

    async def _press_when_ready(self, request: AnswerInput) -> Frame:
        patient_until = time.monotonic() + _DRAWS_WITHIN_S

        async def attempt() -> Frame | None:
            is_patient = time.monotonic() < patient_until
            try:
                return await self._press(request, is_patient=is_patient)
            except KeeperRefused as refusal:
                if refusal.refusal in _PASSING and is_patient:
                    return None
                what = f"{request.name} was not answered, because {refusal.message}"
                raise CotalError(Code.REFUSED, what, f"see `cotal screen {request.name}`") from None

        return cast("Frame", await self.changes.poll(_LOOK_EVERY_S, attempt))

    async def _press(self, request: AnswerInput, *, is_patient: bool) -> Frame | None:
        """Press the keys, or return None if they must wait a moment. Raise if there are none."""
        name = request.name
        seat, keyboard, _ = await self.tools.look(name, "")
        asked = Activity(**seat.status.frame()) if seat and seat.status else None
        if not (seat and keyboard and asked and asked.state is ActivityState.BLOCKED):
            raise no_question(await self.queries.agent(name))
        if asked.id != request.question:
            what = (
                f"question {request.question} is no longer open: {name} now asks {quoting(asked)}"
            )
            raise CotalError(Code.CONFLICT, what, how_to_answer(name, asked))
        if keyboard.answered:
            raise _by_hand(name, asked, "it has been answered already")
        if asked.kind != "permission":
            raise _by_hand(name, asked, "it is not a request for permission")
        if (tool := await self.tools.tool(seat)) is None or tool.keys is None:
            raise _by_hand(name, asked, "the keys of its program are not known")
        is_early = time.time() < asked.since.timestamp() + _LISTENS_AFTER_S
        if is_patient and (is_early or not keyboard.settled):
            return None
        dialog = dialog_on(await self.tools.screen(name), tool.keys)
        press = dialog and (dialog.allow if request.choice is Choice.ALLOW else dialog.deny)
        if press is None:
            if is_patient:
                return None
            raise _by_hand(name, asked, f"its screen offers no known way to {request.choice} once")
        if press.by_position and keyboard.touched_now:
            raise _by_hand(name, asked, "someone may have moved its selection")
        return await self._input(request, press, keyboard.presses)

    async def _input(self, request: AnswerInput, press: Press, presses: int) -> Frame:
        return await self.tools.ask(
            "answer",
            request.name,
            _DRAWS_WITHIN_S,
            input_id=request.id,
            expects=request.question,
            presses=presses,
            keys=press.keys,
            enter=press.enter,
            wait_s=_DRAWS_WITHIN_S,
        )


def _by_hand(name: str, asked: Activity, why: str) -> CotalError:
    what = f"{name} was not answered, because {why}; it asks {quoting(asked)}"
    remedy = f"see `cotal screen {name}`, and answer in `cotal attach {name}` or with `cotal input`"
    return CotalError(Code.REFUSED, what, remedy)
