"""The client's side of `cotal exec`: one command on an agent's host, and its streams.

`exec-open` runs nothing. It returns a session, which exists only in the memory of one manager, and
every further request names that session. Each of those is safe to repeat: a session starts once,
and reads and writes say at which offset they are. So the client repeats whatever goes unanswered,
and a manager that has been restarted can only refuse.

The caller pulls the output and pushes the input, one chunk at a time, so the slower side sets the
pace. A third task keeps the session alive while both of those wait.
"""

import asyncio
import base64
import contextlib
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cotal import commands
from cotal.caller import Caller, OutcomeUnknown, checked
from cotal.commands import Command, In, Out
from cotal.errors import Code, CotalError, is_passing
from cotal.models import execs
from cotal.models.execs import GRACE_S, MAX_CHUNK_BYTES, PATIENCE_S, EndCause, EndingSignal
from cotal.models.terminals import Size
from cotal.text import format_duration

Source = bytes | AsyncIterable[bytes]
Sink = Callable[[bytes], Awaitable[object]]

MAX_CAPTURED_BYTES = 16 * 1024 * 1024

_KEEP_ALIVE_S = 2.0
_REPEAT_AFTER_S = 0.2
_CLOSE_S = GRACE_S + 2

_CUT_SHORT: dict[str, str] = {
    EndCause.CALLER_LOST: f"heard nothing from this caller for {format_duration(PATIENCE_S)}",
    EndCause.MANAGER_STOPPED: "is stopping",
    EndCause.SUPERVISOR_LOST: "lost the process that supervised it",
}


@dataclass(frozen=True)
class Executed:
    name: str
    """This is the agent. For a replica set's name, it is the replica that was chosen."""
    host: str
    code: int
    """This is the exit code, as a shell would give it."""
    signal: str | None
    stdout: bytes
    stderr: bytes
    """A stream is empty here if it went to a sink. On a terminal, all output is in `stdout`."""


