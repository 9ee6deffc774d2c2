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
from dataclasses import dataclass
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
from cotal_manager.concurrency import SharedCall
from cotal_manager.log import log
from cotal_manager.store import repair
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Revocations
from cotal_manager.trust import jetstream, jwts, room, server_program
from cotal_manager.trust.folder_sync import FolderSync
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
                remedy = "give one of this machine's addresses with --listen"
            else:
                what = f"the broker cannot listen on port {port} of {address}: {error.strerror}"
                remedy = "free the port, or choose another with --broker-port"
            raise CotalError(Code.FAILED, what, remedy) from None


@dataclass(eq=False)
class LocalBroker:
    home: Home
    identity: Identity
    keys: Keyring
    program: str

    def __post_init__(self) -> None:
        self._network = self.identity.broker
        self._started_at = float("-inf")
        self._agents_folder = jetstream.folder_of(self.home, self.keys.agents.public)
        self.child: subprocess.Popen[bytes] | None = None
        self._folder_sync = FolderSync(self.home.broker, self._is_agents_data)
        self.flush = SharedCall(self._flush)
        """Puts what the server has acknowledged on the disk. Left alone, it waits two minutes."""

    def ensure_running(self) -> None:
        """Start the server if none runs. Raise if the last start failed; the next call retries."""
        lock_file, log_file = self.home.lock("broker"), self.home.own_log("broker")
        if self.child is not None:
            if self.child.poll() is None:
                return
            code, self.child = self.child.returncode, None
            if code >= 0 and files.lock_holder(lock_file) is None:
                what = f"{self.program} exited with code {code}: {last_words(log_file)}"
                remedy = f"see {log_file}; nats-server 2.9.10 or later is needed"
                raise CotalError(Code.FAILED, what, remedy)
        if time.monotonic() - self._started_at < _RESTART_PAUSE_S:
            return
        if files.lock_holder(lock_file) is None:
            self._started_at = time.monotonic()
            check_port(self.identity.port, self._network.listen)
            if (lock := files.try_lock(lock_file)) is None:
                return
            try:
                self._prepare()
            finally:
                os.close(lock)
            locked = [sys.executable, "-P", "-m", "cotal_manager.trust.run_locked", str(lock_file)]
            argv = [*locked, self.program, "-c", "nats.conf"]
            self.child = start_detached(argv, self.home.broker, log_file, _server_variables())
            log.info("started the broker", pid=self.child.pid, port=self.identity.port)

    def become(self, lock: int) -> NoReturn:
        """Replace this process, which holds the broker's `lock`, with the server."""
        # To exit would only make the unit start this again, each second.
        if why := room.why_no_room(self.home.broker):
            log.warning("waiting for room on the broker's disk", error=why)
            policy = retries.every(_RESTART_PAUSE_S)
            policy.until_blocking(lambda: not room.why_no_room(self.home.broker))
        self._prepare()
        os.set_inheritable(lock, True)
        os.chdir(self.home.broker)
        try:
            os.execve(self.program, [self.program, "-c", "nats.conf"], _server_variables())
        except OSError as error:
            what = f"cannot run {self.program}: {error.strerror}"
            remedy = "set COTAL_NATS_SERVER to nats-server 2.9.10 or later"
            raise CotalError(Code.FAILED, what, remedy) from None

    async def _flush(self) -> None:
        await anyio.to_thread.run_sync(self._folder_sync.run, abandon_on_cancel=True)

    def _is_agents_data(self, folder: Path) -> bool:
        """True for the messages and consumers of an agents' stream. No command waits for them."""
        return folder.name in ("msgs", "obs") and folder.parents[2] == self._agents_folder

    def _prepare(self) -> None:
        """Mend and configure the server's files. The caller's lock keeps any server off them."""
        if why := room.why_no_room(self.home.broker):
            what = f"the broker cannot write to {self.home.broker}: {why}"
            raise CotalError(Code.FAILED, what, "make room on that disk", Reason.DISK_FULL)
        if repair.blocks_of(self.home) and self._misreads_torn_blocks():
            repair.repair(self.home, self._agents_folder)
        self._configure()

    def _misreads_torn_blocks(self) -> bool:
        # A program that fails this check is refused, with the reason, when it is started.
        with contextlib.suppress(CotalError):
            return server_program.check(self.home, self.program) < (2, 10)
        return False

    def _configure(self) -> None:
        keys, accounts = self.keys, self.home.broker / "accounts"
        accounts.mkdir(mode=0o700, exist_ok=True)
        agents_jwt = partial(jwts.agents_jwt, copies=jetstream.copies_on(self._network))
        # Not `resolver_preload`, which would overwrite the pushed revocations at every start.
        for key, mint in (
            (keys.system, jwts.system_jwt),
            (keys.control, partial(jwts.control_jwt, revoked=self._revoked("operators"))),
            (keys.agents, partial(agents_jwt, revoked=self._revoked("agents"))),
        ):
            path = accounts / f"{key.public}.jwt"
            if not (path.exists() and keys.operator.has_signed(path.read_text(errors="replace"))):
                files.replace(path, mint(keys).encode(), durable=False)
        # The server enables JetStream at boot for an account whose folder is not empty. Otherwise
        # it does so on first use, and two connections at once can make it delete a live stream.
        for store in (jetstream.folder_of(self.home, keys.control.public), self._agents_folder):
            store.mkdir(parents=True, exist_ok=True)
            (store / "enable-at-boot").touch()
        text = _CONFIGURATION.format(
            name=self._network.server,
            listen=json.dumps(address_of(self._network.listen, self.identity.port)),
            operator=jwts.operator_jwt(keys),
            system=keys.system.public,
        )
        text += self._tls() + self._cluster()
        files.replace(self.home.broker / "nats.conf", text.encode(), durable=False)

    def _revoked(self, account: str) -> dict[str, int]:
        """Return the revoked actors, so that a server that lost its files never accepts them."""
        last = revocations_mirror(self.home, account).value
        return last.actors if last else {}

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
        password = hashlib.sha256(f"route {self.keys.operator.seed}".encode()).hexdigest()
        return _CLUSTER.format(
            advertise=json.dumps(network.urls[0].partition("://")[2]),
            listen=json.dumps(address_of(network.listen, network.route_port)),
            routes=json.dumps([f"nats://route:{password}@{route}" for route in network.routes]),
            password=password,
            tls=self._tls(for_routes=True),
        )


def address_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def revocations_mirror(home: Home, account: str) -> Mirror[Revocations]:
    return Mirror(Revocations, home.mirror / f"revoked-{account}.json")


def _server_variables() -> dict[str, str]:
    """Have Go collect when the heap has grown by half, unless the user has tuned its collector."""
    is_tuned = "GOGC" in os.environ or "GOMEMLIMIT" in os.environ
    return dict(os.environ) if is_tuned else os.environ | {"GOGC": "50"}
