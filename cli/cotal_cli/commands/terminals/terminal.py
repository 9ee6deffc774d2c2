"""`cotal attach`, `cotal input` and `cotal screen`."""

import os
import sys
from typing import Annotated

from cotal.errors import Code, CotalError
from cotal.models.terminals import MAX_INPUT_BYTES
from cotal_cli import stdin
from cotal_cli.agent_names import AgentName
from cotal_cli.display.plain import plain
from cotal_cli.invocation import Invocation, argument, option, warn


async def attach(
    cli: Invocation,
    name: AgentName,
    read_only: Annotated[bool, option("--read-only", "Watch without sending any keys.")] = False,
) -> int:
    """Connect your terminal to an agent's, until you press Ctrl-].

    The agent needs a terminal, which `spawn --tty` or a connector gives it.

    Example:
      cotal attach shell
    """
    from cotal_cli.commands.terminals.viewer import view

    cli.require_terminal("attach", "use `cotal screen` and `cotal input`")
    return await view(cli, name, read_only=read_only)


async def input_(
    cli: Invocation,
    name: AgentName,
    text: Annotated[
        str | None, argument("TEXT", "The text to type.  [default: standard input]")
    ] = None,
    no_enter: Annotated[bool, option("--no-enter", "Do not press Enter after the text.")] = False,
) -> None:
    """Type a line of text into an agent, and press Enter.

    The text is never typed twice. Success means that it was written, not that the agent has read
    it.

    Example:
      cotal input shell 'make test'
    """
    if text is not None:
        data = os.fsencode(text)
    elif sys.stdin is None or sys.stdin.isatty():
        raise CotalError(
            Code.INVALID_INPUT, "no TEXT is given", "give it after NAME, or pipe it in"
        )
    else:
        data = stdin.read(2 * MAX_INPUT_BYTES)
        data = data if no_enter else _without_line_end(data)
    typed = await cli.client.input(name, data, enter=not no_enter, timeout_s=cli.timeout_s)
    cli.show(typed.document(), lambda: None)


def _without_line_end(data: bytes) -> bytes:
    """Turn a saved file's content into keys, dropping any byte order mark.

    Enter replaces the last line end. CRLF becomes LF, since it would count as two line ends.
    """
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").removesuffix(b"\n")


async def screen(
    cli: Invocation,
    name: AgentName,
    scrollback: Annotated[
        bool, option("--scrollback", "First print the rows that have scrolled off, up to 2,000.")
    ] = False,
) -> None:
    """Print what an agent's terminal shows now, as plain text.

    Example:
      cotal screen shell
    """
    found = await cli.client.screen(name, scrollback=scrollback, timeout_s=cli.timeout_s)
    if not found.running and not cli.as_json:
        warn(f"{name} is not running; this is how its last process left the screen")
    if found.skipped_bytes and not cli.as_json:
        warn(f"{found.skipped_bytes} bytes of its output came too fast to be rendered")
    rows = [*(found.scrollback or ()), *found.lines]
    cli.show(found.document(), lambda: print(plain("\n".join(rows)).rstrip("\n")))
