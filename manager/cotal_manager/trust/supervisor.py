"""Keeping this home's own server running, and able to write.

A server that has died is started again, whether or not a link misses it: in a cluster the links
just move to another node. A server whose store has failed for good is killed, and then started by
the manager or, if `start_broker` is off, by its own unit. Its store survives a kill, and a hung
server ignores anything gentler.

A kill drops every agent's connection, so it needs all of these:

- The process holds this home's broker lock, and answers under this home's server name.
- An examination has found a lasting fault in that process, or the lease cannot be read back.
- The disk has room, so that the next server can do better.
- The last kill is not recent. The pause doubles for as long as kills do not help.
"""

import signal
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from cotal.home import Home
from cotal.text import format_duration
from cotal_keeper.holder import LockHolder, holder_of
from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import Wakeup, start_task
from cotal_manager.log import log
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.trust import room
from cotal_manager.trust.server_check import Fault, ServerCheck

_TICK_S = 1.0
_ROUTINE_S, _ROUTINE_IN_CLUSTER_S = 30.0, 5.0
"""A lone server's failure mostly shows in the lease or the disk first. A node's may not."""
_CONFIRM_AFTER_S = 0.5
_FIRST_PAUSE_S = 5.0
_LONGEST_PAUSE_S = 300.0


@dataclass(eq=False)
class BrokerSupervisor:
    home: Home
    server_check: ServerCheck
    lease: LeaseHolder
    start_if_down: Callable[[], None]
    in_cluster: bool

    def __post_init__(self) -> None:
        self._suspected = Wakeup()
        self._no_room: str | None = None
        self._fault: Fault | None = None
        self._silent = self._said_pausing = False
        self._killed_at = float("-inf")
        self._pause_s = _FIRST_PAUSE_S
        self._tried_repair = False
        """True from a kill for lost writes until the store works again. A second would not help."""

    @property
    def problem(self) -> str | None:
        if self._no_room is not None:
            return (
                f"the broker cannot write: {self._no_room}; "
                f"it recovers by itself once the disk of {self.home.root} has room"
            )
        return self._fault and f"the broker cannot write: {self._fault}; it will be restarted"

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            start_task(tasks, "examine the broker", self._restart_when_failed)
            while True:
                await anyio.sleep(_TICK_S)
                self._check_room()
                self.start_if_down()
                if self._is_suspect:
                    self._suspected.set()

    @property
    def _is_suspect(self) -> bool:
        return self.problem is not None or not self.lease.held

    def _check_room(self) -> None:
        before, folder = self._no_room, self.home.broker
        worth_a_write = self._is_suspect or room.looks_full(folder)
        self._no_room = room.why_no_room(folder) if worth_a_write else None
        if self._no_room is not None:
            # The next fault has a new cause, so it does not show that the last kill was in vain.
            self._pause_s = _FIRST_PAUSE_S
        if self._no_room is not None and before is None:
            log.warning("the broker's disk takes no writes", error=self._no_room)
        elif self._no_room is None and before is not None:
            log.info("the broker's disk has room again", after=before)

    async def _restart_when_failed(self) -> None:
        while True:
            await self._until_examination_is_due()
            with holder_of(self.home.lock("broker")) as server:
                self._fault = None if server is None else await self._confirmed_fault(server)
                if server is not None and self._fault is not None:
                    self._kill_if_it_may_help(server, self._fault)

    async def _until_examination_is_due(self) -> None:
        self._suspected.clear()
        await self._suspected.wait(_ROUTINE_IN_CLUSTER_S if self.in_cluster else _ROUTINE_S)
        while self._no_room is not None:
            await anyio.sleep(_TICK_S / 4)

    async def _confirmed_fault(self, server: LockHolder) -> Fault | None:
        """Return a lasting fault. It looks twice: an exiting server turns its store off too."""
        self._tried_repair &= not self.lease.held
        try:
            fault = await self.server_check.examine(server.pid)
            if fault in (Fault.TURNED_OFF, Fault.REFUSES_WRITES, Fault.LEFT_OUT):
                await anyio.sleep(_CONFIRM_AFTER_S)
                fault = await self.server_check.examine(server.pid)
        except Unreachable as error:
            if not self._silent and not server.exits_within(0):
                log.warning("cannot examine the broker", error=error.message)
            self._silent = True
            return None
        self._silent = False
        if fault is None and self.lease.store_is_damaged and not self._tried_repair:
            return Fault.LOSES_WRITES
        return fault

    def _kill_if_it_may_help(self, server: LockHolder, fault: Fault) -> None:
        self._check_room()
        since_last_s = anyio.current_time() - self._killed_at
        if self._no_room is not None:
            return
        if since_last_s < self._pause_s:
            if not self._said_pausing:
                log.warning("not restarting the broker yet", why=str(fault))
            self._said_pausing = True
            return
        last_was_in_vain = since_last_s < 2 * _LONGEST_PAUSE_S
        doubled_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        self._pause_s = doubled_s if last_was_in_vain else _FIRST_PAUSE_S
        self._killed_at, self._said_pausing = anyio.current_time(), False
        self._tried_repair |= fault is Fault.LOSES_WRITES
        pause = format_duration(self._pause_s)
        log.warning("restarting the broker", pid=server.pid, why=str(fault), notAgainFor=pause)
        try:
            server.send(signal.SIGKILL)
        except PermissionError as error:
            log.error("cannot end the broker", pid=server.pid, error=error.strerror)
        else:
            # Its lock comes free a moment before its port does, so let no link start the next yet.
            server.exits_within(_TICK_S)
            self._fault = None
