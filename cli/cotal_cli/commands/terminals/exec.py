"""`cotal exec`."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Annotated, get_args

from cotal.errors import CotalError
from cotal.execs import ExecSession, Executed
from cotal.models.execs import GRACE_S, EndingSignal
from cotal.text import printable
from cotal_cli.agent_names import AgentName
from cotal_cli.commands.terminals import stdio
from cotal_cli.invocation import Invocation, argument, invalid_flag, option

_LAST_OUTPUT_S = 2.0


async def exec_(
    cli: Invocation,
    name: AgentName,
    command: Annotated[list[str], argument("-- COMMAND...", "The program and its arguments.")],
    tty: Annotated[
        bool | None,
        option(
            "--tty/--no-tty -t/-T",
            "Give the command a terminal, or refuse it one. By default it gets one if your "
            "standard input and output are both terminals.",
        ),
    ] = None,
    stdin: Annotated[
        bool, option("--stdin/--no-stdin -i/-n", "Pass your standard input on, or leave it unread.")
    ] = True,
    error_code: Annotated[
        int | None,
        option("--error-code N", "Exit with N, such as 125, if cotal fails and not the command."),
    ] = None,
) -> int:
    """Run a command with an agent's directory and variables.

    It runs on the agent's host and under its account, even if the agent is stopped. For a replica
    set, one replica is chosen. The exit code is the command's. There is no time limit unless you
    give --timeout.

    Examples:
      cotal exec web -- bash
      cotal exec db -- pg_dump app > app.sql
    """
    if error_code is not None and not 1 <= error_code <= 255:
        raise invalid_flag("--error-code", "must be from 1 to 255")
    try:
        return await _execute(cli, name, command, tty, stdin and not stdio.is_in_background())
    except CotalError as error:
        raise (error if error_code is None else _WithExitCode(error, error_code)) from None


async def _execute(
    cli: Invocation, name: str, command: list[str], tty: bool | None, has_input: bool
) -> int:
    from cotal_cli.commands.terminals import rawmode

    has_keyboard = has_input and os.isatty(0) and not cli.as_json
    if tty is None:
        tty = has_keyboard and os.isatty(1)
    session = await cli.client.open_exec(
        name,
        command,
        terminal=rawmode.size() if tty else None,
        term=os.environ.get("TERM") or None if tty else None,
        timeout_s=cli.given_timeout_s,
    )
    if session.name != name and not cli.as_json and os.isatty(2):
        print(printable(f"[{session.name}, on {session.host}]"), file=sys.stderr)
    if tty:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGWINCH, lambda: session.resize(rawmode.size()))
        session.resize(rawmode.size())  # The window may have changed since the session was opened.
    with rawmode.raw() if tty and has_keyboard else contextlib.nullcontext(bytearray()) as reset:
        if not os.isatty(1):
            reset.clear()
        done = await _run(cli, session, has_input)
        if isinstance(done, int):
            return done
        if done.signal is None:
            reset.clear()  # The program has left the screen as it wanted it.
    cli.show(_document(done), lambda: None)
    return done.code


async def _run(cli: Invocation, session: ExecSession, has_input: bool) -> Executed | int:
    """Return the command's outcome, or an exit code if its output could not all be passed on."""
    source = stdio.read_input() if has_input else b""
    sinks = (None, None) if cli.as_json else (stdio.writer(1), stdio.writer(2))
    running = asyncio.create_task(session.run(source, *sinks, timeout_s=cli.given_timeout_s))
    with _passing_signals_on(session, running) as received:
        await asyncio.wait([running])
    if running.cancelled():
        return 128 + received[0]
    try:
        return running.result()
    except BrokenPipeError:
        return 128 + signal.SIGPIPE


@contextlib.contextmanager
def _passing_signals_on(
    session: ExecSession, running: asyncio.Task[Executed]
) -> Iterator[list[int]]:
    """End the command with the first signal, and kill it at the second. Yield those received."""
    loop, received = asyncio.get_running_loop(), list[int]()

    def on_signal(name: EndingSignal) -> None:
        received.append(signal.Signals[name])
        is_first = len(received) == 1
        session.interrupt(name if is_first else "SIGKILL")
        # A stalled reader or a silent manager must not keep this process from ending.
        loop.call_later(_LAST_OUTPUT_S + (GRACE_S if is_first else 0), running.cancel)

    caught = []
    for name in get_args(EndingSignal):
        number = signal.Signals[name]
        if number != signal.SIGKILL and signal.getsignal(number) != signal.SIG_IGN:  # As by nohup.
            loop.add_signal_handler(number, on_signal, name)
            caught.append(number)
    try:
        yield received
    finally:
        for number in caught:
            loop.remove_signal_handler(number)


def _document(done: Executed) -> dict[str, object]:
    return {
        "name": done.name,
        "host": done.host,
        "code": done.code,
        **({"signal": done.signal} if done.signal else {}),
        "stdout": done.stdout.decode(errors="replace"),
        "stderr": done.stderr.decode(errors="replace"),
    }


class _WithExitCode(CotalError):
    def __init__(self, error: CotalError, exit_code: int) -> None:
        super().__init__(error.code, error.message, error.remedy, error.reason)
        self._exit_code = exit_code

    @property
    def exit_code(self) -> int:  # type: ignore[override]
        return self._exit_code
