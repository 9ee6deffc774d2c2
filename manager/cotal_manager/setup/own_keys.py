"""Telling a home's own keys from another fleet's, before anything is done with them.

Other keys open another account, where the store is empty or is not this fleet's. So a home notes
its control account outside keys/, once it has served. A home of the first release has no such note
yet. It is known by its broker's files or, if it runs no server, by the hosts in its registry.
"""

import contextlib
import json

import anyio

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity, damaged
from cotal_manager.concurrency import start_task
from cotal_manager.settings import Settings
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Registry
from cotal_manager.trust.keys import Keyring
from cotal_manager.trust.links import Links, route_of

_CREDENTIAL_S = 600
_ACCOUNT = "A" + "[A-Z2-7]" * 55


def remember(home: Home) -> None:
    """Note the account once its keys have opened the store. On failure, the next start does."""
    with contextlib.suppress(OSError, CotalError):
        if not home.fleet_file.exists() and (keys := Keyring.read(home)):
            note = json.dumps({"account": keys.control.public})
            files.replace(home.fleet_file, note.encode() + b"\n", durable=True)


def is_foreign(home: Home, account: str) -> bool:
    """Return True if the home's own files show that this control account is another fleet's."""
    try:
        known = {json.loads(home.fleet_file.read_bytes())["account"]}
    except FileNotFoundError:
        patterns = (f"store/jetstream/{_ACCOUNT}", f"accounts/{_ACCOUNT}.jwt")
        known = {path.stem for pattern in patterns for path in home.broker.glob(pattern)}
    except (OSError, ValueError, KeyError, TypeError) as error:
        remedy = "delete it if keys/ is the home's own; the manager then writes it again"
        raise CotalError(Code.FAILED, damaged(home.fleet_file, error).message, remedy) from None
    return bool(known) and account not in known


def check(home: Home) -> None:
    keys = Keyring.read(home)
    if keys is not None and is_foreign(home, keys.control.public):
        raise _foreign(home)


async def check_with_broker(home: Home, me: Identity, settings: Settings) -> None:
    """Ask the broker if the files cannot tell. A broker that does not answer proves nothing."""
    if home.fleet_file.exists() or me.broker.server is not None:
        return
    keys = Keyring.read(home)
    known = Mirror(Registry, home.mirror / "registry.json").value
    if keys is None or known is None:
        return
    doubts: list[str] = []

    def refused(why: str) -> None:
        doubts.append(f", or the broker is not this fleet's ({why})")
        tasks.cancel_scope.cancel()

    route = route_of(home, me.broker, settings.broker_url, refused)
    link = Links(keys, route, _CREDENTIAL_S, settings.broker_timeout).store
    async with anyio.create_task_group() as tasks:
        start_task(tasks, f"keep the {link.name} link up", link.run)
        with contextlib.suppress(CotalError, ValueError, LookupError, TypeError, AttributeError):
            row = await JetStreamBucket(link, f"cotal_{me.space}").get("registry.fleet")
            there = {host["instance"] for host in json.loads(row.data or b"")["hosts"].values()}
            if there and there.isdisjoint(host.instance for host in known.hosts.values()):
                doubts.append(": they open a store that has none of this fleet's hosts")
        tasks.cancel_scope.cancel()
    if doubts:
        raise _foreign(home, doubts[0])


def _foreign(home: Home, detail: str = "") -> CotalError:
    return CotalError(
        Code.CONFLICT,
        f"{home.keys} holds another fleet's keys{detail}",
        "put this home's own keys/ back, from a copy or a backup; "
        "a joined home can also take keys/seeds.json and any keys/ca.pem from another host",
    )