class ExecSession:
    """A command that is ready to run. Call `run` at once, since an idle session expires."""

    def __init__(self, caller: Caller, opened: execs.Opened, max_payload: int) -> None:
        self.name = opened.name
        self.host = opened.host
        self._caller = caller
        self._opened = opened
        # Base64 adds a third, and the rest of a request needs room too.
        self._chunk_bytes = min(MAX_CHUNK_BYTES, max_payload // 2)
        self._heard_at = time.monotonic()
        self._size: Size | None = None
        self._end_with: EndingSignal | None = None
        self._changed = asyncio.Event()
        self._look = f"see `cotal history {self.name}`"

    def resize(self, size: Size) -> None:
        self._size = size
        self._changed.set()

    def interrupt(self, signal: EndingSignal = "SIGTERM") -> None:
        """Have the command ended with this signal. `run` still passes on its last output."""
        self._end_with = signal
        self._changed.set()

    async def run(
        self,
        stdin: Source = b"",
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        *,
        timeout_s: float | None = None,
    ) -> Executed:
        """Run the command to its end. It is ended if this is cancelled, or if a sink raises."""
        out, err = _Capture("stdout"), _Capture("stderr")
        reading = asyncio.create_task(self._start_and_read(stdout or out.add, stderr or err.add))
        writing = asyncio.create_task(self._write(stdin))
        tasks: set[asyncio.Task[Any]] = {reading, writing, asyncio.create_task(self._keep_alive())}
        try:
            in_time = await _wait_for(reading, tasks, timeout_s)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            is_gone = await self._close()
        if not in_time:
            fate = "has been ended" if is_gone else "is ended as soon as its host notices"
            what = f"the command did not finish in {format_duration(timeout_s or 0)}, and {fate}"
            raise CotalError(Code.TIMEOUT, what, "give a longer --timeout, or none")
        ending = reading.result()
        if ending.code is None or ending.cause not in (None, EndCause.INTERRUPTED):
            why = _CUT_SHORT.get(ending.cause or "", f"gives the cause {ending.cause}")
            what = f"the command was ended before it finished: the manager of {self.host} {why}"
            raise CotalError(Code.UNREACHABLE, what, self._look)
        captured = bytes(out.data), bytes(err.data)
        return Executed(self.name, self.host, ending.code, ending.signal, *captured)

    async def _start_and_read(self, stdout: Sink, stderr: Sink) -> execs.Ending:
        request = execs.ReadInput(session=self._opened.session)
        await self._ask(commands.EXEC_START, execs.SessionInput(session=request.session))
        while True:
            output = await self._ask(commands.EXEC_READ, request)
            out, err = base64.b64decode(output.stdout), base64.b64decode(output.stderr)
            if out:
                await stdout(out)
            if err:
                await stderr(err)
            if output.ending is not None:
                return output.ending
            request = execs.ReadInput(
                session=request.session,
                stdout_offset=request.stdout_offset + len(out),
                stderr_offset=request.stderr_offset + len(err),
            )

    async def _write(self, stdin: Source) -> None:
        offset = 0
        async for chunk in _chunks(stdin, self._chunk_bytes):
            if not await self._write_chunk(offset, chunk):
                return
            offset += len(chunk)
        await self._write_chunk(offset, b"")

    async def _write_chunk(self, offset: int, chunk: bytes) -> bool:
        """Send a chunk, or the input's end if it is empty. Return True if more is wanted."""
        encoded = base64.b64encode(chunk).decode()
        request = execs.WriteInput(
            session=self._opened.session, offset=offset, base64=encoded, last=not chunk
        )
        while True:
            written = await self._ask(commands.EXEC_WRITE, request)
            if written.taken or not written.wants_more:
                return written.wants_more

    async def _keep_alive(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_S):
                    await self._changed.wait()
            self._changed.clear()
            request = execs.ControlInput(
                session=self._opened.session, terminal=self._size, end_with=self._end_with
            )
            await self._ask(commands.EXEC_CONTROL, request)

    async def _close(self) -> bool:
        """End the command if it still runs. Return True if it is known to be gone."""
        if time.monotonic() - self._heard_at > PATIENCE_S:
            return False
        request = execs.ControlInput(session=self._opened.session, close=True)
        with contextlib.suppress(CotalError):
            await self._caller.call(
                commands.EXEC_CONTROL, request, timeout_s=_CLOSE_S, instance=self._opened.instance
            )
            return True
        return False

    async def _ask(self, command: Command[In, Out], request: In) -> Out:
        """Send a request until it is answered, or the manager has been silent for too long."""
        while True:
            _raise_if_cancelled()
            # Judged before the request, so that a caller who was suspended gets one more answer.
            is_last_try = time.monotonic() - self._heard_at > PATIENCE_S
            try:
                answer = await self._caller.call(command, request, instance=self._opened.instance)
            except CotalError as error:
                if is_last_try or not is_passing(error):
                    raise self._explain(error) from None
                await asyncio.sleep(_REPEAT_AFTER_S)
            else:
                self._heard_at = time.monotonic()
                _raise_if_cancelled()
                return answer

    def _explain(self, error: CotalError) -> CotalError:
        if error.code == Code.CANNOT_START:
            return error
        why = error.why if isinstance(error, OutcomeUnknown) else error.message
        what = f"{why}; the command's outcome is unknown, and {self.host} ends it if it still runs"
        return CotalError(Code.UNREACHABLE, what, self._look, error.reason)


class Execs(Caller):
    async def exec(
        self,
        name: str,
        command: Sequence[str],
        *,
        stdin: Source = b"",
        stdout: Sink | None = None,
        stderr: Sink | None = None,
        timeout_s: float | None = None,
    ) -> Executed:
        """Run a command on an agent's host, with the agent's directory, variables and account.

        A `command` that is one string runs under `sh -c`. A stream without a sink is returned in
        the result. An exit code other than 0 is no error.
        """
        session = await self.open_exec(name, command, timeout_s=timeout_s)
        return await session.run(stdin, stdout, stderr, timeout_s=timeout_s)

    async def open_exec(
        self,
        name: str,
        command: Sequence[str],
        *,
        terminal: Size | None = None,
        term: str | None = None,
        timeout_s: float | None = None,
    ) -> ExecSession:
        """Prepare what `exec` runs, for a caller who wants a terminal, or to interrupt it."""
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        request = checked(commands.EXEC_OPEN, name=name, command=argv, terminal=terminal, term=term)
        wait_s = min(timeout_s or commands.DEFAULT_TIMEOUT_S, commands.DEFAULT_TIMEOUT_S)
        try:
            opened = await self.call(commands.EXEC_OPEN, request, timeout_s=wait_s)
        except CotalError as error:
            if error.code != Code.UNREACHABLE:
                raise
            why = error.why if isinstance(error, OutcomeUnknown) else error.message
            raise CotalError(
                error.code, f"{why}; nothing was run", error.remedy, error.reason
            ) from None
        return ExecSession(self, opened, (await self.connect()).max_payload)


class _Capture:
    def __init__(self, stream: str) -> None:
        self._stream = stream
        self.data = bytearray()

    async def add(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > MAX_CAPTURED_BYTES:
            limit = f"{MAX_CAPTURED_BYTES >> 20} MiB"
            what = f"the command was ended, because its {self._stream} exceeds the limit of {limit}"
            raise CotalError(Code.FAILED, what, "leave out --json, or in Python give a sink")


async def _chunks(source: Source, most: int) -> AsyncIterator[bytes]:
    if isinstance(source, AsyncIterable):
        async for data in source:
            async for chunk in _chunks(data, most):
                yield chunk
    else:
        for start in range(0, len(source), most):
            yield source[start : start + most]


async def _wait_for(
    main: asyncio.Task[Any], tasks: set[asyncio.Task[Any]], timeout_s: float | None
) -> bool:
    """Wait for `main`, and return False at the time-out. Raise the error of any of the tasks."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    while not main.done():
        left_s = None if deadline is None else deadline - time.monotonic()
        done, tasks = await asyncio.wait(tasks, timeout=left_s, return_when=asyncio.FIRST_COMPLETED)
        if not done:
            return False
        for task in done - {main}:
            task.result()
    return True


def _raise_if_cancelled() -> None:
    """nats-py can swallow a cancellation, or turn it into an error that would be retried."""
    if (task := asyncio.current_task()) is not None and task.cancelling():
        raise asyncio.CancelledError
