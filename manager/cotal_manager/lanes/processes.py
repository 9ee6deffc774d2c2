"""Running git and probes: bounded, with no terminal, and with nothing left when cut short."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import ByteReceiveStream

from cotal.errors import Code, CotalError
from cotal.text import format_duration

MAX_OUTPUT_BYTES = 4 * 1024 * 1024


class Finished(NamedTuple):
    code: int
    out: str
    err: str


async def run(argv: Sequence[str], cwd: Path, env: Mapping[str, str], timeout_s: float) -> Finished:
    """Raises if it cannot start or takes too long."""
    kept = bytearray(), bytearray()

    async def keep(stream: ByteReceiveStream | None, into: bytearray) -> None:
        if stream is not None:
            async for data in stream:
                into += data[: max(0, MAX_OUTPUT_BYTES - len(into))]

    try:
        process = await anyio.open_process(
            argv, stdin=subprocess.DEVNULL, cwd=cwd, env=env, start_new_session=True
        )
    except OSError as error:
        what = f"cannot run {argv[0]}: {error.strerror}"
        raise CotalError(Code.FAILED, what, "install it on that host") from None
    async with process:
        try:
            with anyio.move_on_after(timeout_s):
                async with anyio.create_task_group() as readers:
                    readers.start_soon(keep, process.stdout, kept[0])
                    readers.start_soon(keep, process.stderr, kept[1])
                code = await process.wait()
                return Finished(code, *(data.decode(errors="replace").strip() for data in kept))
        finally:
            with contextlib.suppress(OSError):
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
    what = f"{argv[0]} did not finish in {format_duration(timeout_s)}"
    raise CotalError(Code.FAILED, what, "try again")
