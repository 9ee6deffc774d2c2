"""Runs git and probes within limits and without a terminal. One that is cut short is killed."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import ByteSendStream

from cotal.errors import Code, CotalError
from cotal.text import format_duration

MAX_OUTPUT_BYTES = 4 * 1024 * 1024
_MAX_PIPE_BYTES = 1024 * 1024
"""No pipe holds more, so one read empties it."""


class CapturedOutput:
    """What a program printed on one stream. If that was too much, only its end is kept."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._kept = bytearray()
        self.is_cut = False

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > MAX_OUTPUT_BYTES:
            del self._kept[:-MAX_OUTPUT_BYTES]
            self.is_cut = True

    def whole(self) -> bytes:
        """Return all of the output, or raise if it was cut. Every decision reads it this way."""
        if self.is_cut:
            what = f"{self._program} printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
            raise CotalError(Code.FAILED, what, "have it print less")
        return bytes(self._kept)

    def ending(self, size: int) -> str:
        """Return the end of the output, to be shown to a person."""
        return self._kept[-size:].decode(errors="replace").strip()


class Finished(NamedTuple):
    code: int
    out: CapturedOutput
    err: CapturedOutput


async def run(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    timeout_s: float,
    *,
    given: bytes = b"",
    take: Callable[[bytes], None] | None = None,
) -> Finished:
    """Run a program to its end. Raise if it cannot start or takes too long.

    `given` is its input. With `take`, its output is handed over as it comes, and has no limit.
    """
    out, err = CapturedOutput(argv[0]), CapturedOutput(argv[0])
    stdin = subprocess.PIPE if given else subprocess.DEVNULL
    with contextlib.ExitStack() as pipes:
        try:
            stdout = pipes.enter_context(contextlib.closing(_Pipe(take or out.add)))
            stderr = pipes.enter_context(contextlib.closing(_Pipe(err.add)))
            process = await anyio.open_process(
                argv,
                stdin=stdin,
                stdout=stdout.write_end,
                stderr=stderr.write_end,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            what = f"cannot run {argv[0]}: {error.strerror}"
            raise CotalError(Code.FAILED, what, "install it on that host") from None
        async with process:
            try:
                with anyio.move_on_after(timeout_s):
                    async with anyio.create_task_group() as streams:
                        streams.start_soon(_write, process.stdin, given, name="write stdin")
                        streams.start_soon(stdout.follow, name="read stdout")
                        streams.start_soon(stderr.follow, name="read stderr")
                        code = await process.wait()
                        streams.cancel_scope.cancel()
                    stdout.read_available()
                    stderr.read_available()
                    return Finished(code, out, err)
            finally:
                with contextlib.suppress(OSError):
                    if process.returncode is None:
                        os.killpg(process.pid, signal.SIGKILL)
    what = f"{argv[0]} did not finish in {format_duration(timeout_s)}"
    raise CotalError(Code.FAILED, what, "try again")


async def _write(stream: ByteSendStream | None, data: bytes) -> None:
    if stream is not None:
        # If the program has stopped reading, its exit code says why.
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):
            await stream.send(data)
            await stream.aclose()


class _Pipe:
    """A pipe that is read only until the program exits: a hook's server may hold it for days."""

    def __init__(self, take: Callable[[bytes], None]) -> None:
        self._take = take
        self._read_end, self.write_end = os.pipe()
        os.set_blocking(self._read_end, False)

    async def follow(self) -> None:
        while True:
            await anyio.wait_readable(self._read_end)
            self.read_available()

    def read_available(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._take(os.read(self._read_end, _MAX_PIPE_BYTES))

    def close(self) -> None:
        os.close(self._read_end)
        os.close(self.write_end)
