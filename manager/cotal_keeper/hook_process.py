"""One run of a lifecycle's cleanup or readiness command. A lifecycle has one errand at a time."""

import re
from collections.abc import Callable
from functools import partial

from cotal.text import format_duration, printable
from cotal_keeper.loop import Timer
from cotal_keeper.protocol import ProcessConfig, ProcessExit, Refused
from cotal_keeper.services import Host
from cotal_keeper.spawn import Output

_TAIL_BYTES = 8192
_SHOWN_CHARACTERS = 300
_SHORTEST_SECRET = 4
_PUBLIC = re.compile("PATH|HOME|USER|TERM|TZ|LANG|LC_.*|COTAL_(SPACE|NAME|LIFECYCLE_UID)|NATS_URL")


class Errand:
    def __init__(self, host: Host, uid: str, sink: Callable[[bytes], None]) -> None:
        self._host = host
        self._sink = sink
        self._mark = host.trees.mark(uid, errand=True)
        self._output: Output | None = None
        self._deadline: Timer | None = None
        self._tail = b""
        self._secrets: list[str] = []
        self._failure: str | None = None
        self._over = False
        self.waiters: list[Callable[[str | None], None]] = []
        """Each is told how the command failed, or None, once none of its processes is left."""

    def begin(self, program: ProcessConfig, timeout_s: float) -> None:
        values = (value for name, value in program.env.items() if not _PUBLIC.fullmatch(name))
        self._secrets = sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len)[::-1]
        timed_out = partial(self.conclude, f"timed out after {format_duration(timeout_s)}")
        self._deadline = self._host.loop.after(timeout_s, timed_out)
        # A dead keeper may have left one running.
        self._host.trees.end(self._mark, 0, partial(self._spawn, program), inherited=True)

    def conclude(self, failure: str | None) -> None:
        if not self._over:
            self._over = True
            self._failure = failure
            self._host.trees.end(self._mark, 0, self._report)

    def _spawn(self, program: ProcessConfig) -> None:
        if self._over:
            return
        try:
            _, self._output = self._host.spawner.spawn(
                program, self._mark, self._write, self._exited
            )
        except Refused as refusal:
            self.conclude(f"could not start: {refusal}")

    def _exited(self, status: ProcessExit) -> None:
        if status.signal is not None:
            self.conclude(f"was killed by {status.signal}")
        else:
            self.conclude(f"exited with code {status.code}" if status.code else None)

    def _write(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        self._sink(data)

    def _report(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        if self._output is not None:
            self._output.close()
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
