"""Run a coroutine without asyncio for as long as it does one thing at a time.

Under `run`, whatever would wait simply blocks, so the coroutine never suspends. Before it does
anything concurrent, it awaits `event_loop`. That suspends it once, and `run` gives the rest of it
to asyncio. Nothing is begun again, so no request is repeated. Everywhere else, as in a program that
uses `cotal.Client`, these functions do what asyncio's do.
"""

import sys
import time
import types
from collections.abc import Coroutine, Generator
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_is_blocking = False


def is_blocking() -> bool:
    return _is_blocking


def run(coroutine: Coroutine[Any, Any, _Result], *, blocking: bool = True) -> _Result:
    global _is_blocking
    if blocking:
        _is_blocking = True
        try:
            coroutine.send(None)
        except StopIteration as end:
            result: _Result = end.value
            return result
        finally:
            _is_blocking = False
    import asyncio

    return asyncio.run(coroutine)


@types.coroutine
def event_loop() -> Generator[None, None, None]:
    """Continue in asyncio's event loop. No request may be under way."""
    if _is_blocking:
        yield


async def sleep(seconds: float) -> None:
    if _is_blocking:
        time.sleep(seconds)
    else:
        import asyncio

        await asyncio.sleep(seconds)


def interruption() -> type[BaseException]:
    """Return the exception that Ctrl-C raises in a coroutine that waits."""
    return KeyboardInterrupt if _is_blocking else sys.modules["asyncio"].CancelledError
