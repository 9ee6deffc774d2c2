"""Asking another instance. A peer that does not answer is noted as such."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from anyio.abc import TaskGroup
from nats import errors as nats_errors

from cotal import commands
from cotal.commands import MAX_TIMEOUT_S, Command, In, Out
from cotal.errors import Code, CotalError, Reason, silent_host
from cotal.exchange import Exchange
from cotal.models.messages import Empty
from cotal.models.peers import DriveInput
from cotal_manager.bus import Link
from cotal_manager.concurrency import side_by_side, start_task
from cotal_manager.hosts.directory import HostDirectory
from cotal_manager.hosts.drives import DriveBatcher

SILENCE_S = 3.0

_DRIVE_S = 30.0
"""The limit on one DRIVE call. A caller that still waits asks again, so an abandoned one ends."""


class PeerSilent(CotalError):
    def __init__(self, name: str) -> None:
        remedy = (
            f"bring it back, or once its lease has expired, run `cotal host evict {name} --yes`"
        )
        super().__init__(Code.UNREACHABLE, silent_host(name), remedy, Reason.SILENT_HOST)


class PeerTransport(Protocol):
    async def call(
        self, instance: str, command: Command[In, Out], request: In, pin: str | None
    ) -> Out:
        """Return the instance's answer, or raise `TimeoutError` if there is none."""


@dataclass(eq=False)
class BrokerTransport:
    link: Link
    space: str

    async def call(
        self, instance: str, command: Command[In, Out], request: In, pin: str | None
    ) -> Out:
        connection = await self.link.connection()
        timeout_s = _DRIVE_S if command is commands.DRIVE else MAX_TIMEOUT_S
        with (
            connection.within(MAX_TIMEOUT_S) as nats,
            contextlib.suppress(nats_errors.NoRespondersError, TimeoutError),
        ):
            exchange = Exchange(nats, self.space, instance, timeout_s, SILENCE_S)
            return await exchange.call(command, request, pin)
        raise TimeoutError


@dataclass(eq=False)
class Peers:
    transport: PeerTransport
    directory: HostDirectory
    tasks: TaskGroup

    def __post_init__(self) -> None:
        batcher = DriveBatcher(lambda i, request: self.call(i, commands.DRIVE, request))
        self.drive = batcher.drive
        """Has an instance's engine act on an alias. Many calls at once share their requests."""

    async def call(
        self, instance: str, command: Command[In, Out], request: In, pin: str | None = None
    ) -> Out:
        try:
            answer = await self.transport.call(instance, command, request, pin)
        except TimeoutError:
            pass
        except CotalError as error:
            if error.code != Code.STOPPING:
                raise
        else:
            self.directory.note_answered(instance)
            return answer
        self.directory.note_unanswered(instance)
        raise PeerSilent(self.directory.name_of(instance))

    async def each(
        self, instances: Iterable[str], ask: Callable[[str], Awaitable[Out]]
    ) -> dict[str, Out | CotalError]:
        async def outcome(instance: str) -> Out | CotalError:
            try:
                return await ask(instance)
            except CotalError as error:
                return error

        return await side_by_side(instances, outcome)

    def worth_asking(self) -> list[str]:
        """Return the peers that are neither expired nor evicted. A silent one may be back."""
        peers = self.directory.hosts.peers
        return [i for i, peer in peers.items() if not (peer.expired or peer.evicted)]

    def nudge(self, instance: str, alias: str) -> None:
        """Tell the instance of an alias, without waiting. Its sweeps make up for a lost nudge."""

        async def nudge() -> None:
            request = DriveInput(alias=alias, until="triggered")
            with contextlib.suppress(CotalError):
                await self.drive(instance, request)

        start_task(self.tasks, f"nudge {instance}", nudge)

    async def announce(self) -> None:
        """Have all hosts read the registry now."""
        await self.directory.refresh()
        await self.each(self.worth_asking(), lambda i: self.call(i, commands.RECOUNT, Empty()))
