"""The file that lets a home join a fleet. It holds the fleet's keys."""

import json
import secrets
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity, Network
from cotal.models.base import Alias, Wire
from cotal.text import read_text
from cotal_manager.trust.keys import Keyring

MAX_FILE_BYTES = 256 * 1024


class Invitation(Wire):
    kind: Literal["cotal-invitation"] = "cotal-invitation"
    format: Literal[1] = 1
    host: Alias
    space: Alias = "default"
    network: Network
    seeds: str = Field(repr=False)
    authority: str | None = None
    port: int = 0
    """This field and those below are for a host that runs one of the servers."""
    certificate: str | None = None
    key: str | None = Field(default=None, repr=False)

    def render(self) -> str:
        return json.dumps(self.document(), indent=2) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            invitation = cls.model_validate_json(read_text(path, MAX_FILE_BYTES))
            Keyring.parse(invitation.seeds)
        except (ValidationError, ValueError, TypeError, AttributeError):
            raise CotalError(
                Code.INVALID_INPUT,
                f"{path} is no invitation, is damaged, or is of a later release",
                "make one with `cotal host invite NAME --out FILE`, and copy it whole",
            ) from None
        return invitation

    def identity(self, home: Home) -> Identity:
        """Return the home's identity after joining. It may join again, but not another fleet."""
        stored = home.stored_identity()
        if stored is None:
            instance, root = secrets.token_hex(8), str(home.root)
            return Identity(instance, self.space, self.host, self.port, root, self.network)
        has_keys = home.seeds_file.exists()
        ours = home.seeds_file.read_text() == self.seeds if has_keys else stored.network is not None
        if not ours or stored.host != self.host:
            what = f"is the host {stored.host}" if ours else "belongs to another fleet"
            raise CotalError(Code.CONFLICT, f"{home.root} already {what}", "name a new, empty home")
        return replace(stored, network=self.network)

    def install(self, home: Home) -> None:
        """Write the identity and then the keys, since keys alone would not pass for a home."""
        files.replace(home.identity_file, self.identity(home).encode(), durable=True)
        contents = {
            home.authority: self.authority,
            home.keys / "server.pem": self.certificate,
            home.keys / "server.key": self.key,
            home.seeds_file: self.seeds,
        }
        for path, text in contents.items():
            if text is not None:
                files.replace(path, text.encode(), durable=True)


def write_secret(path: Path, text: str) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.replace(path, text.encode(), durable=True)
