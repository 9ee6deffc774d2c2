"""One run of a receiver's command, with a notice on its standard input.

The command is in a variable, since any account can read a command line. It runs in a process group
of its own, which is killed afterwards. In case the manager is killed first, one more process in
that group waits for the end of a pipe that only the manager writes to, and then kills the group.
"""

import contextlib
import os
import re
import signal
from collections.abc import Mapping
from pathlib import Path

import anyio

from cotal_keeper import libc
from cotal_manager.features.notifications.outcome import MAX_ANSWER_BYTES, Outcome, Verdict, excerpt

TIMEOUT_S = 30

_WRAPPER = """
( { read -r _ </dev/fd/"$1"; kill -KILL 0; } >/dev/null 2>&1 & )
eval "set --; unset COTAL_RECEIVER; $COTAL_RECEIVER"
"""


async def run(command: str, cwd: Path, env: Mapping[str, str], notice: bytes) -> Outcome:
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            try:
                stdin = theirs.enter_context(open(libc.memory_file("notice"), "r+b", buffering=0))
                stdin.write(notice + b"\n")
                stdin.seek(0)
                output, stdout = _pipe(ours, theirs)
                lifeline, _ = _pipe(theirs, ours)
                process = await anyio.open_process(
                    ["/bin/sh", "-c", _WRAPPER, "sh", str(lifeline)],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    pass_fds=[lifeline],
                    cwd=cwd,
                    env={**env, "COTAL_RECEIVER": command},
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome(Verdict.FAILED, f"cannot run it in {cwd}: {error.strerror}")
        printed = bytearray()
        async with process:
            try:
                with anyio.move_on_after(TIMEOUT_S):
                    # What the command has put in the background gets the same time to finish.
                    await _read_to_end(output, printed)
                    await process.wait()
                code = process.returncode
            finally:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    return _outcome(code, excerpt(bytes(printed), _secrets_in(command)))


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


async def _read_to_end(fd: int, printed: bytearray) -> None:
    """Keep the start of the output. The rest is read too, or the command would block."""
    while True:
        await anyio.wait_readable(fd)
        if not (data := os.read(fd, 64 * 1024)):
            return
        printed += data[: MAX_ANSWER_BYTES - len(printed)]


def _outcome(code: int | None, said: str) -> Outcome:
    if code is None:
        return Outcome(Verdict.FAILED, f"it did not finish in {TIMEOUT_S}s, and was killed", said)
    what = f"exit code {code}" if code >= 0 else f"killed by signal {-code}"
    if code == os.EX_DATAERR:
        return Outcome(Verdict.REJECTED, what, said)
    return Outcome(Verdict.FAILED if code else Verdict.ACCEPTED, what, said)


def _secrets_in(command: str) -> list[str]:
    """Any long word may be a token. The program's name is spared, as in `x: not found`."""
    arguments = re.sub(r"^\s*[\w./-]+(\s|$)", "", command)
    return re.findall(r"[\w+%~-]{8,}", arguments)
