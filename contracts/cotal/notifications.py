"""The client's methods for the receivers of notifications."""

import os
from collections.abc import Sequence

from cotal import commands, paths
from cotal.caller import Caller
from cotal.commands import DEFAULT_TIMEOUT_S
from cotal.models import notifications as n


class Notifications(Caller):
    async def add_receiver(
        self,
        name: str,
        *,
        url: str | None = None,
        format: n.Format | str | None = None,
        command: str | None = None,
        cwd: str | os.PathLike[str] | None = None,
        when: Sequence[str] = (),
        host: str | None = None,
        replace: bool = False,
        console: str | None = None,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> n.Receiver:
        """Send notices of what happens from now on to a URL, or to a shell command."""
        return await self._send(
            commands.ADD_RECEIVER,
            timeout_s,
            name=name,
            url=url,
            format=format,
            command=command,
            cwd=None if cwd is None else str(paths.absolute(cwd)),
            when=when or None,
            host=host,
            replace=replace,
            console=console,
        )

    async def list_receivers(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> list[n.Receiver]:
        return (await self._send(commands.LIST_RECEIVERS, timeout_s)).receivers

    async def remove_receiver(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        await self._send(commands.REMOVE_RECEIVER, timeout_s, name=name)

    async def test_receiver(self, name: str, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> n.Tested:
        """Send a test notice. If the receiver does not accept it, the error has its answer."""
        return await self._send(commands.TEST_RECEIVER, timeout_s, name=name)
