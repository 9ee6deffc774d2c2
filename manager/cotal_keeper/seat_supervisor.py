"""Supervise one seat: start its process, restart it by its policy, and end it."""

import signal
import time
from dataclasses import replace
from typing import Any, Self

from cotal_keeper import protocol
from cotal_keeper.console import Console
from cotal_keeper.loop import FIRST, Callback, Timer, guarded
from cotal_keeper.next_start import NextStart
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
from cotal_keeper.restarts import Progress
from cotal_keeper.services import SeatServices
from cotal_keeper.standby import report
from cotal_keeper.streams import ProcessStreams, Sink
from cotal_keeper.terminal_buffer import Size

_CANNOT_EXECUTE = 127
_LINGERS_S = 0.2
_REMEMBERED_SIGNALS = 16
_UNKNOWN_STATUS = "its exit status is unknown: it had outlived both a keeper and a standby"
_NOT_READY = {"ready": False, "ready_at": None, "awaits": None, "overdue": False, "trial": None}


def _probed_in(directory: str | None, config: SeatConfig) -> SeatConfig:
    """Keep the probes where the process is. A link in `cwd` may be moved while it runs."""
    program = config.program.changed(cwd=directory or config.program.cwd)
    return config if program.cwd == config.program.cwd else config.changed(program=program)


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
        self._progress = services.state.keep(("progress", self._uid), Progress())
        self._next = NextStart(services, self._recorded_seat, self._save_session)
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

    def abandon(self) -> None:
        """Forget the seat while its tree is still being ended. No more is said of it."""
        self._services = replace(self._services, on_change=lambda seat: None)
        self.forget()

    def forget(self) -> None:
        self._services.records.remove(self._record.seat)
        self._services.state.drop(("seat", self._uid))
        self._services.state.drop(("config", self._uid))
        self._progress.discard()
        self._next.discard()

    def _recorded_seat(self) -> Seat:
        return self._record.seat

    def _snapshot(self) -> protocol.Frame:
        return self._record.frame()

    @property
    def seat(self) -> Seat:
        facts = self.monitor.facts() if self.monitor else {}
        if not self._log.dropped_bytes and not any(facts.values()):
            return self._record.seat
        return self._record.seat.changed(dropped_bytes=self._log.dropped_bytes, **facts)

    @property
    def monitor(self) -> ProcessMonitor | None:
        """Return the monitor of the running process, or None if no process runs."""
        return self._monitor if self._record.seat.pid else None

    @property
    def last_monitor(self) -> ProcessMonitor | None:
        """Return the monitor, which outlasts its process until the tree's last output is read."""
        return self._monitor

    @property
    def console(self) -> Console | None:
        """Return that monitor's console, if anything has needed one."""
        return self._monitor.console if self._monitor else None

    @property
    def origin(self) -> str | None:
        return self._record.origin

    @property
    def depth(self) -> int:
        return self._config.depth if self._config else 0

    @property
    def variables(self) -> dict[str, str] | None:
        return self._config.program.env if self._config else None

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
        if self.monitor is None or not self.monitor.signal(signal.Signals[name]):
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        progress.signal_ids = (*progress.signal_ids, signal_id)[-_REMEMBERED_SIGNALS:]
        self._services.events.signalled(self._record.seat, name, requester)
        self._change()  # That makes the manager deliver the event.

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
        program, resumes = self._next.choose(config, restarts)
        program = program.changed(limits=config.limits)
        if not spawner.was_starting(process):
            progress.spawned_at = time.monotonic()
        try:
            self._services.listeners.take(config.alias, program.sockets or ())
            pid, streams = spawner.spawn(
                process, program, self._mark, self._sink, self._exited, progress.size
            )
        finally:
            progress.count_start(config)
        progress.process = process
        monitor = self._watch(config, process, streams, program.cwd)
        self._change(
            activity=Activity.RUNNING,
            pid=pid,
            started_at=time.time(),
            directory=program.cwd,
            restarts=restarts,
            resumed=resumes or None,
            next_start_at=None,
            problem=None,
            ready=config.probe is None,
            ready_at=None if config.probe else time.time(),
            awaits=config.probe.kind if config.probe else None,
        )
        self._services.events.started(self._record.seat)
        self._next.note_start(config)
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
            self._next.note_report,
        )
        return self._monitor

    def _terminate(self, cause: str, detail: str) -> None:
        if self._services.trees.leaders.awaits_reaping(self._mark):
            return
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
        progress, config = self._progress, self._settings
        if config.session and self._streams and self._record.seat.pid:
            self._streams.drain()  # Its last words may name a session, or refuse one.
        cgroups = self._services.cgroups
        if progress.termination is None and (how := cgroups.memory_kill(self._mark, last_exit)):
            progress.termination = ("memory", how)
        if last_exit.code and (refused := cgroups.refused_forks(self._mark)):
            problem, last_exit = refused, last_exit.changed(detail=refused)
        if last_exit.code is None and last_exit.signal is None:
            problem = _UNKNOWN_STATUS
            last_exit = last_exit.changed(detail=problem)
        if progress.termination is not None:
            (cause, problem), progress.termination = progress.termination, None
            last_exit = last_exit.changed(cause=cause, detail=problem)
        was_short = progress.was_short
        progress.short_runs = progress.short_runs if was_short else 0
        progress.is_excused = self._next.note_exit(config, last_exit, was_short=was_short)
        fate = self._record.seat.fate
        if fate is None:
            again, limit = progress.may_restart(config, last_exit)
            fate, problem = None if again else EndReason.FINISHED, limit or problem
        problem = problem or self._next.problem
        self._services.events.exited(self._record.seat, last_exit, problem)
        if fate is None and not progress.is_excused and progress.count_exit(last_exit):
            self._services.events.began_crash_loop(self._record.seat, last_exit, problem)
        self._note(
            activity=Activity.ENDING if fate else Activity.BACKOFF,
            fate=fate,
            pid=None,
            started_at=None,
            resumed=None,
            last_exit=last_exit,
            problem=problem,
            **_NOT_READY,
        )
        if fate is EndReason.ENDED:
            # Its exit goes in the answer, and the event that the seat is gone mostly comes at once.
            self._services.loop.after(_LINGERS_S, self._announce_unless_gone)
        else:
            self._services.on_change(self.seat)
            if fate is not None:
                self._save()
        self._end_tree()

    def _end_tree(self, *, inherited: bool = False) -> None:
        if self._monitor is not None:
            self._monitor.stop_checks()
            self._monitor.lift_suspension()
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
        self._next.save_report()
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
        delay_s = self._progress.plan_restart()
        moment = self._progress.restart_at if delay_s else FIRST
        self._restart = self._services.loop.at(moment, self._respawn)
        if delay_s:
            self._change(next_start_at=time.time() + delay_s)
            self._save()

    def _feed(self, data: bytes) -> None:
        self._progress.dropped_bytes = self._log.dropped_bytes
        if self._monitor is not None:
            self._monitor.feed(data)
            if self._record.seat.resumed:
                self._next.note_output(data, self.console.reports.status if self.console else None)
        self._services.on_output(self._record.seat.alias)

    def _change(self, **changes: Any) -> None:
        self._note(**changes)
        self._services.on_change(self.seat)

    def _announce_unless_gone(self) -> None:
        if self._record.seat.activity is not Activity.GONE:
            self._services.on_change(self.seat)

    def _note(self, **changes: Any) -> None:
        self._record = self._record._replace(seat=self._record.seat.changed(**changes))
        self._services.state.touch(("seat", self._uid))
        if self._progress.note_readiness(self._record.seat):
            self._services.events.was_not_ready(self._record.seat)

    def _save_session(self, session: str) -> None:
        self._change(session=session)
        self._save()

    def _save(self) -> None:
        try:
            self._services.records.save(self._record)
        except OSError as error:
            report(f"cannot update the seat record of {self._record.seat.alias}: {error.strerror}")
