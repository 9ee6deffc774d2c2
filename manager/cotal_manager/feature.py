"""What a feature is given (`Core`), and what it gives back (`Feature`).

Each folder in `features/` exports `install(core) -> Feature`, and `app/features.py` lists them.
A feature calls the core as it likes. The core calls a feature only through the fields of `Feature`.
"""

import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, TypeVar

from cotal.commands import Command
from cotal.errors import CotalError
from cotal.home import Home, Identity
from cotal.models.fleet import ApplyInput
from cotal.models.launch import Launch
from cotal.models.messages import LogChunk, LogsInput
from cotal.models.status import Controller as ControllerStatus
from cotal.models.streams import StreamChange
from cotal_manager.lifecycle.rows import Slot, Spec, Unreadable
from cotal_manager.reconcile.ports import Ports, SlotWriter, WaitForName
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.seats.link import KeeperLink
from cotal_manager.service.agent_endpoints import AgentHandler
from cotal_manager.service.responder import Endpoint, Responder
from cotal_manager.settings import Settings
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.table import R, TableKind
from cotal_manager.trust.connection_reports import ConnectionReports
from cotal_manager.trust.credentials import Credentials
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links
from cotal_manager.trust.revoker import Revoker

T = TypeVar("T")

Declare = Callable[[ApplyInput, str, Callable[[str], bool]], Awaitable[list[StreamChange]]]
"""It is given the request, the fleet's id, and a test for the ids that the fleet has had."""


@dataclass(frozen=True)
class BackedUp(Generic[R]):
    """A table that `cotal backup` saves, and `cotal restore` adds to."""

    name: str
    """Its key in the backup. A released one never changes."""
    table: TableKind[R]
    key_type: Any
    """The pydantic type that each row's key in a backup must have."""
    to_save: Callable[[str, R], R | None]
    """Given a key and its row, it returns what to save, or None to leave the row out."""


@dataclass(frozen=True, kw_only=True)
class Feature:
    """Everything that a feature adds to the manager. Each part is optional."""

    endpoints: Sequence[Endpoint[Any, Any]] = ()
    """The commands that operators and other managers can call."""
    agent_endpoints: Mapping[Command[Any, Any], AgentHandler] = field(default_factory=dict)
    """The commands that an agent can call as itself."""
    background: Mapping[str, Callable[[], Awaitable[object]]] = field(default_factory=dict)
    """Tasks, by name, that run until the manager stops. They start before the store is open."""
    before_serving: Callable[[], Awaitable[None]] | None = None
    """Awaited once the store is open, before the first sweep."""
    shares: Sequence[object] = ()
    """The objects that later features can get from `Core.use`."""

    sweep: Callable[[AliasListing], Awaitable[None]] | None = None
    """Run beside each sweep of the agents, with that sweep's listing."""
    status: Callable[[], ControllerStatus] | None = None
    """Returns the feature's failures, for `cotal status`."""
    warnings: Callable[[], Iterable[CotalError]] = tuple
    """Returns what `cotal status` should mention, though the host is healthy."""
    before_start: Callable[[Slot], Awaitable[None]] | None = None
    """Awaited once a new lifecycle has its slot, and before its program and variables are read."""
    retirement_step: Callable[[Slot], Awaitable[None]] | None = None
    """Gives back what a lifecycle held, before its name is freed. It must be safe to repeat."""
    on_retired: Callable[[Slot], None] = lambda slot: None
    """Told of each slot that this manager has written as retired."""
    on_trouble: Callable[[str], None] = lambda alias: None
    """Told of each name whose work has failed, been refused, or recovered."""
    on_spec_written: Callable[[Spec | Unreadable | None, Spec], None] = lambda before, after: None
    """Told of each spec that a command here has, or may have, written, and of the one before."""
    wait_for_name: WaitForName | None = None
    """Once the engine is done with a name, it returns what a command must still await, if any."""
    before_reuse: Callable[[str], Awaitable[None]] | None = None
    """Awaited before a removed name is given to a new agent. It must be safe to repeat."""
    on_pruned: Callable[[str], None] = lambda alias: None
    """Told of each removed name whose logs and rows this manager is about to delete."""
    slot_writer: SlotWriter | None = None
    """Makes every write of a slot. Only one feature can have one."""

    on_keeper_adopted: Callable[[], None] = lambda: None
    on_seat_changed: Callable[[str], None] = lambda alias: None
    on_terminal_output: Callable[[str, bool], None] = lambda alias, urgent: None

    before_spawn: Callable[[Launch], Awaitable[None]] | None = None
    """Awaited by `cotal spawn` before it writes anything. It raises to refuse the launch."""
    declare: Declare | None = None
    """Awaited by `apply` once its plan is accepted and before any agent changes, dry run or not."""
    before_stop_all: Callable[[], Awaitable[None]] | None = None
    """Awaited by `cotal stop --all`, so that the feature starts nothing in the agents' place."""
    after_start: Callable[[str, bool], Awaitable[None]] | None = None
    """Awaited for each schedule that `start` names, or with True for each that `restart` does."""
    describe: Callable[[list[Any]], Awaitable[list[Any]]] | None = None
    """Given agents as a command is about to show them, it returns them with what it can add."""
    read_log: Callable[[LogsInput], Awaitable[LogChunk | None]] | None = None
    """Answers `logs` for a name whose output the feature knows better, and is otherwise None."""
    jobs_of: Callable[[str], Awaitable[Sequence[str]]] | None = None
    """Returns the jobs that have run for a name, whose events `cotal history NAME` includes."""
    expand_name: Callable[[str], Awaitable[Sequence[str]]] | None = None
    """Returns the agents that a name of the feature's own stands for, as in `cotal logs RUN`."""
    backed_up: Sequence[BackedUp[Any]] = ()
    after_restore: Callable[[], Awaitable[str | None]] | None = None
    """Awaited once a backup's rows are written. It returns the history's new lineage, if any."""


@dataclass(frozen=True, kw_only=True)
class Core:
    """The running manager, as a feature sees it."""

    home: Home
    identity: Identity
    epoch: int
    settings: Settings
    reconciler: Reconciler
    ports: Ports
    """The store, the lease, the other hosts and the clock."""
    keeper: KeeperLink
    links: Links
    agents_responder: Responder
    """Answers a request that a feature has itself taken from the agents' account."""
    bucket: JetStreamBucket
    servers: list[str]
    keys: Keyring
    credentials: Credentials
    revokers: Mapping[str, Revoker]
    connected: Callable[[], Awaitable[Mapping[str, datetime]]]
    """Returns the agents' identities that are connected to the broker, and since when."""
    connection_reports: ConnectionReports
    http: socket.socket | None
    """The socket that listens on `metrics_port`, if that is set."""
    problems: Callable[[], Iterable[CotalError]]
    warnings: Callable[[], Iterable[CotalError]]
    why_not_serving: Callable[[], str | None]
    why_not_ready: Callable[[], str | None]
    features: list[Feature]
    """During `install`, only the earlier features. By the first command, all of them."""

    def use(self, kind: type[T]) -> T:
        """Return the object of this class that an earlier feature shares."""
        for feature in self.features:
            for shared in feature.shares:
                if isinstance(shared, kind):
                    return shared
        raise LookupError(f"no earlier feature in app/features.py shares a {kind.__name__}")
