"""Continue a program that has suspended itself at Ctrl-Z, and notice one that was stopped.

An agent has no shell above it to which it could return. The kernel knows that, and discards the
SIGTSTP that a program sends itself. Some programs carry on at once. Others have put the terminal
back into line mode, and wait for the SIGCONT of a `fg` that never comes. A few use SIGSTOP, which
does stop them. So for a while after that key, we look for either sign, and answer with SIGCONT.

A stop that has any other cause is someone's wish, and is only shown. Nothing is polled unless a
key, a signal or a SIGCHLD has given a reason to, or the process is known to be stopped.
"""

import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.loop import Timer
from cotal_keeper.services import SeatServices
from cotal_keeper.state import Kept
from cotal_keeper.streams import ProcessStreams

_CTRL_Z = re.compile(rb"\x1a|\x1b\[(?:122(?::\d*)*;(?:5|69|133|197)(?::[12])?u|27;5;122~)")
"""The key as a byte, in the kitty protocol (also with Caps Lock or Num Lock), and in xterm's."""
_WATCHED_FOR_S = 30.0
_LOOK_EVERY_S = 0.05
_LOOK_WHILE_STOPPED_S = 1.0


@dataclass
class _Suspension(Kept):
    is_stopped: bool = False
    watched_until: float = 0
    """Until this time, or until the change that is expected has come, we look often."""
    after_key: bool = False
    was_raw: bool = False
    awaits_us: bool = False


class SuspensionWatch:
    def __init__(
        self,
        services: SeatServices,
        process_key: str,
        mark: int,
        streams: ProcessStreams,
        on_change: Callable[[], None],
    ) -> None:
        self._loop = services.loop
        self._trees = services.trees
        self._mark = mark
        self._streams = streams
        self._on_change = on_change
        self._kept = services.state.keep(("suspension", process_key), _Suspension())
        self._next: Timer | None = None
        self._plan_look()

    @property
    def is_stopped(self) -> bool:
        return self._kept.is_stopped

    @property
    def is_away(self) -> bool:
        """True if the program is stopped, or has yet to come back from Ctrl-Z."""
        return self._kept.is_stopped or self._kept.awaits_us

    def note_keys(self, data: bytes) -> None:
        """Call this before the keys are written to the terminal."""
        kept = self._kept
        if _CTRL_Z.search(data) and not kept.is_stopped:
            was_raw = self._streams.is_raw() or (kept.after_key and kept.was_raw)
            kept.after_key, kept.was_raw = True, was_raw
            self._watch()

    def note_signal(self, number: int) -> None:
        """Call this after an operator has sent the process a signal."""
        if number in (signal.SIGSTOP, signal.SIGCONT, signal.SIGTSTP):
            self._kept.after_key = False
            self._watch()

    def lift(self) -> None:
        """Continue a stopped program that is to end. Its main process may wait for the others."""
        if self._kept.is_stopped:
            self._trees.signal_group(self._mark, signal.SIGCONT)

    def cancel(self) -> None:
        self._kept.discard()
        if self._next is not None:
            self._next.cancel()

    def _watch(self) -> None:
        self._kept.watched_until = time.monotonic() + _WATCHED_FOR_S
        self._plan_look()

    def _plan_look(self) -> None:
        if self._next is not None:
            self._next.cancel()
        if self._kept.watched_until:
            self._next = self._loop.after(_LOOK_EVERY_S, self.look)
        elif self._kept.is_stopped:
            self._next = self._loop.after(_LOOK_WHILE_STOPPED_S, self.look)

    def look(self) -> None:
        """Call this also when the process's parent is told that it has stopped or continued."""
        kept, main = self._kept, self._trees.main_process(self._mark)
        is_stopped = main is not None and main.stopped
        is_late = time.monotonic() > kept.watched_until
        awaits_us = (
            kept.after_key
            and not is_late
            and (is_stopped or (kept.was_raw and not self._streams.is_raw()))
        )
        if awaits_us:
            # This is repeated, since the program may not be waiting for the signal yet.
            self._trees.signal_group(self._mark, signal.SIGCONT)
        found = (is_stopped and not awaits_us, awaits_us)
        has_changed = found != (kept.is_stopped, kept.awaits_us)
        kept.is_stopped, kept.awaits_us = found
        if is_late or (has_changed and not awaits_us):
            kept.after_key, kept.watched_until = False, 0
        if has_changed:
            self._on_change()
        self._plan_look()
