"""Taking a home: its lock, its identity and a new epoch."""

import hashlib
import json
import os
import secrets
import socket
import stat
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Component, Home, Identity, damaged
from cotal_manager import retries
from cotal_manager.home_lock import setting_up
from cotal_manager.setup.home_setup import HomeSetup

_DYING_S = 1.0
"""A process that was just killed holds its lock until the kernel has torn it down."""


@dataclass(frozen=True)
class TakenHome:
    identity: Identity
    epoch: int
    earlier_credentials_expire: float
    """No credential from an earlier epoch outlives this, whatever lifetime it was given."""
    lock: int


def refuse_if_running(home: Home, component: Component = "manager") -> None:
    """Raise if the component already runs on this home. This changes nothing."""
    lock, policy = home.lock(component), retries.every(0.005).within(_DYING_S)
    if not policy.until_blocking(lambda: files.lock_holder(lock) is None):
        raise _already_running(home, component)


def machine_name() -> str:
    """Return the host name, which may repeat, with a hash of the confidential machine id."""
    try:
        machine_id = Path("/etc/machine-id").read_bytes()
    except OSError:
        machine_id = b""
    return f"{socket.gethostname()} ({hashlib.sha256(b'cotal' + machine_id).hexdigest()[:12]})"


def take(
    home: Home,
    port: int | None,
    credential_ttl_s: float,
    home_setup: HomeSetup | None = None,
    lock: int | None = None,
) -> TakenHome:
    """Take the manager's lock unless it is given, record the identity, and begin an epoch."""
    make_private(home)
    with setting_up(home):
        if lock is None:
            lock = take_lock(home, "manager")
        identity = record_identity(home, "manager", port, home_setup)
    return TakenHome(identity, *_next_epoch(home, credential_ttl_s), lock)


def take_lock(home: Home, component: Component) -> int:
    lock = files.try_lock(home.lock(component))
    if lock is None:
        raise _already_running(home, component)
    return lock


def record_identity(
    home: Home, component: Component, port: int | None, home_setup: HomeSetup | None = None
) -> Identity:
    """Return the home's identity, and write it if it has changed. Call this while `setting_up`."""
    host = home_setup.join_if_invited() if home_setup else socket.gethostname()
    identity = next_identity(home, component, port, home_setup, host)
    if identity != home.stored_identity():
        files.replace(home.identity_file, identity.encode(), durable=True)
    if home_setup is not None:
        home_setup.provide_certificates(identity)
    return identity


def next_identity(
    home: Home, component: Component, port: int | None, home_setup: HomeSetup | None, host: str = ""
) -> Identity:
    """Return the identity that the settings give the home, unless that would strand its agents."""
    # Not `identity()`: through a second mount, its probe would release the lock just taken.
    stored = home.stored_identity()
    identity = stored or Identity(secrets.token_hex(8), "default", host, 0, "")
    identity = replace(identity, port=port or identity.port or _free_port(), root=str(home.root))
    if home_setup is not None:
        identity = replace(identity, network=home_setup.network(identity))
    other_locks = (home.lock(other) for other in get_args(Component) if other != component)
    if (
        stored is not None
        and (stored.url, stored.broker.listen) != (identity.url, identity.broker.listen)
        and any(files.lock_holder(lock) is not None for lock in other_locks)
    ):
        raise CotalError(
            Code.CONFLICT,
            f"this home's agents have been given port {stored.port} of {stored.broker.listen}, "
            f"as {stored.url}",
            "run `cotal down --with-agents` first; they come back with the new address",
        )
    return identity


def _already_running(home: Home, component: Component) -> CotalError:
    down = "cotal down --with-agents" if component == "keeper" else "cotal down"
    identity = home.identity()
    instance = f", instance {identity.instance}" if identity else ""
    return CotalError(
        Code.ALREADY_RUNNING,
        f"a {component} (pid {files.lock_holder(home.lock(component))}{instance}) "
        f"already runs on {home.root}",
        f"stop it with `{down}`, or use another home",
    )


def check_owner(home: Home) -> None:
    present = home.root.stat()
    if present.st_uid != os.geteuid() or present.st_mode & stat.S_ISVTX:
        raise CotalError(
            Code.INVALID_INPUT,
            f"{home.root} is shared or is another user's, so it cannot hold keys",
            "run as its owner, or name a directory of your own",
        )


def make_private(home: Home) -> None:
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_owner(home)
    folders = (home.keys, home.creds, home.seats, home.logs, home.broker)
    taken = next((folder for folder in folders if any(folder.glob("*"))), None)
    if taken is not None and not home.identity_file.exists():
        raise CotalError(
            Code.INVALID_INPUT,
            f"{home.root} is no home (it has no home.json), and its {taken.name}/ is in use",
            "name a new directory, or restore home.json from a backup",
        )
    home.root.chmod(0o700)
    for folder in (home.run, *folders):
        folder.mkdir(mode=0o700, exist_ok=True)


def _free_port() -> int:
    """Return a port below the ephemeral range, where no outgoing connection can take it later."""
    for _ in range(100):
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise CotalError(Code.FAILED, "found no free port on loopback", "set one with --broker-port")


def _next_epoch(home: Home, credential_ttl_s: float) -> tuple[int, float]:
    """Return the new epoch, and when the last credential of an earlier one expires."""
    try:
        last = json.loads(home.epoch_file.read_bytes())
        epoch = int(last["epoch"]) + 1
        expire = max(float(last["earlierCredentialsExpire"]), time.time() + last["credentialTtl"])
    except FileNotFoundError:
        epoch, expire = 1, 0.0
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(home.epoch_file, error) from None
    stored = {"epoch": epoch, "credentialTtl": credential_ttl_s, "earlierCredentialsExpire": expire}
    files.replace(home.epoch_file, json.dumps(stored).encode(), durable=True)
    return epoch, expire
