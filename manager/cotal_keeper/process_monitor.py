"""Watch one process of a seat: its readiness, liveness, memory, deadline, conditions and status."""

import signal
import time
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from cotal.text import format_duration, format_size
from cotal_keeper import status_reports
from cotal_keeper.conditions import BLOCKED, Activeness, ConditionTracker
from cotal_keeper.console import Console
from cotal_keeper.liveness import LivenessCheck
from cotal_keeper.loop import Timer
from cotal_keeper.protocol import TRIAL_PENDING, ProgramStatus, SeatConfig
from cotal_keeper.readiness import POLLED_EVERY_S, ReadinessCheck
from cotal_keeper.services import SeatServices
from cotal_keeper.streams import ProcessStreams
from cotal_keeper.terminal_buffer import Size


class ProcessMonitor:
    def __init__(
        self,
        services: SeatServices,
        config: SeatConfig,
        process_key: str,
        spawned_at: float,
        streams: ProcessStreams,
        size: Size,
        report: Callable[..., None],
        terminate: Callable[[str, str], None],
        on_session: Callable[[str], None],
    ) -> None:
        """`report` is called with changes to the seat, `terminate` with a cause and a detail."""
        self._services = services
        self._config = config
        self._process_key = process_key
        self._spawned_at = spawned_at
        self._streams = streams
        self._size = size
        self._mark = services.trees.mark(config.uid)
        self._report = report
        self._terminate = terminate
        self._on_session = on_session
        self._readiness: ReadinessCheck | None = None
        self._liveness: LivenessCheck | None = None
        self._deadline: Timer | None = None
        self._checking = False
        self._on_trial = False
        loop, state = services.loop, services.state
        activeness = state.keep(("activeness", config.uid), Activeness(spawned_at))
        self.tracker = ConditionTracker(loop, activeness, config.stalled_after_s, report)
        services.trees.leaders.on_stop_or_continue[self._mark] = self._note_stop_or_continue
        self.console: Console | None = None
        """This is None until something needs it. A process with a terminal always has one."""
        if config.program.tty or state.has_inherited(process_key):
            self.open_console()

    def open_console(self) -> Console:
        if self.console is None:
            self.console = Console(
                self._services,
                self._config,
                self._process_key,
                self._spawned_at,
                self._streams,
                self._size,
                self._report,
                self._on_session,
            )
        return self.console

    @property
    def status(self) -> ProgramStatus | None:
        return self.console.status if self.console else None

    def facts(self) -> dict[str, Any]:
        """Return the fields of `Seat` that hold only while this process runs."""
        facts = self.tracker.facts()
        facts["sandbox"] = self._services.trees.sandbox_of(self._mark)
        return facts | self.console.facts() if self.console else facts

    def start(self, *, ready: bool, on_trial: bool = False, probed_from: float = 0) -> None:
        config, self._checking = self._config, True
        self._on_trial = on_trial
        if config.max_memory_bytes is not None:
            exceeded = partial(self._exceeded, config.max_memory_bytes)
            self._services.memory_limits.enforce(self._mark, config.max_memory_bytes, exceeded)
        if config.deadline_s is not None:
            what = f"it ran for longer than {format_duration(config.deadline_s)}"
            on_deadline = partial(self._terminate, "deadline", what)
            ends_at = self._spawned_at + config.deadline_s
            self._deadline = self._services.loop.at(ends_at, on_deadline)
        if ready or config.probe is None:
            self._start_liveness()
        else:
            since = max(self._spawned_at, probed_from)
            self._readiness = ReadinessCheck(
                self._services, config, config.probe, since, self._report, self._ready
            )

    def update(self, config: SeatConfig, *, ready: bool, on_trial: bool) -> None:
        """Check the process by new settings. If its probe is new and can be tried now, it is."""
        old, self._config = self._config, config
        if config.stalled_after_s != old.stalled_after_s:
            self.tracker.change_limit(config.stalled_after_s)
        if config.limits != old.limits:
            self._services.cgroups.set_limits(self._mark, config.limits)
        if config.patterns != old.patterns:
            self.tracker.note_screen({})
            io = self.open_console().io
            io.patterns = config.patterns
            io.notify_new_manager()
        checks = attrgetter("probe", "liveness", "max_memory_bytes")
        if not self._checking or checks(config) == checks(old):
            return
        self.stop_checks()
        on_trial = config.liveness is not None and (on_trial or config.liveness != old.liveness)
        self._report(trial=TRIAL_PENDING if on_trial else None)
        probe = config.probe
        if probe is None and not ready:
            self._report(**_passed())
        elif probe and probe != old.probe and (not ready or probe.kind in POLLED_EVERY_S):
            ready = False
            self._report(ready=False, ready_at=None, awaits=probe.kind, overdue=False, problem=None)
        elif ready:
            self._report(problem=None)
        self.start(ready=ready, on_trial=on_trial, probed_from=time.monotonic())

    def feed(self, data: bytes) -> None:
        self.tracker.note_output()
        if self.console is not None or status_reports.ESCAPE in data:
            self.open_console().feed(data)
        if self._readiness is not None:
            self._readiness.feed(data)

    def note_screen(self, matches: Mapping[str, str]) -> None:
        """Take the screen's conditions, each with the line that shows it."""
        has_said_so = self.status is not None and self.status.state == BLOCKED
        if BLOCKED in matches and BLOCKED not in self.tracker and not has_said_so:
            self._services.events.reported(self._config, BLOCKED, "screen", matches[BLOCKED])
        self.tracker.note_screen(matches)

    def signal(self, number: int) -> bool:
        """Send a signal to the main process. Return False if that has exited."""
        trees = self._services.trees
        if not trees.signal_main(self._mark, number):
            return False
        console = self.open_console()
        if console.full_screen and number in (signal.SIGSTOP, signal.SIGCONT):
            trees.signal_group(self._mark, number)  # The tool may be the child of a launcher.
        console.suspension.note_signal(number)
        return True

    def pass_probe(self) -> None:
        if self._readiness is not None:
            self._readiness.succeed()

    def lift_suspension(self) -> None:
        if self.console is not None:
            self.console.suspension.lift()

    def stop_checks(self) -> None:
        """Stop the probes and limits while the tree is ended. Input and output still work."""
        self._checking = False
        self._services.memory_limits.release(self._mark)
        for check in (self._readiness, self._liveness, self._deadline):
            if check is not None:
                check.cancel()
        self._readiness = self._liveness = self._deadline = None

    def close(self) -> None:
        self.tracker.cancel()
        self._services.trees.leaders.on_stop_or_continue.pop(self._mark, None)
        if self.console is not None:
            self.console.close()
        self._services.on_closed(self._config.alias, self.console.io if self.console else None)

    def _note_stop_or_continue(self) -> None:
        self.open_console().suspension.look()

    def _ready(self) -> None:
        self._report(**_passed())
        self._start_liveness()

    def _start_liveness(self) -> None:
        config, on_dead = self._config, partial(self._terminate, "liveness")
        if config.liveness is not None:
            self._liveness = LivenessCheck(
                self._services, config, config.liveness, self._report, on_dead, self._on_trial
            )

    def _exceeded(self, limit: int, used: int) -> None:
        what = f"it used {format_size(used)}, over its ceiling of {format_size(limit)}"
        self._terminate("memory", what)


def _passed() -> dict[str, Any]:
    return {
        "ready": True,
        "ready_at": time.time(),
        "awaits": None,
        "overdue": False,
        "problem": None,
    }
