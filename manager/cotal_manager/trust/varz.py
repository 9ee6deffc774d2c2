"""Asking the broker's servers how they are configured."""

import json
from collections.abc import Collection
from typing import Any

import anyio
from nats.aio.msg import Msg

from cotal_manager.bus import Link

_STRAGGLERS_S = 0.5


async def configurations(system: Link, names: Collection[str]) -> dict[str, dict[str, Any]]:
    """Return each server's configuration. Leave out a silent one, and raise if all are silent."""
    replies: dict[str, dict[str, Any]] = {}

    def enough(message: Msg) -> bool:
        reply = json.loads(message.data or b"{}")
        if "data" in reply:
            replies[reply["server"]["name"]] = reply["data"]
            stragglers.deadline = anyio.current_time() + _STRAGGLERS_S
        return replies.keys() >= set(names)

    with anyio.CancelScope() as stragglers:
        await system.gather("$SYS.REQ.SERVER.PING.VARZ", b"{}", enough)
    return replies
