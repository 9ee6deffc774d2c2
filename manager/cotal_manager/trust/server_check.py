"""Asking this home's own server, directly, whether its store has failed for good.

After a failed write each version fails in its own way, and stays so until it is restarted:

- 2.9 deadlocks. It answers pings, but nothing that needs the stream's lock, such as JSZ.
- A node of a cluster may turn its JetStream off, which JSZ reports.
- From 2.14 on, the stream refuses all writes, in a cluster too, which HEALTHZ reports.

A restart is also the cure for a race when a new cluster forms on 2.10. In about one start in fifty,
a node follows the leader, but the leader never hears of it, so the store cannot be created.

Silence alone is never a finding. A server that is stopped, starved or waiting for its disk is
slow, and a node with no quorum still answers both questions.
"""

import contextlib
import json
from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from cotal_manager.bus import BrokerConnection, Link, UnfitServer
from cotal_manager.trust import room

_LOOK_EVERY_S = 0.25
_IDLE_LOOKS = 4
_SHORTEST_PATIENCE_S, _LONGEST_PATIENCE_S = 2, 10
_LONGEST_WAIT_S = 25
_LEADER_WAIT_S = 2


class Fault(StrEnum):
    HUNG = "its store hangs"
    TURNED_OFF = "it has turned its store off"
    REFUSES_WRITES = "a stream has refused every write since one failed"
    LOSES_WRITES = "it acknowledges writes that it cannot read back"
    LEFT_OUT = "the cluster has formed without it"


class ServerCheck:
    def __init__(
        self,
        system: Link,
        url: str,
        server_name: str,
        folder: Path,
        patience_s: float,
        nodes: int = 1,
    ) -> None:
        """A store counts as hung when it has kept an idle server silent for `patience_s`."""
        self._link = system.to(url, self._note_greeting)
        self._server_name = server_name
        self._folder = folder
        self._nodes = nodes
        self._patience_s = min(max(patience_s, _SHORTEST_PATIENCE_S), _LONGEST_PATIENCE_S)
        self._server_id = ""

    async def examine(self, pid: int) -> Fault | None:
        """Return the server's fault, if any. Raise `Unreachable`, which proves none, if silent."""
        found: list[Fault | None] = []
        try:
            async with self._link.connect_once() as connection, anyio.create_task_group() as tasks:

                async def notice_hang() -> None:
                    await self._until_hung(pid)
                    found.append(Fault.HUNG)
                    tasks.cancel_scope.cancel()

                tasks.start_soon(notice_hang, name="notice a hung broker")
                found.append(await self._reported_fault(connection))
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        return found[-1]

    def _note_greeting(self, greeting: Mapping[str, Any]) -> None:
        if greeting.get("server_name") != self._server_name:
            raise UnfitServer("it is not this home's server")
        self._server_id = greeting["server_id"]

    async def _reported_fault(self, connection: BrokerConnection) -> Fault | None:
        jetstream = await self._ask(connection, "JSZ")
        if jetstream.get("disabled"):
            return Fault.TURNED_OFF
        if await self._is_left_out(connection, jetstream.get("meta_cluster") or {}):
            return Fault.LEFT_OUT
        health = await self._ask(connection, "HEALTHZ", details=True)
        # The server gives these no code of their own.
        if any("write error" in entry.get("error", "") for entry in health.get("errors") or ()):
            return Fault.REFUSES_WRITES
        return None

    async def _is_left_out(self, connection: BrokerConnection, cluster: dict[str, Any]) -> bool:
        """Return True if the leader lacks this node, in a cluster still too small for a store."""
        leader = cluster.get("leader")
        if leader in (None, self._server_name) or cluster["cluster_size"] >= self._nodes:
            return False
        subject, body = "$SYS.REQ.SERVER.PING.JSZ", b'{"leader_only":true}'
        reply = json.loads((await connection.request(subject, body, None, _LEADER_WAIT_S)).data)
        leaders_view = (reply.get("data") or {}).get("meta_cluster") or {}
        members = {
            leaders_view.get("leader"),
            *(r["name"] for r in leaders_view.get("replicas") or ()),
        }
        return leader in members and self._server_name not in members

    async def _ask(
        self, connection: BrokerConnection, topic: str, **options: object
    ) -> dict[str, Any]:
        subject, body = f"$SYS.REQ.SERVER.{self._server_id}.{topic}", json.dumps(options).encode()
        reply = await connection.request(subject, body, None, _LONGEST_WAIT_S)
        return json.loads(reply.data).get("data") or {}

    async def _until_hung(self, pid: int) -> None:
        """Return once the server has had every chance to answer, and has had nothing else to do.

        Looks are counted, not seconds, so a pause of the server or of the manager adds nothing.
        """
        await anyio.sleep(_LOOK_EVERY_S)
        looks = idle_looks = 0
        try_disk = partial(room.why_no_room, self._folder, sync=True)
        # On 2.9, the connection that asked is stuck along with its question.
        async with self._link.connect_once() as connection:
            while looks * _LOOK_EVERY_S < self._patience_s or idle_looks < _IDLE_LOOKS:
                with connection.within(self._link.timeout_s) as nats:
                    await nats.flush()
                no_room = await anyio.to_thread.run_sync(try_disk, abandon_on_cancel=True)
                await anyio.sleep(_LOOK_EVERY_S)
                looks = 0 if no_room else looks + 1
                idle_looks += is_idle(pid)


def is_idle(pid: int) -> bool:
    """Return True if none of the process's threads runs, waits for a disk or is stopped."""
    states = set()
    for thread in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            states.add(thread.read_bytes().rpartition(b") ")[2][:1])
    return states == {b"S"}
