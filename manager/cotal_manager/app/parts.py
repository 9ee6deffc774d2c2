"""Building the manager's core from a home and its settings. Nothing here starts a task."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import anyio

from cotal import __version__, revisions
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home
from cotal.text import MAX_DURATION_S
from cotal_keeper import logs
from cotal_manager.app.first_parts import FirstParts
from cotal_manager.feature import Feature
from cotal_manager.hosts import machine
from cotal_manager.hosts.directory import HostDirectory, OwnHost
from cotal_manager.hosts.disk import HomeDisk
from cotal_manager.hosts.durability import Durability
from cotal_manager.hosts.peers import BrokerTransport
from cotal_manager.hosts.registry import RegistryTable
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.reconcile.metrics import Metrics
from cotal_manager.reconcile.ports import Ports
from cotal_manager.seats.connections import ConnectionProbe
from cotal_manager.settings import Settings
from cotal_manager.setup.take_home import TakenHome, machine_name
from cotal_manager.store import repair
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.store.losses import LossCheck, SyncMarks
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import HostEntry, Lease, Registry, Store
from cotal_manager.trust import jetstream, jwts
from cotal_manager.trust.broker import revocations_mirror
from cotal_manager.trust.connection_reports import ConnectionReports
from cotal_manager.trust.control_line import ControlLine
from cotal_manager.trust.links import Links, route_of
from cotal_manager.trust.revoker import RevocationRows, Revoker
from cotal_manager.trust.servers import Account, AccountServers

_RECHECK_S = 3


class Parts:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        taken: TakenHome,
        first: FirstParts,
        on_refused: Callable[[str], None],
    ) -> None:
        self.home, self.settings, self.taken = home, settings, taken
        me, ttl_s, network = taken.identity, settings.credential_ttl, taken.identity.broker
        self.keys = keys = first.broker.keys
        self.servers = settings.broker_servers or network.servers
        self.features: list[Feature] = []
        self.broker, self.keeper = first.broker, first.keeper
        route = route_of(home, network, settings.broker_url, on_refused)
        route = replace(route, first_is_local=network.server is not None)
        links = Links(keys, route, ttl_s, settings.broker_timeout, network.system_account)
        self.links = links
        one_server = len(self.servers) == 1 and not settings.broker_url
        self.bucket = JetStreamBucket(
            links.store, f"cotal_{me.space}", network.replicas, one_server=one_server
        )
        store = Store(self.bucket)
        entry = HostEntry(
            instance=me.instance,
            version=__version__,
            revision=revisions.newest(),
            labels=settings.labels or {},
            max_agents=settings.max_agents,
            server=network.server,
        )
        last_registry = Mirror(Registry, home.mirror / "registry.json")
        registry = RegistryTable(store.registry, last_registry, _now)
        directory = HostDirectory(registry, store.leases, OwnHost(me.host, entry), settings.lease)
        agents_jwt = partial(jwts.agents_jwt, keys, copies=jetstream.copies_on(network))
        control_jwt = partial(jwts.control_jwt, keys)
        accounts = {
            "agents": Account(keys.agents.public, agents_jwt, links.agents, links.agents_user),
            "operators": Account(keys.control.public, control_jwt, links.store, links.store_user),
        }
        strict = {"agents": settings.strict_revocation, "operators": True}
        servers_of = {
            name: AccountServers(self.servers, links.system, account, strict=strict[name])
            for name, account in accounts.items()
        }
        expiries = first.expiries
        latest_expiry = {
            # A server may list another host's credential. Its lifetime is taken to be like ours.
            "agents": lambda: max(expiries.latest, time.time() + ttl_s),
            "operators": lambda: time.time() + MAX_DURATION_S,
        }
        unconfirmed = {"agents": store.unconfirmed} if len(self.servers) > 1 else {}
        given_up = directory.given_up_servers
        self.revokers: dict[str, Revoker] = {}
        for name, servers in servers_of.items():
            mirror = revocations_mirror(home, name)
            rows = RevocationRows(store.revocations, name, mirror, unconfirmed.get(name))
            self.revokers[name] = Revoker(rows, servers, time.time, latest_expiry[name], given_up)
        revoker = self.revokers["agents"]
        self.credentials = first.credentials
        self.credentials.revoked = lambda: revoker.listed
        self.credentials.names_in_use = lambda: store.names_in_use
        self.connected = lambda: servers_of["agents"].connected(given_up())
        self.connection_reports = ConnectionReports(
            servers_of["agents"], len(self.servers), links.system, keys.agents.public, given_up
        )
        self.connections = ConnectionProbe(self.keeper, self.connected)
        marks = SyncMarks(store.marks, me.instance, home.root / "mark.json")
        lease = LeaseHolder(
            store.leases,
            me.instance,
            taken.epoch,
            machine_name(),
            str(home.root),
            settings.lease,
            Mirror(Lease, home.mirror / "lease.json"),
            LossCheck(marks, repair.end_was_torn(home), directory.declare_loss),
        )
        store.guard.holder = lease
        links.store.on_lost = lease.note_broker_lost
        disk = HomeDisk(home)
        transport = BrokerTransport(links.store, me.space)
        self.durability = Durability(
            self.servers, self.broker.flush, directory, transport, marks, lease
        )
        self.ports = Ports(
            instance=me.instance,
            host=me.host,
            store=store,
            lease=lease,
            directory=directory,
            transport=transport,
            seats=self.keeper,
            issuer=self.credentials,
            revoker=revoker,
            environment=Environment(home, me, os.environ),
            make_durable=self.durability.sync,
            make_durable_unhurried=self.durability.sync_unhurried,
            remove_logs=lambda alias: logs.remove(home.agent_log(alias)),
            now=_now,
            max_agents=settings.max_agents,
            cleanup_timeout_s=settings.cleanup_timeout,
            free_memory_bytes=machine.free_memory_bytes,
            memory_floor_bytes=settings.min_free_memory or 0,
            disk_problem=disk.problem,
            on_failed_write=disk.note_failed_write,
            on_retired=lambda slot: expiries.forget(slot.lifecycle_uid),
            metrics=Metrics(served=settings.metrics_port is not None),
            features=self.features,
            checks=[ControlLine(links.system, self.servers, keys.agents, me.space).check],
        )

    async def recheck_problems(self) -> None:
        """Retry unreadable rows and failed syncs. In an idle fleet, nothing else clears them."""
        while True:
            await anyio.sleep(_RECHECK_S)
            with contextlib.suppress(CotalError):
                await self.ports.store.reread_unreadable()
            with contextlib.suppress(CotalError):
                await self.durability.retry()

    def warnings(self) -> Iterator[CotalError]:
        yield from self.credentials.warnings()
        yield from self.durability.warnings()
        yield from self.ports.directory.warnings()
        for feature in self.features:
            yield from feature.warnings()

    def problems(self) -> Iterator[CotalError]:
        """Yield what is wrong with this host or the store, from what is already known."""
        if full := self.ports.disk_problem():
            remedy = "make room; it launches nothing until then"
            yield CotalError(Code.FAILED, full, remedy, Reason.DISK_FULL)
        yield from self.ports.store.unreadable()
        yield from self.credentials.problems()
        yield from self.durability.problems()
        unverified = self.ports.revoker.problem
        if unverified is not None and unverified.reason == Reason.REVOCATION_UNVERIFIED:
            yield unverified


def _now() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)  # Rows hold milliseconds.
