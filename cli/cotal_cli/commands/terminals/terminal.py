"""`cotal attach`, `cotal input` and `cotal screen`."""

import os
import sys
from typing import Annotated

import typer

from cotal.errors import Code, CotalError
from cotal.models.terminals import MAX_INPUT_BYTES
from cotal_cli.agent_names import Name
from cotal_cli.display.plain import plain
from cotal_cli.invocation import Invocation, warn


async def attach(
    cli: Invocation,
    name: Name,
    read_only: Annotated[bool, typer.Option("--read-only", help="Only look.")] = False,
) -> int:
    """Join an agent's terminal. Ctrl-] detaches."""
    from cotal_cli.commands.terminals.viewer import view

    require_terminal(cli, "attach", "use `cotal screen` and `cotal input`")
    return await view(cli, name, read_only=read_only)


async def top(cli: Invocation) -> None:
    """A live dashboard of the fleet."""
    require_terminal(cli, "top", "use `cotal ps --wide`")
    from cotal_cli.commands.monitoring.dashboard.app import (
        Dashboard,  # Only this pays for importing Textual.
    )

    await Dashboard(cli.client).run_async()


def require_terminal(cli: Invocation, command: str, remedy: str) -> None:
    if cli.as_json or not (os.isatty(0) and os.isatty(1)):
        raise CotalError(
            Code.INVALID_INPUT, f"`{command}` needs a terminal, and has no JSON", remedy
        )


async def input_(
    cli: Invocation,
    name: Name,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="Without it, standard input is sent.")
    ] = None,
    no_enter: Annotated[bool, typer.Option("--no-enter", help="Do not press Enter.")] = False,
) -> None:
    """Type TEXT and Enter, exactly once. It succeeds once the bytes are written."""
    if text is not None:
        data = os.fsencode(text)
    elif sys.stdin is None or sys.stdin.isatty():
        raise CotalError(Code.INVALID_INPUT, "no TEXT is given", "give one, or pipe it in")
    else:
        data = sys.stdin.buffer.read(2 * MAX_INPUT_BYTES)
        data = data if no_enter else _without_line_end(data)
    typed = await cli.client.input(name, data, enter=not no_enter, timeout_s=cli.timeout_s)
    cli.show(typed.document(), lambda: None)


def _without_line_end(data: bytes) -> bytes:
    """As a file is saved: Enter takes the place of its last line end, and CRLF would be two."""
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").removesuffix(b"\n")


async def screen(cli: Invocation, name: Name) -> None:
    """Print an agent's screen, as text."""
    found = await cli.client.screen(name, timeout_s=cli.timeout_s)
    if not found.running and not cli.as_json:
        warn(f"no process of {name} runs; this is how the last one left its screen")
    if found.skipped_bytes and not cli.as_json:
        warn(f"{found.skipped_bytes} bytes of its output came too fast to be rendered")
    cli.show(found.document(), lambda: print(plain("\n".join(found.lines)).rstrip("\n")))
