"""Run a cleanup or probe command once. A lifecycle's hooks share a mark, so one runs at a time."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from cotal.text import format_duration, printable
from cotal_keeper import limits
from cotal_keeper.loop import FIRST, Timer
from cotal_keeper.masking import masked
from cotal_keeper.protocol import ProcessConfig, ProcessExit, Refused
from cotal_keeper.services import SeatServices
from cotal_keeper.state import Kept, Key
from cotal_keeper.streams import ProcessStreams, Sink

_TAIL_BYTES = 8192
_SHOWN_CHARACTERS = 300

OnResult = Callable[[str | None], None]


@dataclass
class _Progress(Kept):
    began_at: float = 0
    cleared: bool = False
    """True once no earlier hook's process is left."""
    spawned: bool = False
    pid: int | None = None
    tail: bytes = b""
    finished: bool = False
    failure: str | None = None


class HookProcess:
    def __init__(
        self, services: SeatServices, uid: str, sink: Sink | None = None, key: Key | None = None
    ) -> None:
        """With a `key`, the next keeper carries on with the command. Without, it runs it anew."""
        self._services = services
        self._outer = sink or Sink(None, lambda data: None)
        self._sink = Sink(self._outer.log, self._feed)
        self._mark = services.trees.mark(uid, hook=True)
        self._progress = services.state.keep(key, _Progress()) if key else _Progress()
        self._progress.began_at = self._progress.began_at or time.monotonic()
        self._name = f"{uid}.hook.{self._progress.began_at}"
        self._streams: ProcessStreams | None = None
        self._deadline: Timer | None = None
        self._variables: dict[str, str] = {}
        self.waiters: list[OnResult] = []
        """Each waiter gets the failure, or None, once no process of the command is left."""

    def start(self, program: ProcessConfig, timeout_s: float) -> None:
        services, progress = self._services, self._progress
        self._variables = program.env
        timed_out = partial(self._time_out, timeout_s)
        self._deadline = services.loop.at(progress.began_at + timeout_s, timed_out)
        if progress.spawned:
            self._streams = services.spawner.resume(
                self._name, progress.pid, self._mark, self._sink, self._exited
            )
        if progress.finished:
            services.trees.end(self._mark, 0, self._report, inherited=True)
        elif not progress.cleared:
            # A dead keeper may have left a hook running, so end that tree first.
            services.trees.end(self._mark, 0, partial(self._spawn, program), inherited=True)
        elif not progress.spawned:
            services.loop.at(FIRST, partial(self._spawn, program))

    def finish(self, failure: str | None) -> None:
        if not self._progress.finished:
            self._progress.finished = True
            self._progress.failure = failure
            self._services.trees.end(self._mark, 0, self._report)

    def _time_out(self, timeout_s: float) -> None:
        leaders = self._services.trees.leaders
        has_ended = self._progress.spawned and leaders.awaits_reaping(self._mark)
        if not has_ended:
            self.finish(f"timed out after {format_duration(timeout_s)}")

    def _spawn(self, program: ProcessConfig) -> None:
        if self._progress.finished:
            return
        self._progress.cleared = True
        enforced = self._services.cgroups.support.controllers
        program = replace(program, limits=limits.for_commands(program.limits, enforced))
        try:
            self._progress.pid, self._streams = self._services.spawner.spawn(
                self._name, program, self._mark, self._sink, self._exited
            )
        except Refused as refusal:
            self.finish(f"could not start: {refusal}")
        else:
            self._progress.spawned = True
            if self._progress.pid is None:
                self._exited(ProcessExit(time.time()))

    def _exited(self, status: ProcessExit) -> None:
        self._progress.pid = None
        if self._services.cgroups.memory_kill(self._mark, status):
            self.finish("was killed for lack of memory")
        elif status.signal is not None:
            self.finish(f"was killed by {status.signal}")
        elif status.code is None:
            self.finish("exited with an unknown status")
        else:
            self.finish(f"exited with code {status.code}" if status.code else None)

    def _feed(self, data: bytes) -> None:
        self._progress.tail = (self._progress.tail + data)[-_TAIL_BYTES:]
        self._outer.feed(data)

    def _report(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        if self._streams is not None:
            self._streams.close()
        self._progress.discard()
        failure = self._progress.failure
        tail = self._progress.tail.decode(errors="replace")
        # The line reaches status and logs, and failing clients like to print their password.
        last_line = tail.strip().rpartition("\n")[2]
        if failure and last_line:
            shown = masked(last_line, self._variables, "***")[-_SHOWN_CHARACTERS:]
            failure += f": {printable(shown)}"
        for waiter in self.waiters:
            waiter(failure)
