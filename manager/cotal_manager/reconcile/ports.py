"""What reconciliation needs from outside. The simulation passes stand-ins for some of it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from cotal.models.launch import Launch
from cotal.models.status import Controller as ControllerStatus
from cotal_keeper.protocol import Frame, ProcessConfig, Seat, SeatConfig
from cotal_manager.hosts.directory import HostDirectory
from cotal_manager.hosts.peers import PeerTransport
from cotal_manager.lifecycle.planner import NoAnswer, Observation
from cotal_manager.lifecycle.rows import Asked, Slot, Spec, Unreadable
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.reconcile.metrics import Metrics
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.rows import Store
from cotal_manager.trust.keys import Key
from cotal_manager.trust.revoker import Revoker

WaitForName = Callable[[Observation], Callable[[], Awaitable[object]] | None]


class Seats(Protocol):
    """The keeper, as `KeeperLink` presents it. Each call is safe to repeat."""

    @property
    def adopted(self) -> bool: ...

    @property
    def known(self) -> Mapping[str, Seat]: ...

    @property
    def sockets(self) -> Mapping[str, list[str]]: ...

    @property
    def problem(self) -> str | None: ...

    def lacks(self, feature: str) -> bool: ...

    async def wait_until_adopted(self) -> None: ...

    @property
    def halting(self) -> bool: ...

    async def wait_while_halting(self) -> None: ...

    async def confirm(self, timeout_s: float) -> bool: ...

    async def seat(self, alias: str) -> Seat | NoAnswer | None: ...

    async def confirmed_seat(self, alias: str) -> Seat | NoAnswer | None: ...

    async def origin(self, alias: str, uid: str) -> str | None: ...

    async def cannot_start(self, program: ProcessConfig) -> str | None: ...

    async def start(self, order: SeatConfig) -> None: ...

    async def update(
        self, alias: str, uid: str, settings: Frame, cwd: str, checksum: int
    ) -> None: ...

    async def cannot_listen(self, addresses: list[str], ending: Collection[str]) -> str | None: ...

    async def close_sockets(self, alias: str) -> None: ...

    async def end(
        self, alias: str, uid: str, grace_s: float, *, main_only: bool = False
    ) -> Seat | None: ...

    async def clean(
        self, alias: str, uid: str, program: ProcessConfig, timeout_s: float
    ) -> None: ...

    async def forget(self, alias: str, uid: str) -> None: ...


class Issuer(Protocol):
    def new_key(self) -> Key: ...

    def issue(self, slot: Slot, key: Key, *, brief: bool) -> None: ...

    def withdraw(self, uid: str) -> None: ...

    def is_withdrawn(self, uid: str) -> bool: ...

    def entry_until(self, uid: str) -> int | None: ...


class SlotWriter(Protocol):
    """Writes slots as `Table` does, but is told the old row and who asked, to record them."""

    async def write(
        self, before: Slot | None, after: Slot, revision: int, asked: Asked | None
    ) -> tuple[Slot, int]: ...

    async def delete(
        self, alias: str, before: Slot | Unreadable | None, revision: int, asked: Asked | None
    ) -> None: ...


class FeatureHooks(Protocol):
    """The fields of `Feature` that reconciliation calls. They are described there."""

    @property
    def sweep(self) -> Callable[[AliasListing], Awaitable[None]] | None: ...

    @property
    def status(self) -> Callable[[], ControllerStatus] | None: ...

    @property
    def before_start(self) -> Callable[[Slot], Awaitable[None]] | None: ...

    @property
    def retirement_step(self) -> Callable[[Slot], Awaitable[None]] | None: ...

    @property
    def on_retired(self) -> Callable[[Slot], None]: ...

    @property
    def on_trouble(self) -> Callable[[str], None]: ...

    @property
    def on_spec_written(self) -> Callable[[Spec | Unreadable | None, Spec], None]: ...

    @property
    def wait_for_name(self) -> WaitForName | None: ...

    @property
    def before_reuse(self) -> Callable[[str], Awaitable[None]] | None: ...

    @property
    def on_pruned(self) -> Callable[[str], None]: ...

    @property
    def slot_writer(self) -> SlotWriter | None: ...


@dataclass(frozen=True)
class Ports:
    instance: str
    host: str
    store: Store
    lease: LeaseHolder
    directory: HostDirectory
    transport: PeerTransport
    seats: Seats
    issuer: Issuer
    revoker: Revoker
    environment: Environment
    make_durable: Callable[[], Awaitable[str | None]]
    """Puts every acknowledged write on the disk, or raises. If nobody can, it returns a warning."""
    make_durable_unhurried: Callable[[], Awaitable[object]]
    """Does the same for work that nobody waits for, by sharing another's sync if one comes soon."""
    remove_logs: Callable[[str], None]
    now: Callable[[], datetime]
    max_agents: int
    cleanup_timeout_s: float
    free_memory_bytes: Callable[[], int]
    memory_floor_bytes: int
    disk_problem: Callable[[], str | None]
    """Returns why the home's disk has no room for a launch, or None if it has."""
    on_failed_write: Callable[[], None] = lambda: None
    """Told when a launch could not write its files, so that `disk_problem` looks more closely."""
    on_retired: Callable[[Slot], None] = lambda slot: None
    """Told of each slot that this manager has written as retired."""
    metrics: Metrics = field(default_factory=Metrics)
    features: Sequence[FeatureHooks] = ()
    checks: list[Callable[[Launch], Awaitable[None]]] = field(default_factory=list)
    """Each of these raises if it is sure that an agent with the given launch could not work."""
