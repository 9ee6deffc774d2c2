"""Supervise one seat: start its process, restart it by its policy, and end it."""

import os
import random
import signal
import time
from dataclasses import dataclass, replace
from typing import Any, Self

from cotal.text import format_duration
from cotal_keeper import protocol
from cotal_keeper.loop import FIRST, Callback, Timer, guarded
from cotal_keeper.process_io import ProcessIO
from cotal_keeper.process_monitor import ProcessMonitor
from cotal_keeper.protocol import (
    Activity,
    EndReason,
    ProcessExit,
    Refusal,
    Refused,
    Seat,
    SeatConfig,
)
from cotal_keeper.records import SeatRecord
from cotal_keeper.services import SeatServices
from cotal_keeper.spawn import FIRST_SIZE
from cotal_keeper.standby import report
from cotal_keeper.state import Kept
from cotal_keeper.streams import ProcessStreams, Sink
from cotal_keeper.terminal_buffer import Size

HEALTHY_RUN_S = 5.0
FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 30.0

_CANNOT_EXECUTE = 127
_MAX_FAILED_RESUMES = 3
_REMEMBERED_SIGNALS = 16
_UNKNOWN_STATUS = "its exit status is unknown: it had outlived both a keeper and a standby"
_NOT_READY = {"ready": False, "ready_at": None, "awaits": None, "overdue": False, "trial": None}


def backoff_s(short_runs: int, jitter: float) -> float:
    """Return the wait before a restart. It doubles with `short_runs`; `jitter` is in [0, 1]."""
    if short_runs == 0:
        return 0
    return min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(short_runs - 1, 32)) * (1 - jitter / 2)


def _probed_in(directory: str | None, config: SeatConfig) -> SeatConfig:
    """Keep the probes where the process is. A link in `cwd` may be moved while it runs."""
    return replace(config, program=replace(config.program, cwd=directory or config.program.cwd))


