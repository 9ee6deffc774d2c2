"""`cotal notify ...`."""

import getpass
import sys
from typing import Annotated

from cotal.errors import Code, CotalError
from cotal.models.notifications import MAX_TARGET_CHARACTERS, Receiver
from cotal.text import decode_text, printable
from cotal_cli import stdin
from cotal_cli.display import phrases, render
from cotal_cli.invocation import Invocation, argument, invalid_flag, option

ReceiverName = Annotated[str, argument("NAME", "The receiver's name.")]

_MAX_INPUT_BYTES = 4 * MAX_TARGET_CHARACTERS


async def add(
    cli: Invocation,
    name: ReceiverName,
    url: Annotated[
        str | None,
        option(
            "--url URL",
            "POST each notice to this URL. It is a secret, so give - to read it from standard "
            "input.",
        ),
    ] = None,
    command: Annotated[
        str | None,
        option(
            "--command SHELL",
            "Run this shell command in the current directory, with each notice as JSON on its "
            "standard input. Give - to read the command from standard input.",
        ),
    ] = None,
    when: Annotated[
        list[str] | None,
        option(
            "--when KIND",
            "Send this kind of notice, instead of the default ones.",
        ),
    ] = None,
    body_format: Annotated[
        str | None,
        option(
            "--format FORMAT",
            "What the URL gets: json, ntfy or slack.  [default: ntfy for a host named ntfy.*, "
            "slack for hooks.slack.com, and otherwise json]",
        ),
    ] = None,
    host: Annotated[
        str | None,
        option(
            "--on HOST",
            "Send only from this host. Otherwise the host that you ask sends, and another stands "
            "in while that one is lost.",
        ),
    ] = None,
    replace: Annotated[
        bool, option("--replace", "Change a receiver that exists. Its waiting notices are kept.")
    ] = False,
    console: Annotated[
        str | None,
        option("--console URL", "Link each notice to its page in the `cotal web` at this address."),
    ] = None,
) -> None:
    """Send a notice to a URL or a command when a person is needed.

    \b
    The kinds for --when:
      blocked          an agent waits for permission, an answer or a login
      error            a coding agent's turn has ended in an error
      failed           an agent has failed, and is not restarted
      crash-loop       an agent keeps crashing
      stuck            the manager has given up on starting or stopping one
      host-lost        a host has gone silent
      lane-verdict     a lane has passed or failed its checks
      schedule-failed  a scheduled job has failed
      mail             an agent has written to the operators
      default          all of the above
      turn-finished    a coding agent has finished a turn

    Examples:
      cotal notify add phone --url -
      cotal notify add desk --command ./alert.sh --when blocked
      cotal notify add all --url - --when default --when turn-finished
    """
    if (url is None) == (command is None):
        what = "a receiver needs either --url or --command"
        raise CotalError(Code.INVALID_INPUT, what, "give one of them; `--url -` asks for the URL")
    added = await cli.client.add_receiver(
        name,
        url=_read_secret("--url", "URL") if url == "-" else url,
        format=body_format,
        command=_read_secret("--command", "Command") if command == "-" else command,
        cwd=None if command is None or cli.remote else ".",
        when=when or (),
        host=host,
        replace=replace,
        console=console,
        timeout_s=cli.timeout_s,
    )
    said = f"{name}: added, as {_type(added)}; try it with `cotal notify test {name}`"
    cli.show(added.document(), lambda: print(said))


def _read_secret(flag: str, label: str) -> str:
    text = ""
    if sys.stdin is not None and sys.stdin.isatty():
        try:
            with stdin.interruptible():
                text = getpass.getpass(f"{label} (it is not shown): ")
        except EOFError:
            print(file=sys.stderr)
    else:
        text = decode_text(stdin.read(_MAX_INPUT_BYTES + 1), "standard input", _MAX_INPUT_BYTES)
    if not text.strip():
        raise invalid_flag(flag, "standard input is empty")
    return text.strip()


def _type(receiver: Receiver) -> str:
    return f"url ({receiver.format})" if receiver.type == "url" else receiver.type


async def ls(cli: Invocation) -> None:
    """List the receivers, and show why any is failing.

    URLs and commands are secrets, and are never shown.
    """
    found = await cli.client.list_receivers(timeout_s=cli.timeout_s)
    header = ("NAME", "TYPE", "WHEN", "HOST", "SENT", "LAST SENT", "WAITING", "NOTE")
    document = {"receivers": [receiver.document() for receiver in found]}
    cli.show(document, lambda: render.table([header, *map(_row, found)]))


def _row(receiver: Receiver) -> tuple[str, ...]:
    notes = (
        receiver.problem,
        receiver.next_retry_at and f"next try {phrases.due(receiver.next_retry_at)}",
        receiver.given_up and f"{receiver.given_up} given up",
    )
    return (
        receiver.name,
        _type(receiver),
        ",".join(receiver.when),
        receiver.host + " only" * receiver.only_there,
        str(receiver.sent),
        phrases.ago(receiver.last_sent_at) if receiver.last_sent_at else "-",
        str(receiver.waiting),
        "; ".join(note for note in notes if note),
    )


async def rm(cli: Invocation, name: ReceiverName) -> None:
    """Remove a receiver, and the notices that wait for it."""
    await cli.client.remove_receiver(name, timeout_s=cli.timeout_s)
    cli.show({"name": name, "outcome": "removed"}, lambda: print(f"{name}: removed"))


async def test(cli: Invocation, name: ReceiverName) -> None:
    """Send a test notice now, and show the receiver's answer.

    Exits 1 if the receiver does not accept it.
    """
    tested = await cli.client.test_receiver(name, timeout_s=cli.timeout_s)
    said = f"{name}: accepted a notice from {tested.host} ({printable(tested.answer)})"
    cli.show(tested.document(), lambda: print(said))
