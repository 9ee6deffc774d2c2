"""`cotal prompt` and `cotal answer`."""

import fcntl
import os
import stat
import sys
import termios
import time
from typing import Annotated

from cotal.commands import MAX_TIMEOUT_S
from cotal.errors import Code, CotalError
from cotal.models.agents import Activity, ActivityState
from cotal.models.prompts import MAX_PROMPT_BYTES, Choice, Prompted, Stage
from cotal.prompts import quoting
from cotal.text import decode_text, quoted
from cotal_cli import stdin
from cotal_cli.agent_names import AgentName
from cotal_cli.invocation import Invocation, argument, option, warn, without_repeats

_QUIET_S = 5.0
_MAX_PIPED_BYTES = 4 * MAX_PROMPT_BYTES
"""A prompt that is within the limit takes more room as UTF-16, or with CRLF."""


async def prompt(
    cli: Invocation,
    name: AgentName,
    text: Annotated[
        str | None, argument("TEXT", "The prompt, or - for standard input.  [default: -]")
    ] = None,
    wait: Annotated[
        bool, option("--wait", "Wait until the turn ends, and exit 1 if it blocks or fails.")
    ] = False,
) -> None:
    """Give a coding agent a prompt, once it is idle.

    It waits through the agent's start, its present turn and any restart, by default for up to a
    day, and exits 0 only when a turn has begun. While a question is open, it types nothing and
    exits 1. A slash command begins no turn, so it is refused: type it with `cotal input`.

    Examples:
      cotal prompt fixer 'Make the failing test pass'
      cat review.md | cotal prompt fixer --wait
    """
    speak_at, say = time.monotonic() + _QUIET_S, without_repeats(warn)

    def say_what_keeps_it(progress: Prompted) -> None:
        activity = progress.agent.activity
        is_working = activity is not None and activity.state is ActivityState.WORKING
        if progress.stage is Stage.WAITING and not is_working and time.monotonic() > speak_at:
            say(f"still waiting for {name}: {progress.detail}")

    sent = await cli.client.prompt(
        name,
        given_or_piped(text),
        wait=wait,
        timeout_s=cli.given_timeout_s or MAX_TIMEOUT_S,
        on_progress=say_what_keeps_it,
    )
    if sent.warning and not cli.as_json:
        warn(sent.warning)
    line = f"{name}: its turn has {'ended' if wait else 'begun'}"
    cli.show(sent.document(), lambda: print(line))


def given_or_piped(text: str | None) -> str:
    """Return the argument TEXT, or standard input if that is absent or `-`."""
    if text is None or text == "-":
        return _piped_text()
    if _is_something_piped_in():
        warn("only TEXT is sent, not standard input; to send both, pipe both in, and give no TEXT")
    return text


def _is_something_piped_in() -> bool:
    """This reads nothing, because the pipe may be meant for a loop around the command."""
    if sys.stdin is None or not stat.S_ISFIFO(os.fstat(0).st_mode):
        return False
    return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))


def _piped_text() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise CotalError(
            Code.INVALID_INPUT, "no TEXT is given", "give it after NAME, or pipe it in"
        )
    return decode_text(stdin.read(_MAX_PIPED_BYTES + 1), "standard input", _MAX_PIPED_BYTES)


async def answer(
    cli: Invocation,
    name: AgentName,
    choice: Annotated[str, argument("allow|deny", "Allow what it asks this once, or deny it.")],
    question: Annotated[
        str | None,
        option("--question ID", "Refuse unless this is the open question. `wait` shows the id."),
    ] = None,
) -> None:
    """Answer a coding agent's request for permission.

    Without --question, the question that is open now gets the answer. At a terminal, `allow` then
    shows it and asks you first, because it may be newer than the one that you saw.

    Examples:
      cotal answer fixer deny
      cotal answer fixer allow --question 3f9a1c07
    """
    if choice not in list(Choice):
        what = f"{quoted(choice)} is neither allow nor deny"
        raise CotalError(
            Code.INVALID_INPUT, what, f"give any other answer in `cotal attach {name}`"
        )
    asked = await cli.client.question(name, timeout_s=cli.timeout_s)
    allows_unseen = question is None and choice == Choice.ALLOW and asked.kind == "permission"
    if allows_unseen and os.isatty(0) and os.isatty(2):
        _confirm(name, asked)
    answered = await cli.client.answer(
        name, choice, question=asked.id if question is None else question, timeout_s=cli.timeout_s
    )
    verb = "allowed" if choice == Choice.ALLOW else "denied"
    document = answered.document() | ({"detail": asked.detail} if asked.detail else {})
    cli.show(document, lambda: print(f"{name}: {verb} {quoting(asked)}"))


def _confirm(name: str, asked: Activity) -> None:
    question = f"{name} asks {quoting(asked)}\nAllow it? [y/N] "
    with stdin.interruptible():
        print(question, end="", file=sys.stderr, flush=True)
        reply = sys.stdin.readline()
    if reply.strip().lower() not in ("y", "yes"):
        what = f"{name} was not answered"
        raise CotalError(Code.REFUSED, what, f"to deny it, run `cotal answer {name} deny`")
