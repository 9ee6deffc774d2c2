"""Messages on standard error while a command waits."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING

from cotal import commands, waiting
from cotal.errors import CotalError
from cotal.models.messages import Name
from cotal.text import printable
from cotal_cli.invocation import Invocation, warn, without_repeats

if TYPE_CHECKING:
    from cotal.models.fleet import Progress

_EVERY_S = 2
_MAX_NAMES = 10


@contextlib.asynccontextmanager
async def reporting_blockers(cli: Invocation, names: list[str]) -> AsyncIterator[None]:
    """While the body runs, print what blocks each of the named agents whenever that changes."""
    if not names:
        with warn_if_interrupted():
            yield
        return
    import asyncio

    await waiting.event_loop()
    reporter = asyncio.create_task(_report(cli, names[:_MAX_NAMES]))
    try:
        with warn_if_interrupted():
            yield
    finally:
        reporter.cancel()


@contextlib.contextmanager
def warn_if_interrupted(
    what_goes_on: str = "the manager carries on with the request",
) -> Iterator[None]:
    """On Ctrl-C, tell the user that only the waiting has ended, and not the work."""
    try:
        yield
    except (KeyboardInterrupt, waiting.interruption()):
        warn(f"no longer waiting; {what_goes_on}")
        raise


@contextlib.contextmanager
def showing_readiness() -> Iterator[Callable[["Progress"], None]]:
    """Yield a callback that draws a bar on a terminal, and elsewhere prints each change."""
    if not sys.stderr.isatty():
        say = without_repeats(lambda line: print(printable(line), file=sys.stderr))
        yield lambda p: say(f"{p.done}/{p.total} ready" + (f"; {p.waiting}" if p.waiting else ""))
        return
    from rich import progress as bars
    from rich.console import Console

    label = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.BarColumn(24), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), label)
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=None)

    def draw(now: "Progress") -> None:
        reason = printable(now.waiting or "")
        bar.update(task, completed=now.done, total=now.total, description=reason)
        bar.start()  # Not sooner, since a command that does not roll sends no progress.

    try:
        yield draw
    finally:
        if bar.live.is_started:
            bar.stop()


async def _report(cli: Invocation, names: list[str]) -> None:
    said: dict[str, str] = {}
    while True:
        await waiting.sleep(_EVERY_S)
        for name in names:
            with contextlib.suppress(CotalError):
                blocker = (await cli.call(commands.INSPECT, Name(name=name))).blocker
                if blocker and blocker != said.get(name):
                    said[name] = blocker
                    print(printable(f"{name}: {blocker}"), file=sys.stderr)
