"""Follow a coding tool's turns, and decide which prompt it is owed. Everything here is pure.

A lane owes its tool at most one prompt: first the brief, and later what was wrong with its work, or
a request to carry on. The prompt's id is in the lane's row before anything is typed, and the keeper
types each id once. The prompt stays owed until the keeper's receipt says that it began a turn. So a
manager or a keeper can die at any step, and the prompt still arrives once.

A tool that is idle has not always finished: it is also idle before its first prompt, and after it
was killed and resumed, or interrupted. Its work is ready only if the process that began a turn has
ended that turn by itself. A person who interrupts it, or denies it something, says what comes next.

Two counts bound what a lane spends. An *attempt* ends with work that is not good enough. A
*setback* is a turn that did not finish, which is no fault of the work, and so costs no attempt.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from cotal.models.prompts import Stage
from cotal_keeper.protocol import ProgramStatus
from cotal_manager.features.lanes.briefing import texts
from cotal_manager.features.lanes.rows import Briefing, OwedPrompt

MAX_SETBACKS = 6
MAX_RATE_LIMITS = 12
"""The pauses then add up to six and a half hours, which outlasts a limit of five."""

_FIRST_PAUSE_S = 5
_LONGEST_PAUSE_S = 3600


@dataclass(frozen=True)
class Process:
    """A process of the tool, and what it says that it is doing."""

    key: str
    resumed: bool
    status: ProgramStatus
    interrupted: bool = False


def first() -> Briefing:
    return _owing(Briefing(), "")


def has_finished(briefing: Briefing) -> bool:
    """True if the tool has ended its last turn by itself, and is owed nothing."""
    return not (briefing.owed or briefing.in_turn or briefing.halted)


def in_run(briefing: Briefing, run: int) -> Briefing:
    """Begin the counts again if a person has started or restarted the agent."""
    if briefing.run in (None, run):
        return _with(briefing, run=run)
    return _with(
        briefing,
        run=run,
        attempt=1,
        fault=None,
        setbacks=0,
        closed=False,
        halted=None,
        in_turn=briefing.in_turn or briefing.halted is not None,
    )


def observed(
    briefing: Briefing, stage: Stage | None, process: Process | None, now: datetime
) -> Briefing:
    """Take in the last prompt's receipt, and then the process as it was read after that."""
    if stage is Stage.TYPING or process is None:
        return briefing
    if briefing.owed is not None and stage not in (None, Stage.WAITING):
        briefing = _after_typing(briefing, briefing.owed, stage, now)
    # The receipt knows how a turn ended even if the tool has since gone idle, or was killed.
    if briefing.has_receipt and stage is Stage.ENDED:
        briefing = _after_turn(briefing, process)
    elif briefing.has_receipt and stage is Stage.FAILED:
        briefing = _after_error(briefing, process.status, now)
    if process.key != briefing.process:
        briefing = _after_restart(briefing, process, now)
    status = process.status
    if status.turns > briefing.turns:
        briefing = _after_anothers_prompt(briefing)
    briefing = _with(briefing, turns=status.turns)
    if briefing.in_turn and status.state == "idle":
        return _after_turn(briefing, process)
    if briefing.in_turn and status.state == "error":
        return _after_error(briefing, status, now)
    return briefing


def obstructed(briefing: Briefing, obstacle: str | None) -> Briefing:
    owed = briefing.owed
    return _with(briefing, owed=owed and owed.model_copy(update={"obstacle": obstacle}))


def handed_back(briefing: Briefing, retries: int, fault: str, text: str) -> Briefing | None:
    """Return the briefing for another attempt, or None if the tool gets no more."""
    if briefing.closed or briefing.attempt > retries:
        return None
    return _owing(_with(briefing, attempt=briefing.attempt + 1, fault=fault), text)


def _after_typing(
    briefing: Briefing, owed: OwedPrompt, stage: Stage | None, now: datetime
) -> Briefing:
    if stage is Stage.LOST:
        again = _set_back(briefing, "its tool began no turn for a prompt", owed.text, now)
        typed = again.owed and again.owed.model_copy(update={"typed_into": briefing.process})
        return _with(again, owed=typed)
    taken = _with(briefing, owed=None, begun=True, briefed=True, turns=briefing.turns + 1)
    return _with(taken, in_turn=True, has_receipt=True)


def _after_turn(briefing: Briefing, process: Process) -> Briefing:
    # A command such as /clear looks the same, and must not cost a lane its verdict.
    is_cut_short = process.interrupted and not briefing.closed
    halted = "its tool's turn was interrupted" if is_cut_short else None
    return _with(briefing, in_turn=False, has_receipt=False, setbacks=0, halted=halted)


def _after_restart(briefing: Briefing, process: Process, now: datetime) -> Briefing:
    # A session that is new has never had the brief.
    briefed = briefing.briefed and process.resumed
    briefing = _with(briefing, process=process.key, turns=0, briefed=briefed)
    if not briefing.in_turn:
        return briefing
    why = "its tool was ended in the middle of a turn"
    return _set_back(briefing, why, texts.carry_on(briefing.fault), now, pauses=False)


def _after_anothers_prompt(briefing: Briefing) -> Briefing:
    """Follow a turn that the lane did not ask for. It replaces a prompt that was put off."""
    owed = briefing.owed
    if owed is not None and owed.typed_into == briefing.process:
        return _with(briefing, owed=None, begun=True, briefed=True, in_turn=True)
    if owed is not None and (owed.not_before is None or not briefing.briefed):
        return briefing
    return _with(briefing, owed=None, in_turn=True, has_receipt=False, halted=None)


def _after_error(briefing: Briefing, status: ProgramStatus, now: datetime) -> Briefing:
    is_error = status.state == "error"
    kind, detail = (status.kind, status.detail) if is_error else (None, None)
    why = "its tool's turn ended in an error" + (f" ({texts.one_line(detail)})" if detail else "")
    # Only a person can sign in.
    limit = {"auth": 0, "rate-limit": MAX_RATE_LIMITS}.get(kind or "", MAX_SETBACKS)
    return _set_back(briefing, why, texts.carry_on(briefing.fault), now, limit=limit)


def _set_back(
    briefing: Briefing,
    why: str,
    text: str,
    now: datetime,
    *,
    limit: int = MAX_SETBACKS,
    pauses: bool = True,
) -> Briefing:
    briefing = _with(briefing, in_turn=False, has_receipt=False)
    if briefing.closed or briefing.setbacks >= limit:
        return _with(briefing, owed=None, halted=why)
    pause_s = min(_FIRST_PAUSE_S * 3**briefing.setbacks, _LONGEST_PAUSE_S)
    not_before = now + timedelta(seconds=pause_s) if pauses else None
    return _owing(_with(briefing, setbacks=briefing.setbacks + 1), text, why, not_before)


def _owing(
    briefing: Briefing, text: str, why: str | None = None, not_before: datetime | None = None
) -> Briefing:
    owed = OwedPrompt(text=text, setback=why, not_before=not_before)
    return _with(briefing, owed=owed, prompts=briefing.prompts + 1)


def _with(briefing: Briefing, **changes: Any) -> Briefing:
    return briefing.model_copy(update=changes)