@dataclass
class _Progress(Kept):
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
    resuming: bool = False
    failed_resumes: int = 0
    size: Size = FIRST_SIZE
    """The terminal keeps its size across restarts."""
    dropped_bytes: int = 0
    signal_ids: tuple[str, ...] = ()
    """The next keeper knows a repeated request for a signal by these."""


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
        self._uid = record.seat.uid
        self._progress = services.state.keep(("progress", self._uid), _Progress())
        self._mark = services.trees.mark(self._uid)
        self._log = services.log_of(record.seat.alias)
        self._log.dropped_bytes = self._progress.dropped_bytes
        self._sink = Sink(self._log, self._feed)
        self._streams: ProcessStreams | None = None
        self._restart: Timer | None = None
        self._monitor: ProcessMonitor | None = None
        self._waiters: list[Callback | None] = []
        services.state.put(("seat", self._uid), self._snapshot)

    @classmethod
    def start(cls, services: SeatServices, record: SeatRecord, config: SeatConfig) -> Self:
        supervisor = cls(services, record, config)
        services.state.put(("config", config.uid), config.frame)
        try:
            supervisor._spawn()
        except Refused as refusal:
            if config.must_start:
                supervisor.forget()
                raise
            supervisor._could_not_spawn(refusal)
        return supervisor

    @classmethod
    def resume(cls, services: SeatServices, record: SeatRecord) -> Self:
        """Carry on with a seat from the last keeper's state."""
        frame = services.state.get(("config", record.seat.uid))
        config = SeatConfig.parse(frame) if frame else None
        supervisor = cls(services, record, config)
        progress = supervisor._progress
        if config is not None:
            services.state.put(("config", config.uid), config.frame)
            supervisor._resume_process(config)
        if progress.ending_tree:
            progress.ending_tree = False
            supervisor._end_tree(inherited=True)
        return supervisor

    def _resume_process(self, config: SeatConfig) -> None:
        services, progress, seat = self._services, self._progress, self._record.seat
        if progress.process is not None:
            streams = services.spawner.resume(
                progress.process, seat.pid, self._mark, self._sink, self._exited
            )
            monitor = self._watch(config, progress.process, streams, seat.directory)
            if not progress.ending_tree:
                monitor.start(ready=seat.ready, on_trial=seat.trial is not None)
        elif seat.activity is Activity.BACKOFF and not progress.ending_tree:
            interrupted = progress.is_new or services.spawner.was_starting(self._next_process()[0])
            moment = FIRST if interrupted else progress.restart_at
            self._restart = services.loop.at(moment, self._respawn)

    @classmethod
    def inherit(cls, services: SeatServices, record: SeatRecord) -> Self:
        """End a seat that only its record tells of, because its streams died with its keeper."""
        supervisor = cls(services, record, config=None)
        services.trees.end(services.trees.mark(record.seat.uid, hook=True), 0, None, inherited=True)
        supervisor._end_tree(inherited=True)
        return supervisor

    def forget(self) -> None:
        self._services.records.remove(self._record.seat)
        self._services.state.drop(("seat", self._uid))
        self._services.state.drop(("config", self._uid))
        self._progress.discard()

    def _snapshot(self) -> protocol.Frame:
        return self._record.frame()

    @property
    def seat(self) -> Seat:
        facts = self.monitor.facts() if self.monitor else {}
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

    def keep_size(self, size: Size) -> None:
        if size != self._progress.size:
            self._progress.size = size
            self._log.note_size(size, is_start=False)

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

    def signal(self, name: str, signal_id: str, requester: str | None) -> None:
        progress = self._progress
        if signal_id in progress.signal_ids:
            return
        if not self._services.trees.signal_main(self._mark, signal.Signals[name]):
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        progress.signal_ids = (*progress.signal_ids, signal_id)[-_REMEMBERED_SIGNALS:]
        self._services.events.signalled(self._record.seat, name, requester)

    def update(self, settings: protocol.Frame, cwd: str, checksum: int) -> None:
        """Take new values for all of `protocol.UPDATABLE`, and leave the process running."""
        if self._config is None or self._record.seat.fate is not None:
            return
        kept = {k: v for k, v in self._config.frame().items() if k not in protocol.UPDATABLE}
        kept["program"] |= {"cwd": cwd}
        config = SeatConfig.parse(settings | kept)
        record = SeatRecord.of(self._record.seat, config)
        self._services.records.save(record)
        self._config, self._record = config, record
        self._services.state.put(("config", config.uid), config.frame)
        self._change(updated_to=checksum)
        if self._monitor is not None:
            seat = record.seat
            probed = _probed_in(seat.directory, config)
            self._monitor.update(probed, ready=seat.ready, on_trial=seat.trial is not None)

    @property
    def _settings(self) -> SeatConfig:
        if self._config is None:
            raise RuntimeError("a seat that only its record tells of has no process of ours")
        return self._config

    def _spawn(self) -> None:
        """Start the next process. Nothing is counted until it has started, or failed to."""
        spawner, progress, config = self._services.spawner, self._progress, self._settings
        process, restarts = self._next_process()
        program = self._program(config, restarts)
        if not spawner.was_starting(process):
            progress.spawned_at = time.monotonic()
        try:
            self._services.listeners.take(config.alias, program.sockets or ())
            pid, streams = spawner.spawn(
                process, program, self._mark, self._sink, self._exited, progress.size
            )
        finally:
            if not progress.is_new and config.max_restarts is not None:
                progress.restarted_at += (progress.spawned_at,)
            progress.is_new = False
        progress.process = process
        monitor = self._watch(config, process, streams, program.cwd)
        self._change(
            activity=Activity.RUNNING,
            pid=pid,
            started_at=time.time(),
            directory=program.cwd,
            restarts=restarts,
            next_start_at=None,
            problem=None,
            ready=config.probe is None,
            ready_at=None if config.probe else time.time(),
            awaits=config.probe.kind if config.probe else None,
        )
        self._services.events.started(self._record.seat)
        self._log.note_size(progress.size if program.tty else None, is_start=True)
        if pid is None:
            self._exited(ProcessExit(time.time()))
        else:
            monitor.start(ready=False)

    def _next_process(self) -> tuple[str, int]:
        """Return its key, and the number of restarts that it makes."""
        restarts = 0 if self._progress.is_new else self._record.seat.restarts + 1
        return f"{self._uid}.{restarts}", restarts

    def _watch(
        self, config: SeatConfig, process: str, streams: ProcessStreams, directory: str | None
    ) -> ProcessMonitor:
        self._streams = streams
        self._monitor = ProcessMonitor(
            self._services,
            _probed_in(directory, config),
            process,
            self._progress.spawned_at,
            streams,
            self._progress.size,
            self._change,
            self._terminate,
        )
        return self._monitor

    def _program(self, config: SeatConfig, restarts: int) -> protocol.ProcessConfig:
        # A session that was never saved cannot be resumed, so repeated failures start it afresh.
        progress = self._progress
        gives_up = config.named_session and progress.failed_resumes >= _MAX_FAILED_RESUMES
        progress.resuming = (restarts > 0 or config.resumes) and not gives_up
        argv = (progress.resuming and config.resume_argv) or config.program.argv
        env = config.program.env | {"COTAL_RESTARTS": str(restarts)}
        last = self._record.seat.directory if config.keeps_directory else None
        cwd = last if last and os.path.isdir(last) else os.path.realpath(config.program.cwd)
        return replace(config.program, argv=argv, cwd=cwd, env=env)

    def _terminate(self, cause: str, detail: str) -> None:
        self._progress.termination = (cause, detail)
        self._change(problem=f"being ended: {detail}", **_NOT_READY)
        self._end_tree()

    def _respawn(self) -> None:
        self._restart, config = None, self._settings
        must_start = config.must_start and self._progress.is_new
        try:
            self._spawn()
        except Refused as refusal:
            if must_start:  # The last keeper died before it could refuse. The request is repeated.
                self.forget()
                self._services.on_withdrawn(config.alias)
                return
            self._could_not_spawn(refusal)
        self._save()

    def _could_not_spawn(self, refusal: Refused) -> None:
        self._exited(ProcessExit(time.time(), code=_CANNOT_EXECUTE), str(refusal))

    def _exited(self, last_exit: ProcessExit, problem: str | None = None) -> None:
        fate, progress, config = self._record.seat.fate, self._progress, self._settings
        if last_exit.code is None and last_exit.signal is None:
            problem = _UNKNOWN_STATUS
            last_exit = replace(last_exit, detail=problem)
        if progress.termination is not None:
            (cause, problem), progress.termination = progress.termination, None
            last_exit = replace(last_exit, cause=cause, detail=problem)
        failed = last_exit.code != 0 or last_exit.cause is not None
        again = config.restart == "always" or (config.restart == "on-failure" and failed)
        if fate is None and again and self._has_used_its_restarts(config):
            window = format_duration(config.restart_window_s)
            problem = f"it reached its restart limit of {config.max_restarts} in {window}"
            again = False
        if fate is None and not again:
            fate = EndReason.FINISHED
        if time.monotonic() - progress.spawned_at >= HEALTHY_RUN_S:
            progress.short_runs = progress.failed_resumes = 0
        else:
            refused = progress.resuming and last_exit.code and last_exit.cause is None
            progress.failed_resumes = progress.failed_resumes + 1 if refused else 0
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
        recent = tuple(at for at in self._progress.restarted_at if at >= window_start)
        self._progress.restarted_at = recent
        return config.max_restarts is not None and len(recent) >= config.max_restarts

    def _end_tree(self, *, inherited: bool = False) -> None:
        if self._monitor is not None:
            self._monitor.stop_checks()
        if not self._progress.ending_tree:
            self._progress.ending_tree = True
            record = self._record
            self._services.trees.end(
                self._mark,
                record.grace_s,
                self._tree_ended,
                inherited=inherited,
                stop_signal=record.stop_signal,
                main_only=record.main_only,
            )

    def _tree_ended(self) -> None:
        if self._streams is not None:
            self._streams.close()
            self._streams = None
        self._progress.ending_tree, self._progress.process = False, None
        if self._monitor is not None:
            self._monitor.close()
            self._monitor = None
        if self._config is not None and self._record.seat.fate is None:
            self._plan_restart()
            return
        self._change(activity=Activity.GONE)
        while self._waiters:
            guarded(self._waiters.pop())

    def _plan_restart(self) -> None:
        progress = self._progress
        delay_s = backoff_s(progress.short_runs, random.random())
        progress.short_runs += 1
        progress.restart_at = time.monotonic() + delay_s
        self._restart = self._services.loop.at(progress.restart_at, self._respawn)
        if delay_s:
            self._change(next_start_at=time.time() + delay_s)
            self._save()

    def _feed(self, data: bytes) -> None:
        self._progress.dropped_bytes = self._log.dropped_bytes
        if self._monitor is not None:
            self._monitor.feed(data)
        self._services.on_output(self._record.seat.alias)

    def _change(self, **changes: Any) -> None:
        self._record = replace(self._record, seat=replace(self._record.seat, **changes))
        self._services.state.touch(("seat", self._uid))
        self._services.on_change(self.seat)

    def _save(self) -> None:
        try:
            self._services.records.save(self._record)
        except OSError as error:
            report(f"cannot update the seat record of {self._record.seat.alias}: {error.strerror}")
