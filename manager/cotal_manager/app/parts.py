"""Building the manager's parts from a home and its settings. Nothing here runs yet."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime
from functools import partial

import anyio

from cotal import __version__, revisions
from cotal.access import authority_of
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home
from cotal.text import MAX_DURATION_S
from cotal_keeper import logs
from cotal_manager.bus import Route
from cotal_manager.feature import Feature
from cotal_manager.hosts import machine
from cotal_manager.hosts.directory import HostDirectory, OwnHost
from cotal_manager.hosts.disk import HomeDisk
from cotal_manager.hosts.durability import Durability
from cotal_manager.hosts.peers import BrokerTransport
from cotal_manager.hosts.registry import RegistryTable
from cotal_manager.reconcile.launching.environment import Environment
from cotal_manager.reconcile.ports import Ports
from cotal_manager.seats.connections import ConnectionProbe
from cotal_manager.seats.link import KeeperLink
from cotal_manager.settings import Settings
from cotal_manager.setup.take_home import TakenHome, machine_name
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.lease import LeaseHolder
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import HostEntry, Lease, Registry, Store
from cotal_manager.trust import jwts
from cotal_manager.trust.broker import LocalBroker, revocations_mirror
from cotal_manager.trust.control_line import ControlLine
from cotal_manager.trust.credentials import Credentials
from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links, vet
from cotal_manager.trust.revoker import RevocationRows, Revoker
from cotal_manager.trust.servers import Account, AccountServers

_RECHECK_S = 3


class Parts:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        taken: TakenHome,
        server_program: str,
        on_refused: Callable[[str], None],
    ) -> None:
        me, ttl_s, network = taken.identity, settings.credential_ttl, taken.identity.broker
        self.keys = keys = Keyring.open(home)
        self.servers = settings.broker_servers or network.servers
        self.features: list[Feature] = []
        self.broker = LocalBroker(home, me, keys, server_program)
        self.keeper = KeeperLink(home, taken.epoch, start=settings.start_keeper)
        urls = [settings.broker_url] if settings.broker_url else network.urls
        route = Route(
            urls,
            authority_of(home),
            partial(vet, network.replicas),
            on_refused,
            network.server is not None,
        )
        self.links = links = Links(
            keys, route, ttl_s, settings.broker_timeout, network.system_account
        )
        self.bucket = bucket = JetStreamBucket(links.store, f"cotal_{me.space}", network.replicas)
        store = Store(bucket)
        entry = HostEntry(
            instance=me.instance,
            version=__version__,
            revision=revisions.newest(),
            labels=settings.labels or {},
            max_agents=settings.max_agents,
            server=network.server,
        )
        registry = RegistryTable(
            store.registry, Mirror(Registry, home.mirror / "registry.json"), _now
        )
        directory = HostDirectory(registry, store.leases, OwnHost(me.host, entry), settings.lease)
        accounts = {
            "agents": Account(
                keys.agents.public,
                partial(jwts.agents_jwt, keys),
                links.agents,
                links.agents_user,
            ),
            "operators": Account(
                keys.control.public,
                partial(jwts.control_jwt, keys),
                links.store,
                links.store_user,
            ),
        }
        strict = {"agents": settings.strict_revocation, "operators": True}
        servers_of = {
            name: AccountServers(self.servers, links.system, account, strict=strict[name])
            for name, account in accounts.items()
        }
        expiries = Expiries(home, taken.earlier_credentials_expire)
        latest_expiry = {
            # Another host's, which a server may still know of, is taken to be like ours.
            "agents": lambda: max(expiries.latest, time.time() + ttl_s),
            "operators": lambda: time.time() + MAX_DURATION_S,
        }
        unconfirmed = {"agents": store.unconfirmed} if len(self.servers) > 1 else {}
        self.revokers = {
            name: Revoker(
                RevocationRows(
                    store.revocations, name, revocations_mirror(home, name), unconfirmed.get(name)
                ),
                servers,
                time.time,
                latest_expiry[name],
                directory.given_up_servers,
            )
            for name, servers in servers_of.items()
        }
        revoker = self.revokers["agents"]
        self.credentials = Credentials(
            home,
            keys,
            me.space,
            ttl_s,
            expiries,
            lambda: revoker.listed,
            lambda: store.names_in_use,
        )

        def connected() -> Awaitable[dict[str, datetime]]:
            return servers_of["agents"].connected(directory.given_up_servers())

        self.connections = ConnectionProbe(self.keeper, connected)
        self.connected = connected
        last_lease = Mirror(Lease, home.mirror / "lease.json")
        lease = LeaseHolder(
            store.leases,
            me.instance,
            taken.epoch,
            machine_name(),
            str(home.root),
            settings.lease,
            last_lease,
            directory.declare_loss,
        )
        store.guard.holder = lease
        links.store.on_lost = lease.doubt
        disk = HomeDisk(home)
        transport = BrokerTransport(links.store, me.space)
        self.durability = Durability(self.servers, self.broker.flush, directory, transport)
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
            remove_logs=lambda alias: logs.remove(home.agent_log(alias)),
            now=_now,
            max_agents=settings.max_agents,
            cleanup_timeout_s=settings.cleanup_timeout,
            free_memory_bytes=machine.free_memory_bytes,
            memory_floor_bytes=settings.min_free_memory or 0,
            disk_problem=disk.problem,
            on_failed_write=disk.note_failed_write,
            on_retired=lambda slot: expiries.forget(slot.lifecycle_uid),
            features=self.features,
            checks=[ControlLine(links.system, self.servers, keys.agents, me.space).check],
        )

    async def recheck_problems(self) -> None:
        """Nothing else would show that these have passed, if the fleet is idle."""
        while True:
            await anyio.sleep(_RECHECK_S)
            with contextlib.suppress(CotalError):
                await self.ports.store.reread_unreadable()
            with contextlib.suppress(CotalError):
                await self.durability.retry()

    def warnings(self) -> Iterator[CotalError]:
        yield from self.credentials.warnings()
        yield from self.durability.warnings()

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
    return now.replace(microsecond=now.microsecond // 1000 * 1000)  # As a row holds it.
