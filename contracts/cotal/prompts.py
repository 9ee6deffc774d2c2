"""The client's methods that give a coding tool a prompt, and answer its question."""

import os
import time
from collections.abc import Callable

from cotal import commands, waiting
from cotal.caller import Caller, OutcomeUnknown, checked
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, is_passing
from cotal.models.activity import ENDED
from cotal.models.agents import Activity, ActivityState, Agent, State
from cotal.models.prompts import Answered, Choice, Prompted, PromptInput, Stage
from cotal.text import format_duration, printable

_AGAIN_S = 0.25
_LONG_POLL_MS = 5000


class Prompts(Caller):
    async def prompt(
        self,
        name: str,
        text: str,
        *,
        wait: bool = False,
        timeout_s: float = MAX_TIMEOUT_S,
        on_progress: Callable[[Prompted], None] = lambda progress: None,
    ) -> Prompted:
        """Send a prompt once the agent is idle, exactly once, and return when its turn has begun.

        With `wait`, return when that turn has ended, and raise if it blocks, fails or is
        interrupted. While a question is open, raise `refused` and type nothing.
        """
        request = checked(commands.PROMPT, name=name, id=os.urandom(16).hex(), text=text)
        deadline = time.monotonic() + timeout_s
        try:
            latest = await self.call(commands.PROMPT, request)
        except CotalError as error:  # The request names no lifecycle, so it types nothing.
            if error.code != Code.UNREACHABLE:
                raise
            why = error.why if isinstance(error, OutcomeUnknown) else error.message
            what = f"{why}; nothing was typed"
            raise CotalError(error.code, what, error.remedy, error.reason) from None
        is_first, in_doubt = True, False
        while not _is_done(latest, wait):
            left_s = deadline - time.monotonic()
            if left_s <= 0 and not is_first:
                raise _timed_out(latest, timeout_s, in_doubt)
            next_request = _following(request, latest, left_s)
            reply, was_repeated = await self._insist(next_request, latest, deadline)
            in_doubt |= was_repeated or latest.stage is Stage.TYPING
            in_doubt = _is_still_in_doubt(latest, reply, in_doubt)
            latest, is_first = reply, False
            on_progress(latest)
        return latest

    async def _insist(
        self, request: PromptInput, latest: Prompted, deadline: float
    ) -> tuple[Prompted, bool]:
        """Repeat the request through an outage. Return the reply, and whether that was needed."""
        was_repeated = False
        while True:
            try:
                return await self.call(commands.PROMPT, request), was_repeated
            except CotalError as error:
                if not is_passing(error):
                    raise
                if time.monotonic() + _AGAIN_S > deadline:
                    got = "has got" if latest.stage.began_a_turn else "may have got"
                    what = f"{request.name} {got} the prompt: {error.message}"
                    raise CotalError(Code.UNREACHABLE, what, error.remedy, error.reason) from None
            was_repeated = True
            await waiting.sleep(_AGAIN_S)

    async def question(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> Activity:
        """Return the agent's open question, or raise `refused` if there is none."""
        agent: Agent = await self._send(commands.INSPECT, timeout_s, name=name)
        if agent.activity is None or agent.activity.state is not ActivityState.BLOCKED:
            raise no_question(agent)
        return agent.activity

    async def answer(
        self,
        name: str,
        choice: Choice | str,
        *,
        question: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> Answered:
        """Allow or deny once, and return when the tool has gone on.

        `question` is the `id` of the activity that you saw. Without it, whichever question is open
        now gets the answer.
        """
        deadline = time.monotonic() + timeout_s
        if question is None:
            question = (await self.question(name, timeout_s=timeout_s)).id
        fields = {"name": name, "choice": choice, "question": question}
        request = checked(commands.ANSWER, id=os.urandom(16).hex(), **fields)
        while True:
            try:
                left_s = max(deadline - time.monotonic(), _AGAIN_S)
                return await self.call(commands.ANSWER, request, timeout_s=left_s)
            except CotalError as error:
                is_outage = error.code in (Code.UNREACHABLE, Code.STOPPING)
                if not is_outage or time.monotonic() + _AGAIN_S > deadline:
                    raise
            await waiting.sleep(_AGAIN_S)


def quoting(question: Activity) -> str:
    """Name the question, and quote it in full on one line."""
    kind = f" ({question.kind})" if question.kind else ""
    text = f": {printable(question.detail)}" if question.detail else ""
    return f"question {question.id}{kind}{text}"


def how_to_answer(name: str, question: Activity) -> str:
    if question.kind == "permission":
        return f"answer it with `cotal answer {name} allow|deny --question {question.id}`"
    return f"see `cotal screen {name}`, and deal with it in `cotal attach {name}`"


def no_question(agent: Agent) -> CotalError:
    doing = agent.activity.state if agent.activity else agent.state
    what = f"{agent.name} has reported no open question: it is {doing}"
    return CotalError(Code.REFUSED, what, f"see `cotal screen {agent.name}`")


def _following(first: PromptInput, latest: Prompted, left_s: float) -> PromptInput:
    activity = latest.agent.activity
    fields = {
        "text": first.text if latest.stage is Stage.WAITING else None,
        "lifecycle": latest.agent.lifecycle_uid,
        "wait_ms": max(0, min(int(left_s * 1000), _LONG_POLL_MS)),
        "seen": latest.stage,
        "seen_activity": activity and activity.id,
    }
    return first.model_copy(update=fields)


def _is_done(latest: Prompted, wait: bool) -> bool:
    """Return True for success, and raise if there can be none."""
    name, stage, agent = latest.name, latest.stage, latest.agent
    look = f"see `cotal screen {name}` and `cotal logs {name}`"
    if wait and latest.interrupted:
        raise CotalError(Code.FAILED, f"{name} took the prompt, but its turn was interrupted", look)
    if stage is Stage.ENDED or (stage.began_a_turn and not wait):
        return True
    if stage in (Stage.FAILED, Stage.DIED):
        how = "ended in an error" if stage is Stage.FAILED else "was cut short"
        why = f": {printable(latest.detail)}" if latest.detail else ""
        raise CotalError(Code.FAILED, f"{name} took the prompt, but its turn {how}{why}", look)
    if stage is Stage.LOST:
        what = f"the prompt was typed into {name}, but {printable(latest.detail or '')}"
        raise CotalError(Code.FAILED, what, f"{look} before you send it again")
    if stage is Stage.WAITING and agent.state in ENDED:
        what = f"the prompt was not sent, because {name} has ended: it is {agent.state}"
        raise CotalError(Code.REFUSED, what, f"see `cotal inspect {name}`")
    if agent.activity is not None and agent.activity.state is ActivityState.BLOCKED:
        question, remedy = quoting(agent.activity), how_to_answer(name, agent.activity)
        if stage is Stage.WAITING:
            what = f"the prompt was not sent, because {name} is blocked on {question}"
            raise CotalError(Code.REFUSED, what, remedy)
        raise CotalError(
            Code.FAILED, f"{name} got the prompt, and is blocked on {question}", remedy
        )
    return False


def _is_still_in_doubt(before: Prompted, reply: Prompted, in_doubt: bool) -> bool:
    """Return True if the prompt may have been typed, though there is no receipt. Raise if for good.

    A keeper that was lost has taken its receipts and its lifecycles with it. So the lack of a
    receipt proves something only while the same lifecycle still runs.
    """
    name, agent, lifecycle = reply.name, reply.agent, before.agent.lifecycle_uid
    if reply.stage is not Stage.WAITING or lifecycle is None:
        return False
    look = f"see `cotal screen {name}` before you send it again"
    if before.stage.began_a_turn:
        what = f"{name} took the prompt, but its turn was cut short: its process was lost"
        raise CotalError(Code.FAILED, what, look)
    if in_doubt and (agent.lifecycle_uid != lifecycle or agent.state in ENDED):
        what = f"{name} may have got the prompt before its process ended"
        raise CotalError(Code.UNREACHABLE, what, look)
    return in_doubt and agent.state is not State.RUNNING


def _timed_out(latest: Prompted, timeout_s: float, in_doubt: bool) -> CotalError:
    name, after = latest.name, f"after {format_duration(timeout_s)}"
    unsent = "may not have been sent" if in_doubt else "was not sent"
    what = {
        Stage.WAITING: f"the prompt {unsent} to {name} {after}: {latest.detail}",
        Stage.TYPING: f"the prompt is being typed into {name}, which has begun no turn {after}",
        Stage.BEGUN: f"{name} took the prompt, and is still working {after}",
    }[latest.stage]
    return CotalError(Code.TIMEOUT, printable(what), f"see `cotal screen {name}`")
