"""`manager migrate`: running or previewing the store's migrations without a manager."""

import contextlib
import json
from collections.abc import AsyncIterator

import anyio

from cotal.access import identity_of
from cotal.errors import CotalError
from cotal.home import Home, Identity
from cotal_manager.app.features import MIGRATIONS
from cotal_manager.concurrency import start_task
from cotal_manager.settings import Settings
from cotal_manager.setup import own_broker, own_keys
from cotal_manager.store import migrations
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.rows import FORMAT_KEY, Store, check_format
from cotal_manager.store.stream import STREAM_NOT_FOUND, ApiError
from cotal_manager.trust.broker import LocalBroker
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links, route_of

_CREDENTIAL_S = 600


async def run(home: Home, settings: Settings, *, dry_run: bool, as_json: bool) -> None:
    me = identity_of(home)
    own_keys.check(home)
    await own_keys.check_with_broker(home, me, settings)
    async with _store(home, me, settings, may_start_broker=settings.start_broker) as store:
        found = await _pending_steps(store)
        if not dry_run:
            await store.open()
            await migrations.migrate(store, me.host, MIGRATIONS)
    if as_json:
        shown = [{"id": name, "steps": steps} for name, steps in found]
        print(json.dumps({"dryRun": dry_run, "migrations": shown}))
        return
    for name, steps in found:
        print(f"{name}: {'pending' if dry_run else 'done'}", *steps, sep="\n  ")
    if not found:
        print("the store is up to date")


async def check_store(home: Home, me: Identity, settings: Settings) -> None:
    """Raise unless this release reads the store's format, and can plan its migrations."""
    async with _store(home, me, settings, may_start_broker=False) as store:
        await _pending_steps(store)


async def _pending_steps(store: Store) -> list[tuple[str, list[str]]]:
    """Return each pending migration's id and steps. This writes nothing, and makes no bucket."""
    try:
        stamp = await store.bucket.get(FORMAT_KEY)
    except ApiError as error:
        if error.number != STREAM_NOT_FOUND:
            raise
        return [(migration.id, []) for migration in MIGRATIONS]
    if stamp.data is not None:
        check_format(stamp.data)
    return [
        (migration.id, [step.what for step in await migration.plan(store)])
        for migration in await migrations.pending(store, MIGRATIONS)
    ]


@contextlib.asynccontextmanager
async def _store(
    home: Home, me: Identity, settings: Settings, *, may_start_broker: bool
) -> AsyncIterator[Store]:
    """Yield the store. If the home's own broker is down and may be started, it runs that long."""
    keys, network = Keyring.open(home), me.broker
    broker = None
    if network.server is not None and may_start_broker:
        program = own_broker.choose_program(home, me, settings)
        own_broker.check_ports(home, me)
        broker = LocalBroker(home, me, keys, program)
        broker.ensure_running()
    route = route_of(home, network, settings.broker_url)
    links = Links(keys, route, _CREDENTIAL_S, settings.broker_timeout, network.system_account)
    try:
        async with anyio.create_task_group() as tasks:
            start_task(tasks, "keep the store link up", links.store.run)
            yield Store(JetStreamBucket(links.store, f"cotal_{me.space}", network.replicas))
            tasks.cancel_scope.cancel()
    except* CotalError as failures:
        raise failures.exceptions[0] from None
    finally:
        if broker is not None and broker.child is not None:
            broker.child.terminate()
            broker.child.wait()
