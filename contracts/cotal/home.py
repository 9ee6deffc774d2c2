"""The layout of a host's state directory. The keeper imports this: use the standard library."""

import json
import os
from pathlib import Path
from typing import Literal, Self, get_args

from cotal.errors import Code, CotalError
from cotal.files import lock_holder
from cotal.records import dataclass, field

HOME_FORMAT = 2
"""A home with its own broker on loopback is still written as format 1."""

BACKED_UP = (
    "epoch.json", "manager.toml", "connectors.toml", "keys/seeds.json", "keys/ca.pem",
    "keys/ca.key", "keys/server.pem", "keys/server.key", "mirror/revoked-agents.json",
    "mirror/revoked-operators.json", "mirror/registry.json", "home.json",
)  # fmt: skip

Component = Literal["broker", "manager", "keeper"]


@dataclass(frozen=True)
class Network:
    """A broker that is shared with other machines, or is not this home's."""

    urls: list[str]
    """The nearest URL is first. `tls://` URLs are checked against `keys/ca.pem`, if it exists."""
    servers: list[str]
    """These are the servers' names. A revocation is verified on each server."""
    replicas: int = 1
    system_account: str | None = None
    """This is the system account's public key, if the home has only a signing key for it."""
    server: str | None = None
    """This names the server that this home runs, if any. The fields below configure it."""
    listen: str = "127.0.0.1"
    certificate: str | None = None
    key: str | None = None
    route_port: int | None = None
    routes: list[str] = field(default_factory=list)

    def for_others(self) -> "Network":
        return Network(self.urls, self.servers, self.replicas, self.system_account)


@dataclass(frozen=True)
class Identity:
    """The identity of a home's manager, and the address of its broker."""

    instance: str
    space: str
    host: str
    port: int
    root: str
    """This is the path that the home had when its manager last ran."""
    network: Network | None = None

    @property
    def broker(self) -> Network:
        own = f"cotal-{self.instance}"
        return self.network or Network([f"nats://127.0.0.1:{self.port}"], [own], server=own)

    @property
    def url(self) -> str:
        return self.broker.urls[0]

    def encode(self) -> bytes:
        from dataclasses import asdict  # The light path only reads an identity.

        stored = {name: value for name, value in asdict(self).items() if value is not None}
        stored = {"format": HOME_FORMAT if self.network else 1} | stored
        return json.dumps(stored, indent=2).encode() + b"\n"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.identity_file = root / "home.json"
        self.epoch_file = root / "epoch.json"
        self.fleet_file = root / "fleet.json"
        self.server_file = root / "server.json"
        self.settings_file = root / "manager.toml"
        self.connectors_file = root / "connectors.toml"
        self.join_key = root / "join.key"
        self.keys = root / "keys"
        self.seeds_file = self.keys / "seeds.json"
        self.operator_creds = self.keys / "operator.creds"
        self.authority = self.keys / "ca.pem"
        self.mirror = root / "mirror"
        self.creds = root / "creds"
        self.seats = root / "seats"
        self.journal = root / "journal"
        self.outbox = self.journal / "outbox"
        self.lanes = root / "lanes"
        self.logs = root / "logs"
        self.broker = root / "broker"
        self.run = root / "run"
        self.manager_socket = self.run / "manager.sock"
        self.keeper_socket = self.run / "keeper.sock"
        self.keeper_halted = self.run / "keeper.halted"
        self.broker_stopped = self.run / "broker.stopped"

    @classmethod
    def locate(cls, explicit: str | os.PathLike[str] | None = None) -> Self:
        """Return the home at `explicit`, else at `COTAL_HOME`, else at `$XDG_STATE_HOME/cotal`."""
        if explicit == "":
            raise CotalError(Code.INVALID_INPUT, "the home's path is empty", "name a directory")
        state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        chosen = explicit or os.environ.get("COTAL_HOME") or Path(state, "cotal")
        return cls(Path(os.path.realpath(os.path.expanduser(chosen))))

    def lock(self, component: Component) -> Path:
        return self.run / f"{component}.lock"

    def own_log(self, component: Component) -> Path:
        return self.root / f"{component}.log"

    def agent_log(self, alias: str) -> Path:
        return self.logs / f"{alias}.log"

    def agent_creds(self, uid: str) -> Path:
        return self.creds / f"{uid}.creds"

    def identity(self) -> Identity | None:
        """Return None if no manager has set this home up. Refuse a copy of a home in use."""
        identity = self.stored_identity()
        if identity is not None and identity.root != str(self.root):
            original = Home(Path(identity.root))
            if original.is_in_use_as(identity.instance) and not original.root.samefile(self.root):
                raise CotalError(
                    Code.CONFLICT,
                    f"{self.root} is a copy of {original.root}, which is in use",
                    "use the original or a new, empty home; to move to the copy, first run "
                    "`cotal down --with-agents` on the original",
                )
        return identity

    def is_in_use_as(self, instance: str) -> bool:
        try:
            identity = self.stored_identity()
            held = any(lock_holder(self.lock(part)) is not None for part in get_args(Component))
        except (CotalError, OSError):
            return False
        return held and identity is not None and identity.instance == instance

    def stored_identity(self) -> Identity | None:
        try:
            stored = json.loads(self.identity_file.read_bytes())
            if stored["format"] > HOME_FORMAT:
                raise CotalError(
                    Code.NEWER_FORMAT,
                    f"the home {self.root} has format {stored['format']}; "
                    f"this release reads up to {HOME_FORMAT}",
                    "install the release that wrote it, or a later one",
                )
            return Identity(
                stored["instance"],
                stored["space"],
                stored["host"],
                int(stored["port"]),
                stored["root"],
                Network(**stored["network"]) if "network" in stored else None,
            )
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise CotalError(
                Code.INVALID_INPUT, f"the home {self.root} is not a directory", "name a directory"
            ) from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged(self.identity_file, error) from None


def damaged(path: Path, error: Exception) -> CotalError:
    """Return the error for an unusable file in the home. It never quotes the file's content."""
    if isinstance(error, OSError):
        return CotalError(
            Code.FAILED,
            f"cannot use {path}: {error.strerror}",
            "run as the home's owner, and check that the file is there",
        )
    return CotalError(Code.FAILED, f"{path} is damaged", "restore it from a backup")
