"""The manager's side of `cotal upgrade`. `cotal.successor` has the protocol.

The request names a program to run, so it comes through a socket in the home, and never over NATS.
"""

import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable

import anyio
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from cotal.errors import CotalError
from cotal.home import Home
from cotal.successor import LOCK_VARIABLE, Installation, Successor
from cotal_keeper import framing, procfs
from cotal_manager.log import log

_REQUEST_S = 5
_MAX_REQUEST_BYTES = 256 * 1024


def inherit() -> int | None:
    """Take over from a manager that has become this one. Return its lock, or None if none has."""
    lock = os.environ.pop(LOCK_VARIABLE, None)
    if lock is None:
        return None
    os.set_inheritable(int(lock), False)
    # The broker and the keeper may be children of this process. Nothing else would reap them.
    for child in procfs.own_children() or ():
        threading.Thread(target=os.waitpid, args=(child, 0), daemon=True).start()
    return int(lock)


class UpgradeListener:
    def __init__(self, home: Home) -> None:
        """Note how this manager was started. Make this before `Notifier` unsets its variables."""
        self._home = home
        self._options = sys.argv[sys.argv.index("run", 1) + 1 :]
        self._variables = dict(os.environ)

    async def run(self, on_accepted: Callable[[Successor], None]) -> None:
        """Answer one request at a time. Only a successor that has passed its check is accepted."""
        try:
            with framing.short_address(self._home.manager_socket) as address:
                listener = await anyio.create_unix_listener(address)
            async with listener:
                while True:
                    async with await listener.accept() as stream:
                        await self._answer(stream, on_accepted)
        except OSError as error:
            log.error("cannot listen for `cotal upgrade`", error=str(error))

    async def _answer(self, stream: SocketStream, on_accepted: Callable[[Successor], None]) -> None:
        try:
            with anyio.fail_after(_REQUEST_S):
                lines = BufferedByteReceiveStream(stream)
                request = json.loads(await lines.receive_until(b"\n", _MAX_REQUEST_BYTES))
            wanted = Installation(request["python"], request["python_path"], request["build"])
            successor = Successor(wanted, self._options, self._variables)
            await successor.check()
        except CotalError as error:
            log.warning("refused an upgrade", error=error.message)
            await _send(stream, error.document())
        except Exception as error:
            log.warning("ignored a request to upgrade", error=type(error).__name__)
        else:
            await _send(stream, {})
            if request.get("op") == "upgrade":
                on_accepted(successor)


async def _send(stream: SocketStream, answer: object) -> None:
    with contextlib.suppress(anyio.BrokenResourceError):
        await stream.send(json.dumps(answer).encode() + b"\n")
