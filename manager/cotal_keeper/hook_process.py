"""Run a cleanup or probe command once. A lifecycle's hooks share a mark, so one runs at a time."""

import re
from collections.abc import Callable
from functools import partial

from cotal.text import format_duration, printable
from cotal_keeper.loop import Timer
from cotal_keeper.protocol import ProcessConfig, ProcessExit, Refused
from cotal_keeper.services import SeatServices
from cotal_keeper.spawn import ProcessStreams

_TAIL_BYTES = 8192
_SHOWN_CHARACTERS = 300
_SHORTEST_SECRET = 4
_PUBLIC = re.compile("PATH|HOME|USER|TERM|TZ|LANG|LC_.*|COTAL_(SPACE|NAME|LIFECYCLE_UID)|NATS_URL")

OnResult = Callable[[str | None], None]


class HookProcess:
    def __init__(self, services: SeatServices, uid: str, sink: Callable[[bytes], None]) -> None:
        self._services = services
        self._sink = sink
        self._mark = services.trees.mark(uid, hook=True)
        self._streams: ProcessStreams | None = None
        self._deadline: Timer | None = None
        self._tail = b""
        self._secrets: list[str] = []
        self._failure: str | None = None
        self._finished = False
        self.waiters: list[OnResult] = []
        """Each waiter gets the failure, or None, once no process of the command is left."""

    def start(self, program: ProcessConfig, timeout_s: float) -> None:
        values = (value for name, value in program.env.items() if not _PUBLIC.fullmatch(name))
        self._secrets = sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len)[::-1]
        timed_out = partial(self.finish, f"timed out after {format_duration(timeout_s)}")
        self._deadline = self._services.loop.after(timeout_s, timed_out)
        # A dead keeper may have left a hook running, so end that tree first.
        self._services.trees.end(self._mark, 0, partial(self._spawn, program), inherited=True)

    def finish(self, failure: str | None) -> None:
        if not self._finished:
            self._finished = True
            self._failure = failure
            self._services.trees.end(self._mark, 0, self._report)

    def _spawn(self, program: ProcessConfig) -> None:
        if self._finished:
            return
        try:
            _, self._streams = self._services.spawner.spawn(
                program, self._mark, self._write, self._exited
            )
        except Refused as refusal:
            self.finish(f"could not start: {refusal}")

    def _exited(self, status: ProcessExit) -> None:
        if status.signal is not None:
            self.finish(f"was killed by {status.signal}")
        else:
            self.finish(f"exited with code {status.code}" if status.code else None)

    def _write(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        self._sink(data)

    def _report(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        if self._streams is not None:
            self._streams.close()
        failure = self._failure
        tail = self._tail.decode(errors="replace")
        # The line reaches status and logs, and failing clients like to print their password.
        for secret in self._secrets:
            tail = tail.replace(secret, "***")
        last_line = tail.strip().rpartition("\n")[2][-_SHOWN_CHARACTERS:]
        if failure and last_line:
            failure += f": {printable(last_line)}"
        for waiter in self.waiters:
            waiter(failure)
