"""One `cotal exec`, from its opening until its caller has the outcome or is gone.

Requests only change the session's fields, and one task, `run`, acts on them. So a request that is
repeated, or cut short by its time-out, can neither start the command twice nor leave it half done.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from io import FileIO
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from cotal.errors import CotalError
from cotal.models.execs import GRACE_S, PATIENCE_S, EndCause, Ending
from cotal.models.history import Kind
from cotal.models.terminals import Size
from cotal_keeper import procfs
from cotal_keeper.outbox import Fields, event
from cotal_keeper.protocol import ProcessConfig
from cotal_keeper.streams import open_terminal, resize
from cotal_manager import retries
from cotal_manager.concurrency import Broadcast
from cotal_manager.features.exec import streams, supervisor
from cotal_manager.features.history.journal import Journal
from cotal_manager.lifecycle.start_errors import start_error
from cotal_manager.redrive.gate import Fenced, Gate

_LAST_READ_S = 2.0
"""A stopping manager gives the caller this long to learn that its command has been ended."""
_RESCAN_S = 0.05
_MAX_REPORT_BYTES = 65536
_SOCKET_ERRORS = (anyio.BrokenResourceError, anyio.IncompleteRead, OSError)


class Session:
    def __init__(
        self,
        program: ProcessConfig,
        size: Size | None,
        facts: Fields,
        outbox: Path,
        journal: Journal,
    ) -> None:
        """`facts` are the fields of the history's events that say whose command this is."""
        self._program = program
        self._size = size
        self._facts = facts
        self._outbox = outbox
        self._journal = journal
        self._mark = procfs.mark_for(0, secrets.token_hex(16))
        self._changed = Broadcast()
        self.stdin = streams.InputBuffer(self._changed)
        self.stdout = streams.OutputBuffer(self._changed)
        self.stderr = streams.OutputBuffer(self._changed)
        self.heard_at = anyio.current_time()
        self.has_started = False
        self.refusal: CotalError | None = None
        self.ending: Ending | None = None
        """This is set once the processes are gone, and all their output is in the buffers."""
        self.is_over = False
        self._may_start = False
        self._closed_for: EndCause | None = None
        self._end_request: dict[str, str | None] | None = None
        self._terminal: FileIO | None = None

    def start(self) -> None:
        self._may_start = True
        self._changed.notify()

    def resize(self, size: Size) -> None:
        self._size = size
        if self._terminal is not None and not self._terminal.closed:
            resize(self._terminal.fileno(), (size.rows, size.columns))

    def end(self, cause: EndCause, signal_name: str | None = None) -> None:
        if self._end_request is None or signal_name == "SIGKILL":
            self._end_request = {"signal": signal_name, "cause": cause}
            self._changed.notify()

    def close(self, cause: EndCause) -> None:
        """End the command if it runs, and then the session: nobody will read any more."""
        self._closed_for = self._closed_for or cause
        self.stdout.discard()
        self.stderr.discard()
        self.end(cause)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for the condition, or for the session's end."""
        await self._changed.wait_until(lambda: self.is_over or condition())

    async def run(self, gate: Gate) -> None:
        try:
            with contextlib.suppress(Fenced), gate.admit("a command of `exec`"):
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._close_if_caller_is_lost, name="watch the caller")
                    tasks.start_soon(self._end_at_stop, gate, name="await the manager's stop")
                    await self._changed.wait_until(lambda: self._may_start or self._closed_for)
                    if self._closed_for is None:
                        await self._run_command()
                    await self._changed.wait_until(lambda: self._closed_for)
                    tasks.cancel_scope.cancel()
        finally:
            self.is_over = True
            self._changed.notify()

    async def _close_if_caller_is_lost(self) -> None:
        while anyio.current_time() < self.heard_at + PATIENCE_S:
            await anyio.sleep_until(self.heard_at + PATIENCE_S)
        self.close(EndCause.CALLER_LOST)

    async def _end_at_stop(self, gate: Gate) -> None:
        with gate.waiting():
            await anyio.sleep_forever()
        self.end(EndCause.MANAGER_STOPPED)
        with anyio.move_on_after(GRACE_S + _LAST_READ_S):
            await self._changed.wait_until(lambda: self.ending or not self.has_started)
            await anyio.sleep(_LAST_READ_S)
        self.close(EndCause.MANAGER_STOPPED)

    async def _run_command(self) -> None:
        with contextlib.ExitStack() as ours:
            try:
                with contextlib.ExitStack() as theirs:
                    files, passed = self._open_streams(ours, theirs)
                    process, channel = _start_supervisor(passed, ours, theirs)
            except OSError as error:
                self._refuse(str(error.strerror))
                return
            async with anyio.create_task_group() as outputs:
                for buffer, file in zip((self.stdout, self.stderr), files[1:], strict=False):
                    outputs.start_soon(buffer.collect, file.fileno(), name="collect output")
                async with await UNIXSocketStream.from_socket(channel) as stream:
                    ending = await self._supervise(stream, self._order(passed), files[0])
                await anyio.to_thread.run_sync(process.wait, abandon_on_cancel=True)
                self._journal.wake()
                self.stdout.finish()
                self.stderr.finish()
        if ending is not None and ending.cause is None:
            # Output may have been discarded, so this must not pass for the command's own end.
            ending = ending.model_copy(update={"cause": self._closed_for})
        self.ending = ending
        self._changed.notify()

    def _open_streams(
        self, ours: contextlib.ExitStack, theirs: contextlib.ExitStack
    ) -> tuple[list[FileIO], list[int]]:
        """Return our ends and the command's. On a terminal, we have no end for standard error."""

        def keep(our_end: int, mode: str) -> FileIO:
            os.set_blocking(our_end, False)
            return ours.enter_context(FileIO(our_end, mode))

        if self._program.tty and self._size is not None:
            our_end, terminal = open_terminal()
            theirs.callback(os.close, terminal)
            self._terminal = keep(our_end, "r+")
            self.resize(self._size)
            return [self._terminal] * 2, [terminal] * 3
        files, passed = [], []
        for mode in "wrr":
            read_end, write_end = os.pipe()
            our_end, their_end = (write_end, read_end) if mode == "w" else (read_end, write_end)
            theirs.callback(os.close, their_end)
            files.append(keep(our_end, mode))
            passed.append(their_end)
        return files, passed

    def _order(self, passed: list[int]) -> supervisor.Order:
        program = self._program
        return supervisor.Order(
            argv=program.argv,
            cwd=program.cwd,
            env=program.env,
            ids=program.ids,
            tty=program.tty,
            sandbox=program.sandbox.frame() if program.sandbox else None,
            streams=passed,
            mark=self._mark,
            grace_s=GRACE_S,
            outbox=str(self._outbox),
            facts=self._facts,
        )

    async def _supervise(
        self, stream: UNIXSocketStream, order: supervisor.Order, stdin: FileIO
    ) -> Ending | None:
        """Have the supervisor run the command. Return how that ended, or None if it was refused."""
        reports = BufferedByteReceiveStream(stream)
        await _send(stream, order)
        started = await _receive(reports)
        if started is None or "refused" in started:
            self._refuse(started["refused"] if started else "its supervisor has failed")
            return None
        self.has_started = True
        self._changed.notify()
        self._journal.wake()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._deliver_input, stdin, name="deliver input")
            tasks.start_soon(self._pass_on_end_requests, stream, name="pass on end requests")
            ended = await _receive(reports)
            tasks.cancel_scope.cancel()
        return Ending(**ended) if ended else await self._end_unsupervised(started["pid"])

    async def _deliver_input(self, stdin: FileIO) -> None:
        await self.stdin.deliver(stdin.fileno())
        if self._program.tty:
            await streams.type_end_of_input(stdin.fileno())
        else:
            stdin.close()

    async def _pass_on_end_requests(self, stream: UNIXSocketStream) -> None:
        sent = None
        while True:
            news = self._changed.next
            if self._end_request != sent:
                sent = self._end_request
                await _send(stream, sent)
            await news.wait()

    async def _end_unsupervised(self, pid: int | None) -> Ending:
        """Kill a command whose supervisor was killed."""

        async def none_is_left() -> bool:
            marks = await anyio.to_thread.run_sync(procfs.marks)
            marked = (procfs.look_up(pid) for pid, mark in marks.items() if mark == self._mark)
            alive = [process for process in marked if process and not process.zombie]
            for process in alive:
                procfs.send(process, signal.SIGKILL)
            return not alive

        await retries.every(_RESCAN_S).within(GRACE_S).until(none_is_left)
        cause = EndCause.SUPERVISOR_LOST
        self._journal.record(event(Kind.EXEC_ENDED, pid=pid, cause=cause, **self._facts))
        return Ending(cause=cause)

    def _refuse(self, why: str) -> None:
        what = f"the command cannot start beside {self._facts['alias']}: {why}"
        self.refusal = start_error(what)
        self._changed.notify()


def _start_supervisor(
    passed: list[int], ours: contextlib.ExitStack, theirs: contextlib.ExitStack
) -> "tuple[subprocess.Popen[bytes], socket.socket]":
    """Start it outside the event loop's care, which would kill it when the manager exits."""
    channel, their_end = socket.socketpair()
    ours.enter_context(channel)
    process = subprocess.Popen(
        [sys.executable, "-P", supervisor.__file__],
        stdin=theirs.enter_context(their_end).fileno(),
        stdout=subprocess.DEVNULL,
        pass_fds=passed,
        start_new_session=True,
    )
    return process, channel


async def _send(stream: UNIXSocketStream, message: object) -> None:
    with contextlib.suppress(*_SOCKET_ERRORS):  # The next `_receive` shows that it is gone.
        await stream.send(json.dumps(message).encode() + b"\n")


async def _receive(reports: BufferedByteReceiveStream) -> Any:
    """Return the supervisor's next report, or None if it is gone."""
    with contextlib.suppress(*_SOCKET_ERRORS):
        return json.loads(await reports.receive_until(b"\n", _MAX_REPORT_BYTES))
    return None
