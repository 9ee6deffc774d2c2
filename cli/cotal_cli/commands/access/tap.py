"""`cotal tap`."""

import asyncio
import contextlib
import json
import sys
from typing import Annotated

from cotal.errors import Code, CotalError
from cotal.models.taps import Tapped
from cotal.text import format_duration, printable
from cotal_cli.invocation import Invocation, argument, invalid_flag, option


async def tap(
    cli: Invocation,
    subject: Annotated[
        str, argument("SUBJECT", "A NATS subject. * stands for one word, and > for the rest.")
    ],
    count: Annotated[int | None, option("-n --count N", "Stop after this many messages.")] = None,
) -> None:
    """Print the messages that agents publish, as they pass.

    It is for admins, and runs until you interrupt it or --timeout passes. With --json, each
    message is one line of JSON.

    Example:
      cotal tap 'work.*'
    """
    if count is not None and count < 1:
        raise invalid_flag("--count", "must be at least 1")
    seen, has_begun = 0, False

    def say_so() -> None:
        nonlocal has_begun
        has_begun = True
        print(f"listening to {printable(subject)}", file=sys.stderr, flush=True)

    messages = cli.client.tap(subject, timeout_s=cli.timeout_s, on_listening=say_so)
    try:
        async with contextlib.aclosing(messages), asyncio.timeout(cli.given_timeout_s):
            async for message in messages:
                print(json.dumps(message.document()) if cli.as_json else _line(message), flush=True)
                seen += 1
                if seen == count:
                    return
    except TimeoutError:
        if count is None and has_begun:
            return
        how_far = f"{seen} of {count} messages came" if has_begun else "the tap had not begun"
        what = f"after {format_duration(cli.timeout_s)}, {how_far}"
        raise CotalError(Code.TIMEOUT, what, "check the subject, or wait longer") from None


def _line(message: Tapped) -> str:
    parts = [
        message.at.astimezone().strftime("%H:%M:%S.%f")[:-3],
        message.subject,
        message.reply and f"(reply to {message.reply})",
        *(f"[{name}: {value}]" for name, value in (message.headers or {}).items()),
        f"base64:{message.base64}" if message.base64 else message.text,
    ]
    return printable("  ".join(filter(None, parts)))
