"""`cotal send`, `cotal inbox` and `cotal message`."""

import sys
import time
from datetime import UTC, datetime
from typing import Annotated

from cotal import waiting
from cotal.commands import MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.mail import MAX_FETCHED, OPERATOR, Inbox, Message, MessageState
from cotal.text import format_duration, printable
from cotal_cli.agent_names import AgentName
from cotal_cli.commands.prompts import given_or_piped
from cotal_cli.display.plain import plain
from cotal_cli.invocation import Invocation, argument, as_agent, invalid_flag, option, warn

_QUIET_S = 5.0


@as_agent
async def send(
    cli: Invocation,
    name: AgentName,
    text: Annotated[
        str | None, argument("TEXT", "The message, or - for standard input.  [default: -]")
    ] = None,
    wait: Annotated[
        bool, option("--wait", "Wait until it is delivered or read, and exit 1 if it never can be.")
    ] = False,
    key: Annotated[
        str | None, option("--key KEY", "Store it only once, however often this is repeated.")
    ] = None,
) -> int:
    """Send a message to an agent, a replica set or `operator`.

    The message is stored, and waits while the agent is busy or stopped. A coding agent gets it as
    a prompt when it is next idle, and other programs read it with `cotal inbox`. An agent may
    write to `operator`, to the names in its `mayMessage`, and to whoever has written to it.

    Examples:
      cotal send reviewer 'The parser is ready for you'
      git diff --stat | cotal send reviewer --wait
    """
    deadline = time.monotonic() + (cli.given_timeout_s or MAX_TIMEOUT_S)
    sent = await cli.client.send(name, given_or_piped(text), key=key, timeout_s=cli.timeout_s)
    for refusal in sent.refused or ():
        warn(f"it was not sent to {refusal.to}: {refusal.why}")
    if wait:
        sent = sent.model_copy(update={"messages": await _arrivals(cli, sent.messages, deadline)})
    cli.show(sent.document(), lambda: print("\n".join(map(_state_line, sent.messages))))
    if sent.refused:
        return ExitCode.PARTIAL
    has_failed = any(each.state is MessageState.FAILED for each in sent.messages)
    return ExitCode.REFUSED if has_failed else ExitCode.DONE


@as_agent
async def message(
    cli: Invocation,
    id: Annotated[str, argument("ID", "The message's id, as `cotal send` prints it.")],
    wait: Annotated[
        bool, option("--wait", "Wait until it is delivered or read, and exit 1 if it never can be.")
    ] = False,
) -> None:
    """Show a message, and whether it has arrived.

    Example:
      cotal message msg-5c1f0e9a7b3d2c48
    """
    found = await cli.client.message(id, timeout_s=cli.timeout_s)
    if wait:
        found = await _arrival(cli, id, time.monotonic() + (cli.given_timeout_s or MAX_TIMEOUT_S))
    cli.show(found.document(), lambda: print(f"{_state_line(found)}\n{_as_text(found)}"))


@as_agent
async def inbox(
    cli: Invocation,
    wait: Annotated[bool, option("--wait", "If there is no mail, wait for some.")] = False,
    peek: Annotated[bool, option("--peek", "Leave the messages unread.")] = False,
    of: Annotated[
        str | None, option("--of NAME", "Peek at this agent's inbox. Only an operator may.")
    ] = None,
    limit: Annotated[int, option("--limit -n N", "Print at most this many.")] = MAX_FETCHED,
) -> None:
    """Print your mail, and mark it as read.

    Inside an agent, this is the agent's mail. Otherwise it is the inbox that all operators share.

    Examples:
      cotal inbox
      cotal inbox --wait --json
    """
    if not 1 <= limit <= MAX_FETCHED:
        raise invalid_flag("--limit", f"it must be from 1 to {MAX_FETCHED}")
    wait_s = (cli.given_timeout_s or MAX_TIMEOUT_S) if wait else 0
    if peek or of is not None:
        found = await cli.client.peek_mail(of, wait_s=wait_s, limit=limit, timeout_s=cli.timeout_s)
        _print_inbox(cli, found, wait_s)
        return
    async with cli.client.reading(wait_s=wait_s, limit=limit, timeout_s=cli.timeout_s) as taken:
        _print_inbox(cli, taken, wait_s)


async def _arrivals(cli: Invocation, stored: list[Message], deadline: float) -> list[Message]:
    """If the wait ends early, name the messages that are left, so that nobody sends them again."""
    arrived: list[Message] = []
    try:
        for each in stored:
            arrived.append(await _arrival(cli, each.id, deadline))
    except (waiting.interruption(), CotalError) as error:
        is_named_by_error = isinstance(error, CotalError)
        for each in arrived:
            warn(_state_line(each))
        for each in stored[len(arrived) + is_named_by_error :]:
            warn(f"the message to {each.to} is sent all the same: see `cotal message {each.id}`")
        raise
    return arrived


async def _arrival(cli: Invocation, id: str, deadline: float) -> Message:
    """Wait for the message. If that takes a while, say once what it waits for."""
    if deadline - time.monotonic() > 2 * _QUIET_S:
        try:
            return await cli.client.arrival(id, _QUIET_S)
        except CotalError as error:
            if error.exit_code is not ExitCode.UNKNOWN:
                raise
            warn(error.message)
    return await cli.client.arrival(id, deadline - time.monotonic())


def _print_inbox(cli: Invocation, found: Inbox, wait_s: float) -> None:
    if wait_s and not found.messages:
        what = f"no mail has come in {format_duration(wait_s)}"
        raise CotalError(Code.TIMEOUT, what, "wait again, or give a longer --timeout")
    text = "\n\n".join(map(_as_text, found.messages)) or "no mail"
    cli.show(found.document(), lambda: print(text))
    sys.stdout.flush()  # A message counts as read only once it is out of this process.
    if (more := found.waiting - len(found.messages)) > 0 and not cli.as_json:
        warn(f"{more} more {'is' if more == 1 else 'are'} waiting")


def _state_line(shown: Message) -> str:
    why = f": {printable(shown.detail)}" if shown.detail else ""
    return f"{shown.id} to {shown.to}: {shown.state}{why}"


def _as_text(shown: Message) -> str:
    """Put a margin before the sender's lines, so that none can pass for another message's head."""
    sender = f"cotal, about {shown.sender}" if shown.notice else shown.sender
    if shown.sender == OPERATOR and shown.by:
        sender += f" ({printable(shown.by)})"
    age = format_duration(int((datetime.now(UTC) - shown.sent_at).total_seconds()))
    repeat = "; it may be a repeat" if shown.repeat else ""
    lines = (f"| {line}".rstrip() for line in plain(shown.text).splitlines())
    return "\n".join([f"From {sender}, {age} ago ({shown.id}){repeat}", *lines])
