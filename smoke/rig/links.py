"""A link of the manager's own kind, for tests of the code that runs on one."""

import contextlib

import anyio

from cotal_manager.bus import Route
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links


@contextlib.asynccontextmanager
async def link_to(site, name="store"):
    links = Links(Keyring.open(site.home), Route([site.home.identity().url]), 600, 20)
    link = getattr(links, name)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.run)
        yield link
        tasks.cancel_scope.cancel()
