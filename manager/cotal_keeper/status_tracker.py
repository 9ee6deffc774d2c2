"""Keep the status that one process has reported: idle, working, blocked or in error.

The keeper reads the reports itself, because a program sends each only once, and asks only once
whether it should, when there may be no manager. They are fed in the commit that counts their output
as read, so the next keeper has the same status. For that reason nothing here may commit.

A program has a record for itself, and may have more for parts of its work. A question in any of
them makes it `blocked`. Otherwise its own record decides.

A hook knows what a question or a failure is about, but not when it ends, and its report may come
before or after the program's. So it sends a caption: a record with `during=STATE`, which stands in
for the program's own record while that has this state. A caption goes once the program leaves that
state or becomes idle, so a hook can never leave an agent looking blocked.
"""

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cotal_keeper import status_reports
from cotal_keeper.loop import Loop, Timer
from cotal_keeper.protocol import ProgramStatus
from cotal_keeper.state import Kept, State
from cotal_keeper.status_reports import Query, Report, Reset, Session, Title

MAX_RECORDS = 64
ANNOUNCED_AT_ONCE = 40
ANNOUNCED_EVERY_S = 0.5
"""A program that keeps changing its status must not flood the manager and the history."""
NEXT_QUESTION_AFTER_S = 2.0
"""An answer may also end all queued questions, which the program has this long to report."""

_LEAST_URGENT_FIRST = ("idle", "error", "working", "blocked")


class StatusListener(NamedTuple):
    on_status: Callable[[], None]
    on_session: Callable[[str], None]
    on_query: Callable[[], None]
    """This is called outside of `feed`, so it may write to the process."""
    on_reset: Callable[[], None] = lambda: None
    """This is called just before the records of a program that has gone are dropped."""


@dataclass
class _Reports(Kept):
    unfinished: bytes = b""
    records: tuple[tuple[str, str, str | None, str | None, str | None], ...] = ()
    """These are the fields of each `Report` that stands, with the latest last."""
    id: str = ""
    since: float = 0
    turns: int = 0
    in_turn: bool = False
    undone_turn: int | None = None
    """The program has reported work in the turn of this number, and has not said `done` since."""
    owes_answer: bool = False
    unannounced: bool = False
    has_reported: bool = False
    """A program that sends reports knows better than its title."""
    answers: int = 0
    """This many of the queued questions have been answered."""
    answered_id: str | None = None
    job: int | None = None
    """This process group had the terminal while the records were made."""
    ended_turns: int = 0
    """The ends of this many turns have been announced."""
    was_blocked: bool = False
    """True if the status before this one was a question."""


