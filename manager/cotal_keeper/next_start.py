"""Choose what a seat starts next: in which directory, and in which of its tool's sessions.

A tool reports its session's id in its output. The id becomes `Seat.session` and is written to the
seat's record in one step, so whatever is shown would also be resumed after a reboot. Each restart
resumes that id, and a tool that has none begins a new session.

A tool saves a session only at its first turn, and a user may delete one, so a resume can be
refused. It can also fail for a passing reason, such as a broken settings file. A session is
therefore given up only when the tool says that it has no such session. After any other failure the
id stays. If the tool lets us name a new session, every fourth try then begins one under the same
id, which cannot displace a session that exists.

Whatever the choice depends on is settled when a process exits. So a keeper that repeats an
interrupted start makes the same choice as the one that began it.
"""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.loop import Timer
from cotal_keeper.protocol import (
    SESSION,
    ProcessConfig,
    ProcessExit,
    ProgramStatus,
    Seat,
    SeatConfig,
)
from cotal_keeper.services import SeatServices
from cotal_keeper.state import Kept

MAX_FAILED_RESUMES = 3
SAVED_EVERY_S = 0.5
"""A program that keeps changing its session must not flood the disk and the history."""

_LAST_WORDS_BYTES = 1024


@dataclass
class _Session(Kept):
    reported: str | None = None
    """The process has reported this id, which is not the seat's yet."""
    is_unused: bool = False
    """True if the seat's id is one that we made up, for the next process to begin with."""
    failed_resumes: int = 0
    last_words: bytes | None = None
    """This is the end of the output, for as long as that could be a refusal to resume."""


class NextStart:
    def __init__(
        self, services: SeatServices, seat: Callable[[], Seat], save: Callable[[str], None]
    ) -> None:
        """`seat` returns the seat as it is now, and `save` gives it another session."""
        self._services = services
        self._seat = seat
        self._save = save
        self._kept = services.state.keep(("session", seat().uid), _Session())
        self._saved_at = float("-inf")
        self._saving: Timer | None = None
        if self._kept.reported is not None:
            self._saving = services.loop.after(0, self.save_report)

    def choose(self, config: SeatConfig, restarts: int) -> tuple[ProcessConfig, bool]:
        """Return the next process's program, and whether it resumes a session."""
        seat, kept, tool = self._seat(), self._kept, config.session
        resumes = (restarts > 0 or config.resumes) and not self._begins_under_same_id(config)
        if tool is None:
            resumes = resumes and config.resume_argv is not None
            argv = (resumes and config.resume_argv) or config.program.argv
        else:
            resumes = resumes and bool(seat.session) and not kept.is_unused
            template = tool.resume if resumes else tool.start
            chosen = [argument.replace(SESSION, seat.session or "") for argument in template]
            argv = [*tool.command, *chosen, *tool.arguments]
        env = config.program.env | {"COTAL_RESTARTS": str(restarts)}
        last = seat.directory if config.keeps_directory else None
        named = last if last and os.path.isdir(last) else config.program.cwd
        if sandbox := config.program.sandbox:
            # The sandbox must see the links on the way, since the agent may have made one.
            sandbox = sandbox.changed(directory=sandbox.directory or named)
        cwd = named if named is last else os.path.realpath(named)
        return config.program.changed(argv=argv, cwd=cwd, env=env, sandbox=sandbox), resumes

    def _begins_under_same_id(self, config: SeatConfig) -> bool:
        return config.named_session and self._kept.failed_resumes >= MAX_FAILED_RESUMES

    def note_start(self, config: SeatConfig) -> None:
        seat, kept, tool = self._seat(), self._kept, config.session
        if tool and seat.session and not seat.resumed and not self._begins_under_same_id(config):
            self._services.events.changed_session(seat)
        kept.is_unused = False
        kept.last_words = b"" if tool and tool.unknown else None

    def note_report(self, session: str) -> None:
        """Take the id that the process has reported. An empty one says that it has no session."""
        kept = self._kept
        if session == (self._seat().session or "" if kept.reported is None else kept.reported):
            return
        kept.reported = session
        if self._saving is None:
            due = max(time.monotonic(), self._saved_at + SAVED_EVERY_S)
            self._saving = self._services.loop.at(due, self.save_report)

    def save_report(self) -> None:
        if self._saving is not None:
            self._saving.cancel()
        session, self._kept.reported, self._saving = self._kept.reported, None, None
        if session is not None and session != self._seat().session:
            self._saved_at, self._kept.is_unused = time.monotonic(), False
            self._save(session)
            if session:
                self._services.events.changed_session(self._seat())

    def note_output(self, data: bytes, status: ProgramStatus | None) -> None:
        """Take the output of a process that resumes. Once it has begun a turn, it has resumed."""
        kept = self._kept
        if status is not None and status.turns:
            kept.last_words = None
        elif kept.last_words is not None:
            kept.last_words = (kept.last_words + data)[-_LAST_WORDS_BYTES:]

    def note_exit(self, config: SeatConfig, last_exit: ProcessExit, *, was_short: bool) -> bool:
        """Settle the next process's session. Return True if the tool did not know the last one."""
        self.save_report()
        seat, kept, events = self._seat(), self._kept, self._services.events
        failed = bool(seat.resumed and last_exit.code and last_exit.cause is None)
        is_unknown = failed and self._says_unknown(config)
        never_resumed = was_short or kept.last_words is not None
        counts = failed and never_resumed and not is_unknown
        kept.failed_resumes = kept.failed_resumes + 1 if counts else 0
        if is_unknown:
            events.gave_up_session(seat, f"the tool has no saved session {seat.session}")
        elif self._begins_under_same_id(config) and not (config.session and config.session.unknown):
            events.gave_up_session(seat, f"{MAX_FAILED_RESUMES} tries to resume it have failed")
        if config.session is not None and (is_unknown or seat.session == ""):
            kept.is_unused = config.named_session
            self._save(_new_uuid() if config.named_session else "")
        return is_unknown

    def _says_unknown(self, config: SeatConfig) -> bool:
        last_words = self._kept.last_words
        if not (last_words and config.session and config.session.unknown):
            return False
        pattern = config.session.unknown.replace(SESSION, re.escape(self._seat().session or ""))
        return re.search(pattern, last_words.decode(errors="replace")) is not None

    @property
    def problem(self) -> str | None:
        if self._kept.failed_resumes < MAX_FAILED_RESUMES:
            return None
        remedy = f"`cotal restart {self._seat().alias} --new-session` gives it up"
        return f"it keeps failing to resume its session; see its log, or {remedy}"

    def discard(self) -> None:
        self._kept.discard()


def _new_uuid() -> str:
    """Return a UUID of version 4. The module `uuid` would take as much memory as forty seats."""
    digits = os.urandom(16).hex()
    variant = "89ab"[int(digits[16], 16) % 4]
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-{variant}{digits[17:20]}-{digits[20:]}"
