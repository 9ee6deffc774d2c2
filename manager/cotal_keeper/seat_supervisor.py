"""Supervise one seat: start its process, restart it by its policy, and end it."""

import random
import signal
import time
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any, Self

from cotal.text import format_duration
from cotal_keeper import protocol
from cotal_keeper.loop import Callback, Timer, guarded, report
from cotal_keeper.process_io import ProcessIO
from cotal_keeper.process_monitor import ProcessMonitor
from cotal_keeper.protocol import Activity, EndReason, ProcessExit, Refused, Seat, SeatConfig
from cotal_keeper.records import SeatRecord
from cotal_keeper.services import SeatServices
from cotal_keeper.spawn import FIRST_SIZE, ProcessStreams

HEALTHY_RUN_S = 5.0
FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 30.0

_CANNOT_EXECUTE = 127
_MAX_FAILED_RESUMES = 3
_NOT_READY = {"ready": False, "ready_at": None, "awaits": None, "overdue": False}


def backoff_s(short_runs: int, jitter: float) -> float:
    """Return the wait before a restart. It doubles with `short_runs`; `jitter` is in [0, 1]."""
    if short_runs == 0:
        return 0
    return min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(short_runs - 1, 32)) * (1 - jitter / 2)


class SeatSupervisor:
    """At any time the seat's process runs, its tree is being ended, a restart is scheduled, or
    the seat is gone. No process starts until the previous tree is proved gone.
    """

    def __init__(
        self, services: SeatServices, record: SeatRecord, config: SeatConfig | None
    ) -> None:
        self._services = services
        self._record = record
        self._config = config
        self._mark = services.trees.mark(record.seat.uid)
        self._log = services.log_of(record.seat.alias)
        self._streams: ProcessStreams | None = None
        self._restart: Timer | None = None
        self._monitor: ProcessMonitor | None = None
        self._termination: tuple[str, str] | None = None
        """While the keeper itself is ending the process, this holds the cause and a detail."""
        self._failed_resumes = 0
        self._resuming = False
        self.size = FIRST_SIZE
        """The terminal keeps its size across restarts."""
        self._restarted_at: deque[float] = deque()
        self._ending_tree = False
        self._short_runs = 0
        self._spawned_at = 0.0
        self._waiters: list[Callback | None] = []

    @classmethod
    def start(cls, services: SeatServices, config: SeatConfig) -> Self:
        seat = Seat(config.alias, config.uid, Activity.BACKOFF, actor=config.actor)
        record = SeatRecord(seat, config.grace_s, config.origin, signal.Signals[config.stop_signal])
        supervisor = cls(services, record, config)
        try:
            # The record comes first: a process without one could never be found again.
            services.records.save(record)
        except OSError as error:
            why = f"cannot write the seat record: {error.strerror}"
            raise Refused(protocol.Refusal.CANNOT_START, why) from None
        try:
            supervisor._spawn(config, restarts=0)
        except Refused as refusal:
            if config.must_start:
                services.records.remove(seat)
                raise
            supervisor._could_not_spawn(config, refusal)
        return supervisor

    @classmethod
    def inherit(cls, services: SeatServices, record: SeatRecord) -> Self:
        """Take over a dead keeper's seat and end it, because its streams died with that keeper."""
        supervisor = cls(services, record, config=None)
        services.trees.end(services.trees.mark(record.seat.uid, hook=True), 0, None, inherited=True)
        supervisor._end_tree(inherited=True)
        return supervisor

    @property
    def seat(self) -> Seat:
        facts = self.monitor.tracker.facts() if self.monitor else {}
        if not self._log.dropped_bytes and not any(facts.values()):
            return self._record.seat
        return replace(self._record.seat, dropped_bytes=self._log.dropped_bytes, **facts)

    @property
    def monitor(self) -> ProcessMonitor | None:
        """Return the monitor of the running process, or None if no process runs."""
        return self._monitor if self._record.seat.pid else None

    @property
    def io(self) -> ProcessIO | None:
        """Return the process's I/O, which outlasts it until its tree's last output is read."""
        return self._monitor.io if self._monitor else None

    @property
    def origin(self) -> str | None:
        return self._record.origin

    @property
    def depth(self) -> int:
        return self._config.depth if self._config else 0

    def end(self, fate: EndReason, on_gone: Callback | None = None) -> None:
        seat = self._record.seat
        if seat.activity is Activity.GONE:
            guarded(on_gone)
            return
        self._waiters.append(on_gone)
        if self._restart is not None:
            self._restart.cancel()
        self._change(
            fate=seat.fate or fate, activity=Activity.ENDING, next_start_at=None, **_NOT_READY
        )
        self._save()
        self._end_tree()

    def pass_probe(self, kind: str) -> None:
        if self._monitor is not None and self._record.seat.awaits == kind:
            self._monitor.pass_probe()

    def _spawn(self, config: SeatConfig, restarts: int) -> None:
        self._spawned_at = time.monotonic()
        program, on_exit = self._program(config, restarts), partial(self._exited, config)
        pid, self._streams = self._services.spawner.spawn(
            program, self._mark, self._write, on_exit, self.size
        )
        self._monitor = ProcessMonitor(
            self._services,
            config,
            restarts,
            self._streams,
            self.size,
            self._change,
            self._terminate,
        )
        self._change(
            activity=Activity.RUNNING,
            pid=pid,
            started_at=time.time(),
            restarts=restarts,
            next_start_at=None,
            problem=None,
            ready=config.probe is None,
            ready_at=None if config.probe else time.time(),
            awaits=config.probe.kind if config.probe else None,
        )
        self._services.events.started(self._record.seat)
        self._monitor.start()

    def _program(self, config: SeatConfig, restarts: int) -> protocol.ProcessConfig:
        # A session that was never saved cannot be resumed, so repeated failures start it afresh.
        gives_up = config.named_session and self._failed_resumes >= _MAX_FAILED_RESUMES
        self._resuming = (restarts > 0 or config.resumes) and not gives_up
        argv = (self._resuming and config.resume_argv) or config.program.argv
        env = config.program.env | {"COTAL_RESTARTS": str(restarts)}
        return replace(config.program, argv=argv, env=env)

    def _terminate(self, cause: str, detail: str) -> None:
        self._termination = (cause, detail)
        self._change(problem=f"being ended: {detail}", **_NOT_READY)
        self._end_tree()

    def _respawn(self, config: SeatConfig) -> None:
        self._restart = None
        self._restarted_at.append(time.monotonic())
        try:
            self._spawn(config, self._record.seat.restarts + 1)
        except Refused as refusal:
            self._could_not_spawn(config, refusal)
        self._save()

    def _could_not_spawn(self, config: SeatConfig, refusal: Refused) -> None:
        self._exited(config, ProcessExit(time.time(), code=_CANNOT_EXECUTE), str(refusal))

    def _exited(
        self, config: SeatConfig, last_exit: ProcessExit, problem: str | None = None
    ) -> None:
        fate = self._record.seat.fate
        if self._termination is not None:
            (cause, problem), self._termination = self._termination, None
            last_exit = replace(last_exit, cause=cause, detail=problem)
        failed = last_exit.code != 0 or last_exit.cause is not None
        again = config.restart == "always" or (config.restart == "on-failure" and failed)
        if fate is None and again and self._has_used_its_restarts(config):
            window = format_duration(config.restart_window_s)
            problem = f"it reached its restart limit of {config.max_restarts} in {window}"
            again = False
        if fate is None and not again:
            fate = EndReason.FINISHED
        if time.monotonic() - self._spawned_at >= HEALTHY_RUN_S:
            self._short_runs = self._failed_resumes = 0
        else:
            refused = self._resuming and last_exit.code and last_exit.cause is None
            self._failed_resumes = self._failed_resumes + 1 if refused else 0
        self._services.events.exited(self._record.seat, last_exit, problem)
        self._change(
            activity=Activity.ENDING if fate else Activity.BACKOFF,
            fate=fate,
            pid=None,
            started_at=None,
            last_exit=last_exit,
            problem=problem,
            **_NOT_READY,
        )
        if fate not in (None, EndReason.ENDED):  # An ended seat's exit goes in the answer.
            self._save()
        self._end_tree()

    def _has_used_its_restarts(self, config: SeatConfig) -> bool:
        window_start = time.monotonic() - config.restart_window_s
        while self._restarted_at and self._restarted_at[0] < window_start:
            self._restarted_at.popleft()
        return config.max_restarts is not None and len(self._restarted_at) >= config.max_restarts

    def _end_tree(self, *, inherited: bool = False) -> None:
        if self._monitor is not None:
            self._monitor.stop_checks()
        if not self._ending_tree:
            self._ending_tree = True
            grace_s, stop_signal = self._record.grace_s, self._record.stop_signal
            self._services.trees.end(
                self._mark, grace_s, self._tree_ended, inherited=inherited, stop_signal=stop_signal
            )

    def _tree_ended(self) -> None:
        self._ending_tree = False
        if self._streams is not None:
            self._streams.close()
            self._streams = None
        if self._monitor is not None:
            self._monitor.close()
            self._monitor = None
        if self._config is not None and self._record.seat.fate is None:
            self._plan_restart(self._config)
            return
        self._change(activity=Activity.GONE)
        while self._waiters:
            guarded(self._waiters.pop())

    def _plan_restart(self, config: SeatConfig) -> None:
        delay_s = backoff_s(self._short_runs, random.random())
        self._short_runs += 1
        self._restart = self._services.loop.after(delay_s, partial(self._respawn, config))
        if delay_s:
            self._change(next_start_at=time.time() + delay_s)
            self._save()

    def _write(self, data: bytes) -> None:
        self._log.write(data)
        if self._monitor is not None:
            self._monitor.feed(data)
        self._services.on_output(self._record.seat.alias)

    def _change(self, **changes: Any) -> None:
        self._record = replace(self._record, seat=replace(self._record.seat, **changes))
        self._services.on_change(self.seat)

    def _save(self) -> None:
        try:
            self._services.records.save(self._record)
        except OSError as error:
            report(f"cannot update the seat record of {self._record.seat.alias}: {error.strerror}")
