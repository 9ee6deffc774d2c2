"""Messages on standard error while a command waits."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Iterator

from cotal import commands
from cotal.errors import CotalError
from cotal.models.messages import Name
from cotal.text import printable
from cotal_cli.invocation import Invocation, warn

_EVERY_S = 2
_MAX_NAMES = 10


@contextlib.asynccontextmanager
async def reporting_blockers(cli: Invocation, names: list[str]) -> AsyncIterator[None]:
    """While the body runs, print what blocks each of the named agents whenever that changes."""
    reporter = asyncio.create_task(_report(cli, names[:_MAX_NAMES]))
    try:
        with warn_if_interrupted():
            yield
    finally:
        reporter.cancel()


@contextlib.contextmanager
def warn_if_interrupted() -> Iterator[None]:
    """On Ctrl-C, tell the user that only the waiting has ended, and not the request."""
    try:
        yield
    except asyncio.CancelledError:
        warn("no longer waiting; the manager carries on with the request")
        raise


async def _report(cli: Invocation, names: list[str]) -> None:
    said: dict[str, str] = {}
    while True:
        await asyncio.sleep(_EVERY_S)
        for name in names:
            with contextlib.suppress(CotalError):
                blocker = (await cli.call(commands.INSPECT, Name(name=name))).blocker
                if blocker and blocker != said.get(name):
                    said[name] = blocker
                    print(printable(f"{name}: {blocker}"), file=sys.stderr)
