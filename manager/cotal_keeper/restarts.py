"""Decide whether a seat's process is started again after an exit, and how soon."""

import random
import time
from dataclasses import dataclass

from cotal.text import format_duration
from cotal_keeper.protocol import ProcessExit, Seat, SeatConfig
from cotal_keeper.spawn import FIRST_SIZE
from cotal_keeper.state import Kept
from cotal_keeper.terminal_buffer import Size

HEALTHY_RUN_S = 5.0
FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 30.0
LOOP_CRASHES = 5
STABLE_RUN_S = 300.0
"""A process that has run for this long ends a crash loop, however it exits."""


def backoff_s(short_runs: int, jitter: float) -> float:
    """Return the wait before a restart. It doubles with `short_runs`; `jitter` is in [0, 1]."""
    if short_runs == 0:
        return 0
    return min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(short_runs - 1, 32)) * (1 - jitter / 2)


def _has_failed(last_exit: ProcessExit) -> bool:
    return last_exit.code != 0 or last_exit.cause is not None


@dataclass
class Progress(Kept):
    """Where a seat is in its round of starts and exits."""

    is_new: bool = True
    """True until the seat's first process has been tried."""
    process: str | None = None
    """This is the key of the process whose streams are open."""
    spawned_at: float = 0
    termination: tuple[str, str] | None = None
    """While the keeper itself is ending the process, this holds the cause and a detail."""
    ending_tree: bool = False
    restart_at: float = 0
    restarted_at: tuple[float, ...] = ()
    short_runs: int = 0
    is_excused: bool = False
    """True if the last process only refused a session. The next takes its place, at no cost."""
    size: Size = FIRST_SIZE
    """The terminal keeps its size across restarts."""
    dropped_bytes: int = 0
    signal_ids: tuple[str, ...] = ()
    """The next keeper knows a repeated request for a signal by these."""
    crashes: int = 0
    """This many processes in a row have crashed."""
    was_overdue: bool = False
    """True if a process was not ready in time, and none has been ready since."""

    @property
    def was_short(self) -> bool:
        return time.monotonic() - self.spawned_at < HEALTHY_RUN_S

    def count_start(self, config: SeatConfig) -> None:
        if not self.is_new and not self.is_excused and config.max_restarts is not None:
            self.restarted_at += (self.spawned_at,)
        self.is_new = self.is_excused = False

    def count_exit(self, last_exit: ProcessExit) -> bool:
        """Count an exit that a restart will follow. Return True if it begins a crash loop."""
        if time.monotonic() - self.spawned_at >= STABLE_RUN_S:
            self.crashes = 0
        self.crashes = self.crashes + 1 if _has_failed(last_exit) or self.was_short else 0
        return self.crashes == LOOP_CRASHES

    def note_readiness(self, seat: Seat) -> bool:
        """Return True if the seat is overdue for the first time since it was last ready."""
        is_news = seat.overdue and not self.was_overdue
        self.was_overdue = seat.overdue or (self.was_overdue and not seat.ready)
        return is_news

    def may_restart(self, config: SeatConfig, last_exit: ProcessExit) -> tuple[bool, str | None]:
        """Return whether another process may follow this exit and, if a limit forbids it, which."""
        if self.is_excused:
            return True, None
        failed = _has_failed(last_exit)
        if config.restart != "always" and not (config.restart == "on-failure" and failed):
            return False, None
        window_start = time.monotonic() - config.restart_window_s
        self.restarted_at = tuple(at for at in self.restarted_at if at >= window_start)
        if config.max_restarts is None or len(self.restarted_at) < config.max_restarts:
            return True, None
        window = format_duration(config.restart_window_s)
        return False, f"it reached its restart limit of {config.max_restarts} in {window}"

    def plan_restart(self) -> float:
        """Set `restart_at`, and return how long that is from now."""
        delay_s = 0.0
        if not self.is_excused:
            delay_s = backoff_s(self.short_runs, random.random())
            self.short_runs += 1
        self.restart_at = time.monotonic() + delay_s
        return delay_s
