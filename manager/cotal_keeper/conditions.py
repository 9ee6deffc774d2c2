"""Track when a process was last active, and whether it is stalled, blocked or waiting."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from cotal.text import format_duration
from cotal_keeper.loop import Loop, Timer

STALLED = "stalled"


class ConditionTracker:
    """Calls `on_condition` whenever a condition begins, ends or changes its detail."""

    def __init__(
        self, loop: Loop, stalled_after_s: float | None, on_condition: Callable[[], None]
    ) -> None:
        self._loop = loop
        self._stalled_after_s = stalled_after_s
        self._on_condition = on_condition
        self._active_at = time.monotonic()
        self._output_at: float | None = None
        self._progress: tuple[float, str] | None = None
        self._conditions: dict[str, tuple[float, str]] = {}
        self._stall_timer: Timer | None = None
        self._check_stall()

    def facts(self) -> dict[str, Any]:
        """Return the fields of `Seat` that this tracker supplies."""
        conditions = dict(self._conditions) or None
        return {"output_at": self._output_at, "progress": self._progress, "conditions": conditions}

    def note_output(self) -> None:
        self._output_at = time.time()
        self._was_active(age_s=0)

    def note_progress(self, text: str, age_s: float) -> None:
        self._progress = (time.time() - age_s, text)
        self._was_active(age_s)

    def note_screen(self, matches: Mapping[str, str]) -> None:
        """Replace the screen's conditions. `matches` maps each to the line that shows it."""
        now, before = time.time(), self._conditions
        self._conditions = {kind: fact for kind, fact in before.items() if kind == STALLED} | {
            kind: (before[kind][0] if kind in before else now, line)
            for kind, line in matches.items()
        }
        if self._conditions != before:
            self._on_condition()

    def cancel(self) -> None:
        if self._stall_timer is not None:
            self._stall_timer.cancel()

    def _was_active(self, age_s: float) -> None:
        self._active_at = max(self._active_at, time.monotonic() - age_s)
        if STALLED in self._conditions and age_s < (self._stalled_after_s or 0):
            del self._conditions[STALLED]
            self._check_stall()
            self._on_condition()

    def _check_stall(self) -> None:
        if self._stalled_after_s is None:
            return
        left_s = self._active_at + self._stalled_after_s - time.monotonic()
        if left_s > 0:
            self._stall_timer = self._loop.after(left_s, self._check_stall)
        else:
            what = f"no output or progress in {format_duration(self._stalled_after_s)}"
            self._conditions[STALLED] = (time.time(), what)
            self._on_condition()
