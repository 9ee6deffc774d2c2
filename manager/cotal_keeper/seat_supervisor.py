"""One seat in the keeper's hands: its process, its restarts, and its end."""

import random
import signal
import time
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Any, Self

from cotal.text import format_duration
from cotal_keeper.loop import Callback, Timer, guarded, report
from cotal_keeper.process_io import Console
from cotal_keeper.process_monitor import Run
from cotal_keeper.protocol import (
    Activity,
    EndReason,
    ProcessConfig,
    ProcessExit,
    Refusal,
    Refused,
    Seat,
    SeatConfig,
)
from cotal_keeper.records import Record
from cotal_keeper.services import Host
from cotal_keeper.spawn import FIRST_SIZE, Output

HEALTHY_RUN_S = 5.0
FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 30.0

_CANNOT_EXECUTE = 127
_MAX_FAILED_RESUMES = 3
_NOT_READY = {"ready": False, "ready_at": None, "awaits": None, "overdue": False}


def backoff_s(short_runs: int, jitter: float) -> float:
    """The wait after `short_runs` short runs that followed a restart. `jitter` is in [0, 1]."""
    if short_runs == 0:
        return 0
    return min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2.0 ** min(short_runs - 1, 32)) * (1 - jitter / 2)


class Custody:
    """Exactly one of these holds at a time: a leader runs, a tree is being ended, a restart is
    timed, or the seat is gone. No process starts until the last tree is proven gone.
    """

    def __init__(self, host: Host, record: Record, order: SeatConfig | None) -> None:
        self._host = host
        self._record = record
        self._order = order
        self._mark = host.trees.mark(record.seat.uid)
        self._log = host.log_of(record.seat.alias)
        self._output: Output | None = None
        self._restart: Timer | None = None
        self._run: Run | None = None
        self._verdict: tuple[str, str] | None = None
        """Why the keeper is ending the present process: a cause and its detail."""
        self._failed_resumes = 0
        self._resuming = False
        self.size = FIRST_SIZE
        """Of its terminal. It outlasts a restart."""
        self._restarted_at: deque[float] = deque()
        self._clearing = False
        self._short_runs = 0
        self._began = 0.0
        self._waiters: list[Callback | None] = []

    @classmethod
    def start(cls, host: Host, order: SeatConfig) -> Self:
        seat = Seat(order.alias, order.uid, Activity.BACKOFF, actor=order.actor)
        custody = cls(
            host,
            Record(seat, order.grace_s, order.origin, signal.Signals[order.stop_signal]),
            order,
        )
        try:
            # The record comes first: a process without one could never be found again.
            host.records.save(custody._record)
        except OSError as error:
            why = f"cannot write the seat record: {error.strerror}"
            raise Refused(Refusal.CANNOT_START, why) from None
        try:
            custody._spawn(order, restarts=0)
        except Refused as refusal:
            if order.must_start:
                host.records.remove(seat)
                raise
            custody._could_not_spawn(order, refusal)
        return custody

    @classmethod
    def inherit(cls, host: Host, record: Record) -> Self:
        """A dead keeper's seat. Its streams died with that keeper, so it can only be ended."""
        custody = cls(host, record, order=None)
        host.trees.end(host.trees.mark(record.seat.uid, errand=True), 0, None, inherited=True)
        custody._clear(inherited=True)
        return custody

    @property
    def seat(self) -> Seat:
        vitals = self.run.vitals.facts() if self.run else {}
        if not self._log.dropped_bytes and not any(vitals.values()):
            return self._record.seat
        return replace(self._record.seat, dropped_bytes=self._log.dropped_bytes, **vitals)

    @property
    def run(self) -> Run | None:
        """While a process runs."""
        return self._run if self._record.seat.pid else None

    @property
    def console(self) -> Console | None:
        """Until the last output of its tree has been read."""
        return self._run.console if self._run else None

    @property
    def origin(self) -> str | None:
        return self._record.origin

    @property
    def depth(self) -> int:
        return self._order.depth if self._order else 0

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
        self._clear()

    def pass_probe(self, kind: str) -> None:
        if self._run is not None and self._record.seat.awaits == kind:
            self._run.pass_probe()

    def _spawn(self, order: SeatConfig, restarts: int) -> None:
        self._began = time.monotonic()
        pid, self._output = self._host.spawner.spawn(
            self._program(order, restarts),
            self._mark,
            self._write,
            partial(self._exited, order),
            self.size,
        )
        self._run = Run(
            self._host, order, restarts, self._output, self.size, self._change, self._put_down
        )
        self._change(
            activity=Activity.RUNNING,
            pid=pid,
            started_at=time.time(),
            restarts=restarts,
            next_start_at=None,
            problem=None,
            ready=order.probe is None,
            ready_at=None if order.probe else time.time(),
            awaits=order.probe.kind if order.probe else None,
        )
        self._host.witness.started(self._record.seat)
        self._run.begin()

    def _program(self, order: SeatConfig, restarts: int) -> ProcessConfig:
        # A session that was never saved cannot be resumed, so now and then it is begun again.
        gives_up = order.named_session and self._failed_resumes >= _MAX_FAILED_RESUMES
        self._resuming = (restarts > 0 or order.resumes) and not gives_up
        argv = (self._resuming and order.resume_argv) or order.program.argv
        env = order.program.env | {"COTAL_RESTARTS": str(restarts)}
        return replace(order.program, argv=argv, env=env)

    def _put_down(self, cause: str, detail: str) -> None:
        self._verdict = (cause, detail)
        self._change(problem=f"being ended: {detail}", **_NOT_READY)
        self._clear()

    def _respawn(self, order: SeatConfig) -> None:
        self._restart = None
        self._restarted_at.append(time.monotonic())
        try:
            self._spawn(order, self._record.seat.restarts + 1)
        except Refused as refusal:
            self._could_not_spawn(order, refusal)
        self._save()

    def _could_not_spawn(self, order: SeatConfig, refusal: Refused) -> None:
        self._exited(order, ProcessExit(time.time(), code=_CANNOT_EXECUTE), str(refusal))

    def _exited(
        self, order: SeatConfig, last_exit: ProcessExit, problem: str | None = None
    ) -> None:
        fate = self._record.seat.fate
        if self._verdict is not None:
            (cause, problem), self._verdict = self._verdict, None
            last_exit = replace(last_exit, cause=cause, detail=problem)
        failed = last_exit.code != 0 or last_exit.cause is not None
        again = order.restart == "always" or (order.restart == "on-failure" and failed)
        if fate is None and again and self._has_used_its_restarts(order):
            window = format_duration(order.restart_window_s)
            again, problem = (
                False,
                f"it reached its restart limit of {order.max_restarts} in {window}",
            )
        if fate is None and not again:
            fate = EndReason.FINISHED
        if time.monotonic() - self._began >= HEALTHY_RUN_S:
            self._short_runs = self._failed_resumes = 0
        else:
            refused = self._resuming and last_exit.code and last_exit.cause is None
            self._failed_resumes = self._failed_resumes + 1 if refused else 0
        self._host.witness.exited(self._record.seat, last_exit, problem)
        self._change(
            activity=Activity.ENDING if fate else Activity.BACKOFF,
            fate=fate,
            pid=None,
            started_at=None,
            last_exit=last_exit,
            problem=problem,
            **_NOT_READY,
        )
        if fate not in (None, EndReason.ENDED):  # Whoever ended it is about to be told.
            self._save()
        self._clear()

    def _has_used_its_restarts(self, order: SeatConfig) -> bool:
        while (
            self._restarted_at and time.monotonic() - self._restarted_at[0] > order.restart_window_s
        ):
            self._restarted_at.popleft()
        return order.max_restarts is not None and len(self._restarted_at) >= order.max_restarts

    def _clear(self, *, inherited: bool = False) -> None:
        if self._run is not None:
            self._run.stop_probing()
        if not self._clearing:
            self._clearing = True
            self._host.trees.end(
                self._mark,
                self._record.grace_s,
                self._cleared,
                inherited=inherited,
                stop_signal=self._record.stop_signal,
            )

    def _cleared(self) -> None:
        self._clearing = False
        if self._output is not None:
            self._output.close()
            self._output = None
        if self._run is not None:
            self._run.close()
            self._run = None
        if self._order is not None and self._record.seat.fate is None:
            self._plan_restart(self._order)
            return
        self._change(activity=Activity.GONE)
        while self._waiters:
            guarded(self._waiters.pop())

    def _plan_restart(self, order: SeatConfig) -> None:
        delay_s = backoff_s(self._short_runs, random.random())
        self._short_runs += 1
        self._restart = self._host.loop.after(delay_s, partial(self._respawn, order))
        if delay_s:
            self._change(next_start_at=time.time() + delay_s)
            self._save()

    def _write(self, data: bytes) -> None:
        self._log.write(data)
        if self._run is not None:
            self._run.hear(data)
        self._host.on_output(self._record.seat.alias)

    def _change(self, **changes: Any) -> None:
        self._record = replace(self._record, seat=replace(self._record.seat, **changes))
        self._host.on_change(self.seat)

    def _save(self) -> None:
        try:
            self._host.records.save(self._record)
        except OSError as error:
            report(f"cannot update the seat record of {self._record.seat.alias}: {error.strerror}")
