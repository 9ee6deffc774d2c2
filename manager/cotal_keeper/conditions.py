"""Track when a process was last active, and whether it is stalled, blocked or waiting."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cotal.text import format_duration
from cotal_keeper.loop import Loop, Timer
from cotal_keeper.state import Kept

BLOCKED = "blocked"
STALLED = "stalled"


@dataclass
class Activeness(Kept):
    active_at: float
    output_at: float | None = None
    progress: tuple[float, str] | None = None
    conditions: dict[str, tuple[float, str]] = field(default_factory=dict)


class ConditionTracker:
    """Calls `on_condition` whenever a condition begins, ends or changes its detail."""

    def __init__(
        self,
        loop: Loop,
        kept: Activeness,
        stalled_after_s: float | None,
        on_condition: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._kept = kept
        self._stalled_after_s = stalled_after_s
        self._on_condition = on_condition
        self._stall_timer: Timer | None = None
        if STALLED not in kept.conditions:
            self._await_stall()

    def __contains__(self, kind: str) -> bool:
        return kind in self._kept.conditions

    def facts(self) -> dict[str, Any]:
        """Return the fields of `Seat` that this tracker supplies."""
        kept, conditions = self._kept, self._kept.conditions or None
        return {"output_at": kept.output_at, "progress": kept.progress, "conditions": conditions}

    def note_output(self) -> None:
        self._kept.output_at = time.time()
        self._was_active(age_s=0)

    def note_progress(self, text: str, age_s: float) -> None:
        self._kept.progress = (time.time() - age_s, text)
        self._was_active(age_s)

    def note_screen(self, matches: Mapping[str, str]) -> None:
        """Replace the screen's conditions. `matches` maps each to the line that shows it."""
        now, before = time.time(), self._kept.conditions
        stall = {kind: fact for kind, fact in before.items() if kind == STALLED}
        shown = {kind: (before.get(kind, [now])[0], line) for kind, line in matches.items()}
        self._set(stall | shown)

    def change_limit(self, stalled_after_s: float | None) -> None:
        if self._stall_timer is not None:
            self._stall_timer.cancel()
        self._stalled_after_s = stalled_after_s
        self._set({kind: fact for kind, fact in self._kept.conditions.items() if kind != STALLED})
        self._await_stall()

    def cancel(self) -> None:
        self._kept.discard()
        if self._stall_timer is not None:
            self._stall_timer.cancel()

    def _set(self, conditions: dict[str, tuple[float, str]]) -> None:
        if conditions != self._kept.conditions:
            self._kept.conditions = conditions
            self._on_condition()

    def _was_active(self, age_s: float) -> None:
        kept = self._kept
        kept.active_at = max(kept.active_at, time.monotonic() - age_s)
        if STALLED in kept.conditions and age_s < (self._stalled_after_s or 0):
            self._await_stall()
            self._set({kind: fact for kind, fact in kept.conditions.items() if kind != STALLED})

    def _await_stall(self) -> None:
        if self._stalled_after_s is not None:
            check = partial(self._check_stall, self._stalled_after_s)
            self._stall_timer = self._loop.at(self._kept.active_at + self._stalled_after_s, check)

    def _check_stall(self, after_s: float) -> None:
        if time.monotonic() < self._kept.active_at + after_s:
            self._await_stall()
        else:
            what = f"no output or progress in {format_duration(after_s)}"
            self._set(self._kept.conditions | {STALLED: (time.time(), what)})
