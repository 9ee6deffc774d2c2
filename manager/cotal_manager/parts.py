"""Building the manager's parts from a home and its settings. Nothing here runs yet."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial

from cotal import __version__, commands, revisions
from cotal.access import authority_of
from cotal.errors import CotalError
from cotal.home import Home
from cotal.models.messages import Empty
from cotal.text import MAX_DURATION_S
from cotal_keeper import logs
from cotal_keeper.outbox import Outbox
from cotal_manager.bus import Route
from cotal_manager.claim import Claim, machine_name
from cotal_manager.hosts import machine
from cotal_manager.hosts.directory import Directory, Me
from cotal_manager.hosts.peers import BrokerWire
from cotal_manager.hosts.register import Register
from cotal_manager.journal.audit import Audit
from cotal_manager.journal.history import History
from cotal_manager.journal.reader import Reader
from cotal_manager.journal.scribe import Scribe
from cotal_manager.reconcile.environment import Environment
from cotal_manager.reconcile.ports import Ports
from cotal_manager.seats.connections import ConnectionProbe
from cotal_manager.seats.link import KeeperLink
from cotal_manager.service.gauges import Gauges
from cotal_manager.service.metrics import Metrics
from cotal_manager.settings import Settings
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.lease import Tenure
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import HostEntry, Lease, Registry, Store
from cotal_manager.trust import claims
from cotal_manager.trust.broker import LocalBroker, revocations_mirror
from cotal_manager.trust.credentials import Credentials
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links, vet
from cotal_manager.trust.revoker import Book, Revoker
from cotal_manager.trust.roster import Account, Roster


class Parts:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        claim: Claim,
        server_program: str,
        on_refused: Callable[[str], None],
    ) -> None:
        me, ttl_s, network = claim.identity, settings.credential_ttl, claim.identity.broker
        self.keys = keys = Keyring.open(home)
        self.servers = settings.broker_servers or network.servers
        self.metrics = Metrics()
        self.broker = LocalBroker(home, me, keys, server_program)
        self.keeper = KeeperLink(home, claim.epoch, start=settings.start_keeper)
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
        bucket = JetStreamBucket(links.store, f"cotal_{me.space}", network.replicas)
        store = Store(bucket)
        entry = HostEntry(
            instance=me.instance,
            version=__version__,
            revision=revisions.newest(),
            labels=settings.labels or {},
            max_agents=settings.max_agents,
            server=network.server,
        )
        register = Register(store.registry, Mirror(Registry, home.mirror / "registry.json"), _now)
        directory = Directory(register, store.leases, Me(me.host, entry), settings.lease)
        accounts = {
            "agents": Account(
                keys.agents.public,
                partial(claims.agents_jwt, keys),
                links.agents,
                links.agents_user,
            ),
            "operators": Account(
                keys.control.public,
                partial(claims.control_jwt, keys),
                links.store,
                links.store_user,
            ),
        }
        rosters = {
            book: Roster(self.servers, links.system, account) for book, account in accounts.items()
        }
        self.revokers = {
            book: Revoker(
                Book(store.revocations, book, revocations_mirror(home, book)),
                roster,
                time.time,
                ttl_s if book == "agents" else MAX_DURATION_S,
                claim.earlier_credentials_expire,
                directory.given_up_servers,
            )
            for book, roster in rosters.items()
        }
        revoker = self.revokers["agents"]
        self.credentials = Credentials(
            home, keys, me.space, ttl_s, lambda actor: actor in revoker.listed
        )

        def connected() -> Awaitable[dict[str, datetime]]:
            return rosters["agents"].connected(directory.given_up_servers(), patient=False)

        self.connections = ConnectionProbe(self.keeper, connected)
        self.gauges = Gauges(home, connected)
        last_lease = Mirror(Lease, home.mirror / "lease.json")
        tenure = Tenure(
            store.leases,
            me.instance,
            claim.epoch,
            machine_name(),
            str(home.root),
            settings.lease,
            last_lease,
            directory.declare_loss,
        )
        links.store.on_lost = tenure.doubt
        self.outbox = Outbox(home.outbox, "manager")
        self.scribe = Scribe(
            store.slots,
            self.outbox,
            register.has_lost_since,
            one_server=len(self.servers) == 1 and not settings.broker_url,
        )
        history = History(
            links.store,
            me.space,
            network.replicas,
            settings.history_retention,
            settings.history_size,
        )
        self.audit = Audit(
            store.slots, history, Reader(history), lambda alias: bucket.written_at(f"slot.{alias}")
        )
        self.ports = Ports(
            instance=me.instance,
            host=me.host,
            store=store,
            slot_writer=self.scribe,
            tenure=tenure,
            directory=directory,
            wire=BrokerWire(links.store, me.space),
            seats=self.keeper,
            issuer=self.credentials,
            revoker=revoker,
            environment=Environment(home, me, os.environ),
            make_durable=self._make_durable,
            remove_logs=lambda alias: logs.remove(home.agent_log(alias)),
            now=_now,
            on_retired=self.metrics.retirement_seconds.observe,
            max_agents=settings.max_agents,
            cleanup_timeout_s=settings.cleanup_timeout,
            free_memory_bytes=machine.free_memory_bytes,
            memory_floor_bytes=settings.min_free_memory or 0,
        )

    async def _make_durable(self) -> None:
        """A cluster's copies stand in for the disk, and another's broker is not ours to sync."""
        if len(self.servers) > 1:
            return
        await self.broker.flush()
        for instance, peer in self.ports.directory.census.peers.items():
            if peer.live and peer.server == self.servers[0]:
                with contextlib.suppress(CotalError, TimeoutError):
                    await self.ports.wire.call(instance, commands.SYNC, Empty(), None)


def _now() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)  # As a row holds it.
