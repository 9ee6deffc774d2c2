"""How the dashboard's panels stay up to date."""

import asyncio
from collections.abc import Awaitable, Callable

from cotal.errors import CotalError

TIMEOUT_S = 10.0


async def poll(
    refresh: Callable[[], Awaitable[None]], show_error: Callable[[str], None], every_s: float
) -> None:
    """Call `refresh` until cancelled. A failure is shown, and does not end the polling."""
    while True:
        try:
            await refresh()
        except CotalError as error:
            show_error(error.message)
        await asyncio.sleep(every_s)
