"""Connect an agent to the broker, stay connected, and report to the manager.

```python
bus = await cotal.agent.connect()
await bus.ready()
await bus.progress("3 of 10 files")
```
"""

import asyncio
import contextlib
import json
import logging
import os
import re
import time
from collections.abc import Coroutine, Generator
from typing import Any, Self

from nats import errors as nats_errors
from nats.aio.msg import Msg

from cotal import subjects
from cotal.access import AGENT_VARIABLES, Access
from cotal.caller import CONNECTION_NAME
from cotal.client import Client
from cotal.denials import Denial, denial_in
from cotal.errors import Code, CotalError
from cotal.nats_client import FlushingClient
from cotal.text import MAX_PROGRESS_CHARACTERS
from cotal.tls import tls_for

_ANSWER_S = 2.0
_REPEAT_AFTER_S = 1.0

_log = logging.getLogger(__name__)


class Connection(FlushingClient):
    """A nats-py client that can also report to the manager. `name` is the agent's name."""

    def __init__(self, space: str, name: str, uid: str) -> None:
        super().__init__()
        self.name = name
        self.client = Client.of_agent()
        """Use this client for tasks and jobs. It opens its own connection on first use."""
        self._subject = subjects.agent_commands(space, name, uid, "")
        restarts = os.environ.get("COTAL_RESTARTS", "")
        self._headers = {subjects.RESTARTS_HEADER: restarts} if restarts.isdecimal() else None
        self._undelivered: dict[str, tuple[float, str]] = {}
        self._repeating: asyncio.Task[None] | None = None

    async def ready(self) -> bool:
        """Pass a `ready: {reported: true}` probe. The result is as for `progress`."""
        return await self._report("ready", "")

    async def progress(self, text: str = "") -> bool:
        """Mark the agent as active, and have `ps` show the text's first 200 characters.

        Return True if the manager took the report. In an outage, return False within two seconds;
        the latest report is then delivered when the manager is back.
        """
        text = text[:MAX_PROGRESS_CHARACTERS].replace("\0", "").encode(errors="replace").decode()
        return await self._report("progress", text)

    async def request(self, subject: str, *arguments: Any, **options: Any) -> Msg:
        # As another agent is retired, the server replaces this account's way into JetStream's API.
        # A request in that instant reaches nobody, and so is safe to repeat.
        if subject.startswith("$JS.API."):
            with contextlib.suppress(nats_errors.NoRespondersError):
                return await super().request(subject, *arguments, **options)
        return await super().request(subject, *arguments, **options)

    async def __aenter__(self) -> Self:
        return self

    async def close(self) -> None:
        if self._repeating is not None:
            self._repeating.cancel()
        await self.client.close()
        await super().close()

    async def _report(self, command: str, text: str) -> bool:
        self._undelivered[command] = (time.monotonic(), text)
        if self._repeating is None and await self._deliver(command):
            return True
        self._repeating = self._repeating or asyncio.create_task(self._repeat())
        return False

    async def _repeat(self) -> None:
        while self._undelivered and not self.is_closed:
            await asyncio.sleep(_REPEAT_AFTER_S)
            for command in list(self._undelivered):
                await self._deliver(command)
        self._repeating = None

    async def _deliver(self, command: str) -> bool:
        if (report := self._undelivered.get(command)) is None or not self.is_connected:
            return report is None
        age_ms = int((time.monotonic() - report[0]) * 1000)
        body = {"text": report[1], "ageMs": age_ms} if command == "progress" else {}
        try:
            reply = await self.request(
                self._subject + command, json.dumps(body).encode(), _ANSWER_S, headers=self._headers
            )
        except (nats_errors.Error, OSError):
            return False
        if "error" in json.loads(reply.data):
            return False
        if self._undelivered.get(command) is report:
            del self._undelivered[command]
        return True

    async def _process_err(self, err_msg: str) -> None:
        # nats-py would close for good. But a credential that is refused now may yet be renewed, and
        # one that was revoked belongs to an agent that is being ended.
        if denial_in(err_msg) in (Denial.CREDENTIAL_REFUSED, Denial.LOGIN_LAPSED):
            await self._process_op_err(nats_errors.AuthorizationError())
        else:
            await super()._process_err(err_msg)


class Connecting:
    """Await this for a `Connection`, or use it in `async with`, which also closes it."""

    def __init__(self, opening: Coroutine[Any, Any, Connection]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, Connection]:
        return self._opening.__await__()

    async def __aenter__(self) -> Connection:
        self._connection = await self._opening
        return self._connection

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()


def connect(*, timeout_s: float | None = None, **options: Any) -> Connecting:
    """Connect as this agent, waiting for ever or for `timeout_s`. `options` go to nats-py."""
    return Connecting(_open(timeout_s, options))


def _hint(error: Exception) -> str:
    if not re.search(r'"\$(js|kv)\.', str(error), re.IGNORECASE):
        return ""
    return (
        "; an agent may use only the buckets and streams that it names under `buckets` and "
        "`streams`, and only a fleet file can create or change one"
    )


async def _open(timeout_s: float | None, options: dict[str, Any]) -> Connection:
    if missing := [name for name in AGENT_VARIABLES if not os.environ.get(name)]:
        raise CotalError(
            Code.INVALID_INPUT,
            f"this process is not an agent: {missing[0]} is not set",
            "start it with `cotal spawn`, or from a fleet file",
        )
    access = Access.of_agent()  # Check the file first: nats-py hangs on a damaged one.
    name, url = os.environ["COTAL_NAME"], os.environ["NATS_URL"]
    connection = Connection(access.space, name, os.environ["COTAL_LIFECYCLE_UID"])
    last_error = "no answer"

    async def note(error: Exception) -> None:
        nonlocal last_error
        if not isinstance(error, nats_errors.Error | OSError):
            _log.error("a callback failed", exc_info=error)
        elif denial_in(error) is Denial.SUBJECT or isinstance(error, nats_errors.SlowConsumerError):
            _log.warning("%s%s", error, _hint(error))  # Nothing else would show this error.
        last_error = str(error)

    defaults: dict[str, Any] = {
        "name": f"agent {name}" if name == CONNECTION_NAME else name,
        "user_credentials": str(access.file),  # Each reconnection reads the renewed file.
        "inbox_prefix": access.inbox,
        "max_reconnect_attempts": -1,
        "reconnect_time_wait": 0.25,
        "ping_interval": 10,
        "error_cb": note,
        "tls": tls_for(url, access.authority),
        "dont_randomize": True,
    }
    try:
        async with asyncio.timeout(timeout_s):
            await connection.connect(access.urls, **defaults | options)
    except (nats_errors.Error, OSError):
        with contextlib.suppress(nats_errors.Error, OSError):
            await connection.close()
        what = f"cannot connect to {url}: {last_error}"
        raise CotalError(Code.UNREACHABLE, what, "run `cotal status --components`") from None
    return connection