class StatusTracker:
    def __init__(
        self,
        loop: Loop,
        state: State,
        process_key: str,
        titles: Sequence[Sequence[str]],
        listener: StatusListener,
        messages: Mapping[str, str] | None = None,
    ) -> None:
        self._loop = loop
        self._titles = titles
        self._messages = messages or {}
        self._listener = listener
        self._kept = state.keep(("reports", process_key), _Reports())
        self._records = [Report(*fields) for fields in self._kept.records]
        self._deciding = _deciding(self._records)
        self._paid_until = 0.0
        self._announcement: Timer | None = None
        if self._kept.owes_answer:
            loop.after(0, self._answer)
        if self._kept.unannounced:
            self._announcement = loop.after(0, self._announce)
        if self._kept.answered_id is not None:
            loop.after(NEXT_QUESTION_AFTER_S, partial(self._show_next, self._kept.answered_id))

    @property
    def status(self) -> ProgramStatus | None:
        kept = self._kept
        if (record := self._deciding) is None:
            return None
        return ProgramStatus(
            record.state, kept.since, kept.id, kept.turns, record.kind, record.message
        )

    @property
    def is_interrupted(self) -> bool:
        """True if the program is idle after a turn that it did not finish."""
        is_idle = self._deciding is not None and self._deciding.state == "idle"
        return is_idle and self._kept.undone_turn == self._kept.turns

    @property
    def was_denied(self) -> bool:
        """True if the last turn was left unfinished at a question."""
        return self.is_interrupted and self._kept.was_blocked

    def take_turn_end(self) -> bool:
        """Return True if a turn has ended, in whatever way, since the last call."""
        kept = self._kept
        has_ended = not kept.in_turn and kept.turns > kept.ended_turns
        if has_ended:
            kept.ended_turns = kept.turns
        return has_ended

    def feed(self, data: bytes) -> None:
        kept = self._kept
        if not kept.unfinished and status_reports.ESCAPE not in data:
            return
        everything, kept.unfinished = status_reports.scan(kept.unfinished + data)
        for found in everything:
            match found:
                case Report():
                    self._take_report(found)
                case Title() if not kept.has_reported:
                    self._take_title(found.text)
                case Session():
                    self._listener.on_session(found.id)
                case Reset() if self._records:
                    self._reset()
                case Query() if not kept.owes_answer:
                    kept.owes_answer = True
                    self._loop.after(0, self._answer)
        if everything:
            self._save()

    def follow_job(self, foreground: Callable[[], int]) -> None:
        """Drop the records once another job has the terminal, such as the shell that ran ours."""
        if self._records and (job := foreground()):
            if self._kept.job in (None, job):
                self._kept.job = job
            else:
                self._reset()

    def note_answer(self) -> None:
        """Prepare for the next queued question, to which the program moves without a report."""
        kept = self._kept
        kept.answers += 1
        if kept.answers < len(_captions(self._records)):
            kept.answered_id = kept.id
            self._loop.after(NEXT_QUESTION_AFTER_S, partial(self._show_next, kept.id))

    def _show_next(self, answered_id: str) -> None:
        if self._kept.answered_id == answered_id:
            self._renew()

    def cancel(self) -> None:
        self._kept.discard()
        self._kept.answered_id = None
        self._kept.owes_answer = False
        if self._announcement is not None:
            self._announcement.cancel()

    def _reset(self) -> None:
        self._listener.on_reset()
        self._keep([])
        self._save()

    def _save(self) -> None:
        self._kept.records = tuple((*record,) for record in self._records)
        if not self._records:
            self._kept.job = None

    def _take_report(self, report: Report) -> None:
        kept = self._kept
        kept.has_reported = True
        if report.state == "done" and not report.id:
            kept.undone_turn = None
        self._take(report._replace(state="idle") if report.state == "done" else report)
        if report.state == "working" and not report.id:
            kept.undone_turn = kept.turns

    def _take(self, report: Report) -> None:
        if report.state == "clear":
            below = f"{report.id}/" if report.id else ""
            self._keep([each for each in self._records if not f"{each.id}/".startswith(below)])
            return
        records = self._records
        others = [each for each in records if each.id != report.id]
        if not report.id:
            left = {each.state for each in records if not each.id} - {report.state}
            if report.state == "idle":
                left = {each.during for each in others if each.during is not None}
            others = [each for each in others if each.during not in left]
        message = report.message or self._messages.get(report.id)
        self._keep([*others, report._replace(message=message)])

    def _take_title(self, title: str) -> None:
        """Take the first rule that matches."""
        for pattern, state, kind in self._titles:
            if re.search(pattern, title):
                self._take(Report("", state, kind or None))
                return

    def _keep(self, records: list[Report]) -> None:
        if records == self._records:
            return
        kept, before = self._kept, self._deciding
        self._records = records[-MAX_RECORDS:]
        self._deciding = after = _deciding(self._records)
        if _essence(before) == _essence(after):
            return
        kept.answers = 0
        kept.was_blocked = before is not None and before.state == "blocked"
        if after is None or after.state != "blocked":
            is_working = after is not None and after.state == "working"
            kept.turns += is_working and not kept.in_turn
            kept.in_turn = is_working
        self._renew()

    def _renew(self) -> None:
        kept = self._kept
        kept.id, kept.since = os.urandom(4).hex(), time.time()
        kept.answered_id, kept.unannounced = None, True
        if self._announcement is None:
            due = self._paid_until - ANNOUNCED_AT_ONCE * ANNOUNCED_EVERY_S
            if due <= time.monotonic():
                self._announce()
            else:
                self._announcement = self._loop.at(due, self._announce)

    def _announce(self) -> None:
        self._announcement, self._kept.unannounced = None, False
        self._paid_until = max(self._paid_until, time.monotonic()) + ANNOUNCED_EVERY_S
        self._listener.on_status()

    def _answer(self) -> None:
        if self._kept.owes_answer:
            self._kept.owes_answer = False
            self._listener.on_query()


def _deciding(records: list[Report]) -> Report | None:
    def weight(record: Report) -> tuple[bool, bool, int]:
        return record.state == "blocked", not record.id, _LEAST_URGENT_FIRST.index(record.state)

    plain = [each for each in records if each.during is None]
    deciding = max(reversed(plain), key=weight, default=None)
    if deciding is None or deciding.id:
        return deciding
    captions = _captions(records)
    return _joined(captions) if captions else deciding


def _captions(records: list[Report]) -> list[Report]:
    """Return the captions that fit the program's own record."""
    if (own := next((each for each in records if not each.id), None)) is None:
        return []
    return [each for each in records if each.during == own.state and own.kind in (None, each.kind)]


def _joined(captions: list[Report]) -> Report:
    message = captions[0].message
    if len(captions) > 1:
        # The program does not say which of its questions it shows, so none may be left out.
        share = status_reports.MAX_SEQUENCE_BYTES // len(captions)
        texts = (each.message or "" for each in captions)
        shortened = (text if len(text) <= share else f"{text[:share]}…" for text in texts)
        message = f"one of {len(captions)}: {' | '.join(shortened)}"
    return Report("", captions[0].state, captions[0].kind, message)


def _essence(record: Report | None) -> Report | None:
    """Leave out what a program may reword as it goes on. Another question is another status."""
    if record is None or record.state in ("blocked", "error"):
        return record
    return Report("", record.state)
