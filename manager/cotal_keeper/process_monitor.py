"""Watch one process of a seat: its readiness, liveness, memory, deadline and conditions."""

import time
from collections.abc import Callable
from functools import partial

from cotal.text import format_duration, format_size
from cotal_keeper.conditions import Activeness, ConditionTracker
from cotal_keeper.input_writer import InputWriter
from cotal_keeper.liveness import LivenessCheck
from cotal_keeper.loop import Timer
from cotal_keeper.process_io import ProcessIO
from cotal_keeper.protocol import SeatConfig
from cotal_keeper.readiness import ReadinessCheck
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
    ) -> None:
        """`report` is called with changes to the seat, `terminate` with a cause and a detail."""
        self._services = services
        self._config = config
        self._spawned_at = spawned_at
        self._mark = services.trees.mark(config.uid)
        self._report = report
        self._terminate = terminate
        self._readiness: ReadinessCheck | None = None
        self._liveness: LivenessCheck | None = None
        self._deadline: Timer | None = None
        loop, state = services.loop, services.state
        activeness = state.keep(("activeness", config.uid), Activeness(spawned_at))
        self.tracker = ConditionTracker(loop, activeness, config.stalled_after_s, report)
        writer = InputWriter(
            loop, state, services.input_stage, process_key, spawned_at, *streams.input()
        )
        self.io = ProcessIO(
            state,
            process_key,
            (streams, writer),
            size if config.program.tty else None,
            config.patterns,
            partial(services.on_render_due, config.alias),
        )

    @property
    def full_screen(self) -> bool:
        return self._config.full_screen and self._config.program.tty

    def start(self, *, ready: bool) -> None:
        config = self._config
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
            self._readiness = ReadinessCheck(
                self._services, config, config.probe, self._spawned_at, self._report, self._ready
            )

    def feed(self, data: bytes) -> None:
        self.tracker.note_output()
        self.io.feed(data)
        if self._readiness is not None:
            self._readiness.feed(data)

    def pass_probe(self) -> None:
        if self._readiness is not None:
            self._readiness.succeed()

    def stop_checks(self) -> None:
        """Stop the probes and limits while the tree is ended. Input and output still work."""
        self._services.memory_limits.release(self._mark)
        for check in (self._readiness, self._liveness, self._deadline):
            if check is not None:
                check.cancel()

    def close(self) -> None:
        self.tracker.cancel()
        self.io.close()
        self._services.on_closed(self._config.alias, self.io)

    def _ready(self) -> None:
        self._report(ready=True, ready_at=time.time(), awaits=None, overdue=False, problem=None)
        self._start_liveness()

    def _start_liveness(self) -> None:
        config, on_dead = self._config, partial(self._terminate, "liveness")
        if config.liveness is not None:
            self._liveness = LivenessCheck(
                self._services, config, config.liveness, self._report, on_dead
            )

    def _exceeded(self, limit: int, used: int) -> None:
        what = f"it used {format_size(used)}, over its ceiling of {format_size(limit)}"
        self._terminate("memory", what)
