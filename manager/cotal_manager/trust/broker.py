"""The local nats-server: its configuration, and starting it whenever it is not running."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NoReturn

import anyio

from cotal import files
from cotal.detach import last_words, start_detached
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home, Identity
from cotal.text import quoted
from cotal_manager import retries
from cotal_manager.log import log
from cotal_manager.store import repair
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Revocations
from cotal_manager.trust import jwts, room, server_program
from cotal_manager.trust.keys import Keyring

_SBIN = "/usr/local/sbin:/usr/sbin:/sbin"
_RESTART_PAUSE_S = 1.0

# Paths are relative to the broker's folder, so that the home's path never needs quoting.
_CONFIGURATION = """\
# Written each time that the broker is started.
server_name: "{name}"
listen: {listen}
max_payload: 8MB
max_control_line: 64KB
operator: "{operator}"
system_account: "{system}"
resolver {{ type: full, dir: "accounts" }}
# By default it is a share of the free space, and a stream whose bound is higher does not load.
jetstream {{ store_dir: "store", max_file_store: 1024GB }}
"""
_CLUSTER = """\
client_advertise: {advertise}
cluster {{
  name: cotal
  listen: {listen}
  routes: {routes}
  authorization {{ user: route, password: "{password}" }}
  {tls}
}}
"""


def find_server(configured: str | None) -> str:
    search_path = f"{os.environ.get('PATH', os.defpath)}:{_SBIN}"
    found = shutil.which(configured or "nats-server", path=search_path)
    if found is None:
        raise CotalError(
            Code.INVALID_INPUT if configured else Code.FAILED,
            f"cannot find the server program {quoted(configured or 'nats-server')}",
            "install it (on Debian: `apt-get install nats-server`), "
            "or set COTAL_NATS_SERVER to its path",
        )
    return os.path.abspath(found)


def check_port(port: int, address: str = "127.0.0.1") -> None:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address, port))
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL or isinstance(error, socket.gaierror):
                what = f"the broker cannot listen on {address}: it is no address of this machine"
                raise CotalError(Code.FAILED, what, "give one that is with --listen") from None
            raise CotalError(
                Code.FAILED,
                f"the broker cannot listen on port {port} of {address}: {error.strerror}",
                "free the port, or choose another with --broker-port",
            ) from None


class LocalBroker:
    def __init__(self, home: Home, identity: Identity, keys: Keyring, program: str) -> None:
        self._network = identity.broker
        self._home = home
        self._port = identity.port
        self._keys = keys
        self._program = program
        self._started_at = float("-inf")
        self._flushing = anyio.Lock()
        self._flushes_begun = self._flushes_done = 0
        self.child: subprocess.Popen[bytes] | None = None

    def ensure_running(self) -> None:
        """Raises if the last start failed. The next call tries again."""
        if self.child is not None:
            if self.child.poll() is None:
                return
            code, self.child = self.child.returncode, None
            if code >= 0 and files.lock_holder(self._home.lock("broker")) is None:
                raise CotalError(
                    Code.FAILED,
                    f"{self._program} exited with code {code}: "
                    f"{last_words(self._home.own_log('broker'))}",
                    f"see {self._home.own_log('broker')}; nats-server 2.9.10 or later is needed",
                )
        if time.monotonic() - self._started_at < _RESTART_PAUSE_S:
            return
        if files.lock_holder(self._home.lock("broker")) is None:
            self._started_at = time.monotonic()
            check_port(self._port, self._network.listen)
            if (lock := files.try_lock(self._home.lock("broker"))) is None:
                return
            try:
                self._prepare()
            finally:
                os.close(lock)
            locked = [sys.executable, "-P", "-m", "cotal_manager.trust.run_locked"]
            argv = [*locked, str(self._home.lock("broker")), self._program, "-c", "nats.conf"]
            self.child = start_detached(argv, self._home.broker, self._home.own_log("broker"))
            log.info("started the broker", pid=self.child.pid, port=self._port)

    def become(self, lock: int) -> NoReturn:
        """Replace this process, which holds the broker's `lock`, with the server."""
        # To exit would only make the unit start this again, each second.
        if why := room.why_no_room(self._home.broker):
            log.warning("waiting for room on the broker's disk", error=why)
            policy = retries.every(_RESTART_PAUSE_S)
            policy.until_blocking(lambda: not room.why_no_room(self._home.broker))
        self._prepare()
        os.set_inheritable(lock, True)
        os.chdir(self._home.broker)
        try:
            os.execv(self._program, [self._program, "-c", "nats.conf"])
        except OSError as error:
            raise CotalError(
                Code.FAILED,
                f"cannot run {self._program}: {error.strerror}",
                "set COTAL_NATS_SERVER to nats-server 2.9.10 or later",
            ) from None

    async def flush(self) -> None:
        """Put what the server has acknowledged on the disk. Left alone, it waits two minutes."""
        begun_before = self._flushes_begun
        async with self._flushing:
            # One that began after this call did has covered it.
            if self._flushes_done <= begun_before:
                self._flushes_begun += 1
                await anyio.to_thread.run_sync(self._sync_files, abandon_on_cancel=True)
                self._flushes_done = self._flushes_begun

    def _sync_files(self) -> None:
        for folder, _, names in os.walk(self._home.broker):
            for name in (*names, ""):
                with contextlib.suppress(FileNotFoundError):
                    files.sync(Path(folder, name))

    def _prepare(self) -> None:
        """The caller holds the broker's lock, so no server has these files open."""
        if why := room.why_no_room(self._home.broker):
            raise CotalError(
                Code.FAILED,
                f"the broker cannot write to {self._home.broker}: {why}",
                "make room on that disk",
                Reason.DISK_FULL,
            )
        if repair.blocks_of(self._home) and self._misreads_torn_blocks():
            repair.repair(self._home)
        self._configure()

    def _misreads_torn_blocks(self) -> bool:
        # A program that fails this check is refused, with the reason, when it is started.
        with contextlib.suppress(CotalError):
            return server_program.check(self._home, self._program) < (2, 10)
        return False

    def _configure(self) -> None:
        keys, accounts = self._keys, self._home.broker / "accounts"
        accounts.mkdir(mode=0o700, exist_ok=True)
        # Not `resolver_preload`, which would overwrite the pushed revocations at every start.
        for key, mint in (
            (keys.system, jwts.system_jwt),
            (keys.control, partial(jwts.control_jwt, revoked=self._revoked("operators"))),
            (keys.agents, partial(jwts.agents_jwt, revoked=self._revoked("agents"))),
        ):
            path = accounts / f"{key.public}.jwt"
            if not (path.exists() and keys.operator.has_signed(path.read_text(errors="replace"))):
                files.replace(path, mint(keys).encode(), durable=False)
        # The server enables JetStream at boot for an account whose folder is not empty. Otherwise
        # it does so on first use, and two connections at once can make it delete a live stream.
        store = self._home.broker / "store/jetstream" / keys.control.public
        store.mkdir(parents=True, exist_ok=True)
        (store / "enable-at-boot").touch()
        text = _CONFIGURATION.format(
            name=self._network.server,
            listen=json.dumps(address_of(self._network.listen, self._port)),
            operator=jwts.operator_jwt(keys),
            system=keys.system.public,
        )
        text += self._tls() + self._cluster()
        files.replace(self._home.broker / "nats.conf", text.encode(), durable=False)

    def _revoked(self, book: str) -> list[str]:
        """So that a server which has lost its files accepts none of them, not for a moment."""
        last = revocations_mirror(self._home, book).value
        return list(last.actors) if last else []

    def _tls(self, *, for_routes: bool = False) -> str:
        network = self._network
        if network.certificate is None:
            return ""
        paths = {"cert_file": network.certificate, "key_file": network.key}
        if for_routes:
            paths["ca_file"] = "../keys/ca.pem"
        return f"tls {json.dumps(paths | {'timeout': 5}, ensure_ascii=False)}\n"

    def _cluster(self) -> str:
        network = self._network
        if network.route_port is None:
            return ""
        # On loopback there is no TLS to keep another account's server from joining.
        password = hashlib.sha256(f"route {self._keys.operator.seed}".encode()).hexdigest()
        return _CLUSTER.format(
            advertise=json.dumps(network.urls[0].partition("://")[2]),
            listen=json.dumps(address_of(network.listen, network.route_port)),
            routes=json.dumps([f"nats://route:{password}@{route}" for route in network.routes]),
            password=password,
            tls=self._tls(for_routes=True),
        )


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def revocations_mirror(home: Home, book: str) -> Mirror[Revocations]:
    return Mirror(Revocations, home.mirror / f"revoked-{book}.json")
