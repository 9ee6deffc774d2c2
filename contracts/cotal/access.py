"""Find a fleet's address and credential in a home, an issued file or an agent's variables."""

import json
import os
import time
from pathlib import Path
from typing import Self

from cotal import subjects
from cotal.creds import Creds
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity
from cotal.records import dataclass
from cotal.text import read_text

LOOK = "run `cotal status --components`; `cotal up` starts what is absent"

AGENT_VARIABLES = (
    "COTAL_SPACE", "COTAL_NAME", "COTAL_LIFECYCLE_UID", "COTAL_INBOX", "NATS_URL", "NATS_CREDS",
)  # fmt: skip

CREDS_ALIAS = "COTAL_IDENTITY_FILE"
"""This stands in for `NATS_CREDS` under a tool that takes that name for a secret's and drops it."""

_MAX_FILE_BYTES = 64 * 1024
_WAY_THERE = "# cotal: "
"""This starts the line with the fleet's address. Stock NATS clients ignore that line."""


@dataclass(frozen=True)
class Access:
    urls: list[str]
    space: str
    authority: str | None
    creds: Creds
    file: Path
    instance: str | None = None
    """This is the instance id of the home's own manager, if the access came from a home."""
    own_commands: str | None = None
    own_inbox: str | None = None
    restarts: str | None = None
    """Only an agent has `own_commands`, `own_inbox` and `restarts`."""

    @classmethod
    def of_home(cls, home: Home) -> Self:
        identity, path = identity_of(home), home.operator_creds
        try:
            creds = Creds.parse(path.read_text())
            expired = creds.claims()["exp"] <= time.time()
        except OSError as error:
            raise bad_credential(path, str(error.strerror), own=True) from None
        except (ValueError, KeyError, TypeError):
            raise bad_credential(path, "it is damaged", own=True) from None
        if expired:
            what = f"{path} has expired: no manager is renewing it"
            raise CotalError(Code.EXPIRED_CREDENTIAL, what, LOOK)
        return cls(
            identity.broker.urls, identity.space, authority_of(home), creds, path, identity.instance
        )

    @classmethod
    def of_file(cls, path: Path) -> Self:
        text = read_text(path, _MAX_FILE_BYTES)
        if '"cotal-invitation"' in text and _WAY_THERE not in text:
            what = f"{path} is an invitation for a host, and not a credential"
            remedy = "join with `cotal up --join FILE`, or have `cotal creds issue` write one"
            raise CotalError(Code.BAD_CREDENTIAL, what, remedy)
        try:
            creds, way = Creds.parse(text), json.loads(text.partition(_WAY_THERE)[2])
            urls = [str(url) for url in way["urls"]]
            found = cls(urls, str(way["space"]), way["authority"], creds, path)
            expired = creds.claims()["exp"] <= time.time()
        except (ValueError, KeyError, TypeError, RecursionError):
            why = "it is damaged, or `cotal creds issue` did not write it"
            raise bad_credential(path, why, own=False) from None
        if expired:
            raise CotalError(
                Code.EXPIRED_CREDENTIAL, f"{path} has expired", "have a new one issued"
            )
        return found

    @classmethod
    def of_agent(cls) -> Self:
        env = {"NATS_CREDS": os.environ.get(CREDS_ALIAS, ""), **os.environ}
        if missing := [name for name in AGENT_VARIABLES if not env.get(name)]:
            raise CotalError(
                Code.REFUSED,
                f"this process has no identity of its own on the broker: {missing[0]} is not set",
                "to act as an operator, give --home or --creds",
            )
        space, name, uid, inbox, url, file = (env[name] for name in AGENT_VARIABLES)
        try:
            creds = Creds.parse(Path(file).read_text())
            authority = Path(ca).read_text() if (ca := os.environ.get("NATS_CA")) else None
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            what, remedy = f"cannot use {file}: {why}", f"run `cotal restart {name}`"
            raise CotalError(Code.BAD_CREDENTIAL, what, remedy) from None
        urls, own = os.environ.get("COTAL_URLS", url), subjects.agent_commands(space, name, uid, "")
        restarts = os.environ.get("COTAL_RESTARTS")
        return cls(urls.split(","), space, authority, creds, Path(file), None, own, inbox, restarts)

    def render(self) -> str:
        way = {"urls": self.urls, "space": self.space, "authority": self.authority}
        return f"{self.creds.render()}\n{_WAY_THERE}{json.dumps(way)}\n"

    @property
    def inbox(self) -> str:
        return self.own_inbox or subjects.inbox(self.creds.claims()["sub"])

    def permits(self, command: str) -> bool:
        """True if the credential may call `command`. The broker's refusal looks like silence."""
        allowed = self.creds.claims()["nats"]["pub"].get("allow", [">"])
        wanted = (">", *(subjects.command(self.space, "*", name) for name in ("*", command)))
        return any(subject in allowed for subject in wanted)


def identity_of(home: Home) -> Identity:
    identity = home.identity()
    if identity is None and os.environ.get("COTAL_SANDBOX"):
        what = "this process is in a sandbox, which hides the fleet's home"
        raise CotalError(Code.REFUSED, what, "use an agent's commands, or give --creds")
    if identity is None:
        raise CotalError(
            Code.UNREACHABLE,
            f"no manager has run in {home.root}",
            "run `cotal up`, or name another home with --home or COTAL_HOME",
        )
    return identity


def authority_of(home: Home) -> str | None:
    return home.authority.read_text() if home.authority.exists() else None


def bad_credential(path: Path, why: str, *, own: bool) -> CotalError:
    remedy = "restart the manager (`cotal down`, then `cotal up`), which writes a new one"
    return CotalError(
        Code.BAD_CREDENTIAL, f"cannot use {path}: {why}", remedy if own else "have a new one issued"
    )
