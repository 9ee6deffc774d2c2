"""The files that let a home join a fleet.

`cotal host invite` writes an `ExpiringInvitation`, for which a running fleet hands over its keys.
An `InvitationWithKeys` founds a fleet. It is also what the first release wrote for every host.
"""

import json
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field, TypeAdapter, ValidationError

from cotal import files
from cotal.creds import Creds
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity, Network
from cotal.models.base import Alias, Time, Wire
from cotal.text import read_text
from cotal_manager.trust.keys import Key, Keyring

MAX_FILE_BYTES = 256 * 1024

KEYS_WARNING = (
    "holds the fleet's signing keys. It never expires and cannot be withdrawn, so whoever reads it "
    "controls the fleet: copy it privately, and delete it once it is used."
)


class _Invitation(Wire):
    kind: Literal["cotal-invitation"] = "cotal-invitation"
    host: Alias
    space: Alias = "default"
    network: Network
    authority: str | None = None

    def render(self) -> str:
        return json.dumps(self.document(), indent=2) + "\n"


class ExpiringInvitation(_Invitation):
    format: Literal[2]
    fleet: str
    """The public key of the fleet's control account."""
    expires_at: Time
    jwt: str
    seed: str = Field(repr=False)
    """These two are a credential that can do nothing but redeem this invitation."""

    @property
    def creds(self) -> Creds:
        return Creds(self.jwt, self.seed)

    def check(self) -> None:
        """Raise if the credential is damaged."""
        if Creds.parse(self.creds.render()).claims()["sub"] != Key.from_seed(self.seed).public:
            raise ValueError("the seed is not the credential's")


class InvitationWithKeys(_Invitation):
    format: Literal[1] = 1
    seeds: str = Field(repr=False)
    port: int = 0
    """This field and those below are for a host that runs one of the servers."""
    certificate: str | None = None
    key: str | None = Field(default=None, repr=False)

    @property
    def fleet(self) -> str:
        return Keyring.parse(self.seeds).control.public

    def check(self) -> None:
        """Raise if the keys are damaged."""
        Keyring.parse(self.seeds)

    def render(self) -> str:
        # Released readers refuse a new field or a comment, but take the last of a repeated key.
        warning = json.dumps(f"SECRET: this file {KEYS_WARNING}")
        return super().render().replace("{", f'{{\n  "seeds": {warning},', 1)

    def install(self, home: Home) -> None:
        """Write the identity and then the keys, since keys alone would not pass for a home."""
        files.replace(home.identity_file, identity_after(self, home).encode(), durable=True)
        contents = {
            home.authority: self.authority,
            home.keys / "server.pem": self.certificate,
            home.keys / "server.key": self.key,
            home.seeds_file: self.seeds,
        }
        for path, text in contents.items():
            if text is not None:
                files.replace(path, text.encode(), durable=True)


Invitation = ExpiringInvitation | InvitationWithKeys


def read_invitation(path: Path) -> Invitation:
    try:
        text = read_text(path, MAX_FILE_BYTES)
        invitation = TypeAdapter[Invitation](Invitation).validate_json(text)
        invitation.check()
    except (ValidationError, ValueError, TypeError, AttributeError, KeyError):
        raise CotalError(
            Code.INVALID_INPUT,
            f"{path} is no invitation, is damaged, or is of a later release",
            "make one with `cotal host invite NAME --out FILE`, and copy it whole",
        ) from None
    return invitation


def identity_after(invitation: Invitation, home: Home) -> Identity:
    """Return the home's identity after joining. It may join again, but not another fleet."""
    stored = home.stored_identity()
    if stored is None:
        port = invitation.port if isinstance(invitation, InvitationWithKeys) else 0
        instance, root = secrets.token_hex(8), str(home.root)
        return Identity(instance, invitation.space, invitation.host, port, root, invitation.network)
    keys = Keyring.read(home)
    ours = keys.control.public == invitation.fleet if keys else stored.network is not None
    if not ours or stored.host != invitation.host:
        what = f"is the host {stored.host}" if ours else "belongs to another fleet"
        raise CotalError(Code.CONFLICT, f"{home.root} already {what}", "name a new, empty home")
    if keys is not None and isinstance(invitation, ExpiringInvitation):
        return stored
    return replace(stored, network=invitation.network)


def write_secret(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.replace(path, text.encode(), durable=True)
