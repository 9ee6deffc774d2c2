"""Running git and probes: bounded, with no terminal, and with nothing left when cut short."""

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
        self._is_cut = False

    def add(self, data: bytes) -> None:
        self._kept += data
        if len(self._kept) > MAX_OUTPUT_BYTES:
            del self._kept[:-MAX_OUTPUT_BYTES]
            self._is_cut = True

    def whole(self) -> bytes:
        """Return all of it, or raise. Every decision reads it this way."""
        if self._is_cut:
            what = f"{self._program} printed more than {MAX_OUTPUT_BYTES >> 20} MiB"
            raise CotalError(Code.FAILED, what, "have it print less")
        return bytes(self._kept)

    def ending(self, size: int) -> str:
        """Return its last bytes, to be shown to a person."""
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
    """Raises if it cannot start or takes too long.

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
                stdout=stdout.inlet,
                stderr=stderr.inlet,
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
                    stdout.empty()
                    stderr.empty()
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
    """It is read until the program exits. A server that a hook starts may keep it open for days."""

    def __init__(self, take: Callable[[bytes], None]) -> None:
        self._take = take
        self._outlet, self.inlet = os.pipe()
        os.set_blocking(self._outlet, False)

    async def follow(self) -> None:
        while True:
            await anyio.wait_readable(self._outlet)
            self.empty()

    def empty(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._take(os.read(self._outlet, _MAX_PIPE_BYTES))

    def close(self) -> None:
        os.close(self._outlet)
        os.close(self.inlet)
