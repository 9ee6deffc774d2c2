"""Type prompts and answers into one process, and follow the turn that a prompt begins.

The manager decides which keys to press. The rules that must hold at the moment of typing are here,
because only the keeper sees the status and the keyboard together:

- Keys name the status that they are meant for, and `input_writer` stops once that has changed.
- One prompt is followed at a time, from its first byte to the end of its turn, so two never merge.
- A question takes one answer, however long the tool takes to report that it has gone on.
- Nothing is typed until other keys have been read and drawn, nor if any were pressed after the
  manager looked at the screen. So the manager has seen their effect, however slow it is.

A prompt has a receipt, which outlives its process. It is made in the commit that queues the text,
and while it stands, the same id types nothing. A prompt that is cut short before its Enter has
reached nobody, so its receipt is withdrawn.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cotal.text import format_duration
from cotal_keeper.input_writer import InputWriter, QueuedInput
from cotal_keeper.loop import Callback, Loop, Timer
from cotal_keeper.protocol import Frame, Keyboard, ProgramStatus, Refusal, Refused
from cotal_keeper.state import Kept, State

MAX_RECEIPTS = 4096
DRAWN_WITHIN_S = 1.0

_TAKES_PROMPTS = ("idle", "error")
_FOCUS_REPORT = re.compile(rb"\x1b\[[IO]")
_SPECIAL_KEY = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|[^\x1b])", re.DOTALL)
_TEXT = re.compile(rb"[^\x00-\x1f\x7f]")
_SENDS_OR_DISCARDS = re.compile(rb"[\r\x03\x15]")


def receipt_of(state: State, alias: str, prompt_id: str) -> Frame | None:
    receipt: Frame | None = state.get(("receipt", alias, prompt_id))
    return receipt


class Seen(NamedTuple):
    """The manager chose its keys for this status, after this many raw inputs."""

    status_id: str
    presses: int


@dataclass
class _Prompt(Kept):
    id: str | None = None
    """This is None unless a prompt is being followed."""
    status_id: str = ""
    after_error: bool = False
    turn: int = 0
    length: int = 0
    within_s: float = 0
    entered_at: float | None = None
    begun: bool = False
    warning: str | None = None


@dataclass
class _Keyboard(Kept):
    pressed_at: float = float("-inf")
    presses: int = 0
    touched: bool = False
    touched_in: str | None = None
    """Raw keys were last pressed in the status that has this id."""
    unsent: bool = False
    drafted_in: int | None = None
    """Raw text was last typed when the process had begun this many turns."""
    draft_unsent: bool = False
    cleared: bool = False
    note: str | None = None
    answered: tuple[str, str] | None = None
    """These are the id of the last question that was answered, and the name of that input."""


class PromptTyper:
    def __init__(
        self,
        loop: Loop,
        state: State,
        alias: str,
        process_key: str,
        writer: InputWriter,
        status: Callable[[], ProgramStatus | None],
        is_unfinished: Callable[[], bool],
        announce: Callback,
    ) -> None:
        """`is_unfinished` returns True if the program is idle without having said `done`."""
        self._loop = loop
        self._state = state
        self._alias = alias
        self._process_key = process_key
        self._writer = writer
        self._status = status
        self._is_unfinished = is_unfinished
        self._announce = announce
        self._prompt = state.keep(("prompt", process_key), _Prompt())
        self._keyboard = state.keep(("keyboard", process_key), _Keyboard())
        self._timer: Timer | None = None
        if self._prompt.entered_at is not None:
            self._timer = loop.after(0, self.look)
        elif self._prompt.id is not None:
            # Until its Enter, the prompt is the only input that expects a status.
            for queued in writer.queue:
                if queued.progress.expects:
                    queued.waiters.append(partial(self._typed, queued))

    def keyboard(self) -> Keyboard:
        self._writer.catch_up()
        self.look()
        keyboard, status = self._keyboard, self._status()
        return Keyboard(
            process=self._process_key,
            occupied=self._prompt.id is not None,
            presses=keyboard.presses,
            settled=self._is_settled(),
            touched=keyboard.touched,
            touched_now=status is not None and keyboard.touched_in == status.id,
            unsent=keyboard.unsent,
            drafted=self._is_drafted(),
            cleared=keyboard.cleared,
            answered=status is not None and self._is_answered(status.id),
        )

    @property
    def note(self) -> str | None:
        """Return what the manager has said of this process's first prompt."""
        return self._keyboard.note

    def set_note(self, note: str | None) -> None:
        self._keyboard.note = note
        self._announce()

    def note_keys(self, keys: bytes) -> None:
        """Take note of raw input, which may be a person's."""
        keyboard, status = self._keyboard, self._status()
        if not (keys := _FOCUS_REPORT.sub(b"", keys)):
            return
        keyboard.pressed_at, keyboard.touched, keyboard.cleared = time.monotonic(), True, False
        keyboard.presses += 1
        keyboard.touched_in = status.id if status else None
        keys = _SPECIAL_KEY.sub(b"", keys)
        *sent, rest = _SENDS_OR_DISCARDS.split(keys)
        if status is not None and _TEXT.search(keys):
            keyboard.drafted_in = status.turns
        if sent or _TEXT.search(rest):
            keyboard.draft_unsent = _TEXT.search(rest) is not None
            if status is None or status.state != "blocked":  # A question takes keys without Enter.
                keyboard.unsent = keyboard.draft_unsent

    def prompt(
        self,
        prompt_id: str,
        seen: Seen,
        keys: bytes,
        within_s: float,
        warning: str | None,
        pause_s: float,
    ) -> None:
        """Type the keys and Enter. Each of reading them and beginning a turn gets `within_s`."""
        status, prompt, keyboard = self._check_free(seen), self._prompt, self._keyboard
        prompt.id, prompt.status_id, prompt.turn = prompt_id, status.id, status.turns + 1
        prompt.length, prompt.within_s, prompt.warning = len(keys), within_s, warning
        prompt.after_error, keyboard.drafted_in = status.state == "error", None
        keyboard.draft_unsent = keyboard.cleared = False
        for key, _ in self._state.of_kind("receipt")[:-MAX_RECEIPTS]:
            self._state.drop(key)
        self._record("typing")
        deadline = time.monotonic() + within_s
        queued = self._writer.add(keys, deadline, enter=True, expects=status.id, pause_s=pause_s)
        queued.waiters.append(partial(self._typed, queued))

    def clear(self, seen: Seen, keys: bytes, deadline: float) -> None:
        """Press the keys that empty the input box. A second press might end the tool."""
        self._check_free(seen)
        if not self._keyboard.cleared and not self._is_drafted():
            self._keyboard.cleared, self._keyboard.pressed_at = True, time.monotonic()
            self._writer.add(keys, deadline, expects=seen.status_id)

    def answer(
        self, name: str, seen: Seen, keys: bytes, deadline: float, *, enter: bool
    ) -> QueuedInput:
        if self._is_answered(seen.status_id):
            raise Refused(Refusal.ANSWERED, "that question has been answered already")
        self._check_status(seen, ("blocked",))
        self._keyboard.answered = seen.status_id, name
        return self._writer.add(keys, deadline, name, enter=enter, expects=seen.status_id)

    @property
    def was_interrupted(self) -> bool:
        """True if a key ended the last turn. That is needed, as some programs never say `done`."""
        return self._keyboard.touched and self._is_unfinished()

    def look(self) -> None:
        """Bring the receipt up to date. This runs while output is fed, so it must not commit."""
        prompt, status = self._prompt, self._status()
        if prompt.after_error and status is not None and status.id != prompt.status_id:
            self._follow_dismissal(status)
        if prompt.entered_at is None or status is None:
            return
        if status.turns > prompt.turn:
            self._finish("ended")
        elif status.turns == prompt.turn and status.state == "idle":
            self._finish("ended", interrupted=self.was_interrupted)
        elif status.turns == prompt.turn and status.state == "error":
            self._finish("failed", status.detail)
        elif status.turns == prompt.turn:
            if not prompt.begun:
                prompt.begun = True
                self._record("begun")
        elif status.state == "error" and status.id != prompt.status_id:
            self._finish("lost", f"it reported an error: {status.detail or 'of no known kind'}")
        elif status.state != "blocked":  # Otherwise the turn may begin once that is answered.
            self._await_turn(max(prompt.entered_at, time.monotonic() - _age_s(status)))

    def cut_short(self, why: str) -> None:
        """Stop following the turn, because no later report will be about it."""
        self.look()
        if self._prompt.entered_at is not None:
            self._finish("died" if self._prompt.begun else "lost", why)

    def close(self) -> None:
        """Call this once the writer has been cancelled, which withdraws a prompt without Enter."""
        self.cut_short("its process ended")
        self._prompt.discard()
        self._keyboard.discard()

    def _follow_dismissal(self, status: ProgramStatus) -> None:
        """A tool may dismiss its error at the first key, which is no reason to stop typing."""
        prompt = self._prompt
        prompt.after_error = False
        if status.state == "idle" and status.turns < prompt.turn:
            for queued in self._writer.queue:
                if queued.progress.expects == prompt.status_id:
                    queued.progress.expects = status.id

    def _is_settled(self) -> bool:
        is_drawn = time.monotonic() > self._keyboard.pressed_at + DRAWN_WITHIN_S
        return is_drawn and not self._writer.is_pending

    def _is_drafted(self) -> bool:
        """An Enter alone proves nothing, because it may only have taken a completion."""
        keyboard, status = self._keyboard, self._status()
        return keyboard.draft_unsent or (status is not None and keyboard.drafted_in == status.turns)

    def _is_answered(self, status_id: str) -> bool:
        """An answer of which no byte was ever written does not count."""
        question, name = self._keyboard.answered or (None, None)
        result = self._state.get(("input", name))
        is_void = result is not None and result["finished"] and not result["written"]
        return question == status_id and not is_void

    def _check_status(self, seen: Seen, states: tuple[str, ...]) -> ProgramStatus:
        status = self._status()
        if status is None or status.id != seen.status_id or status.state not in states:
            raise Refused(Refusal.OVERTAKEN, "its activity has changed")
        if self._keyboard.presses != seen.presses:
            raise Refused(Refusal.OVERTAKEN, "someone has just typed into it")
        if not self._is_settled():
            raise Refused(Refusal.BUSY, "other keys are being typed into it")
        return status

    def _check_free(self, seen: Seen) -> ProgramStatus:
        if self._prompt.id is not None:
            raise Refused(Refusal.BUSY, "another prompt is being sent to it")
        return self._check_status(seen, _TAKES_PROMPTS)

    def _typed(self, queued: QueuedInput) -> None:
        prompt, keyboard, written = self._prompt, self._keyboard, queued.progress.written
        if written > prompt.length:
            prompt.entered_at = time.monotonic()
            keyboard.touched = keyboard.unsent = False
            self.look()
            return
        if written:
            keyboard.unsent, keyboard.pressed_at = True, time.monotonic()
        self._state.drop(("receipt", self._alias, prompt.id))
        prompt.id = None
        self._announce()

    def _await_turn(self, since: float) -> None:
        self._cancel_timer()
        within_s = self._prompt.within_s
        if time.monotonic() < since + within_s:
            self._timer = self._loop.at(since + within_s, self.look)
        else:
            self._finish("lost", f"it began no turn in {format_duration(within_s)}")

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _finish(self, stage: str, detail: str | None = None, *, interrupted: bool = False) -> None:
        self._cancel_timer()
        self._record(stage, detail, interrupted=interrupted)
        self._prompt.id, self._prompt.entered_at, self._prompt.begun = None, None, False

    def _record(self, stage: str, detail: str | None = None, *, interrupted: bool = False) -> None:
        prompt = self._prompt
        turn = None if stage in ("typing", "lost") else prompt.turn
        receipt = {"stage": stage, "detail": detail, "process": self._process_key, "turn": turn}
        receipt |= {"warning": prompt.warning, "interrupted": interrupted or None}
        self._state.put(("receipt", self._alias, prompt.id), receipt)
        self._announce()


def _age_s(status: ProgramStatus) -> float:
    return max(0, time.time() - status.since)
