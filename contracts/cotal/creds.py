"""The standard NATS creds file: a user's JWT and its seed."""

import base64
import json
import re
from typing import Any, Self

from cotal.records import dataclass, field

_FILE = re.compile(
    r"BEGIN NATS USER JWT-+\s+([\w-]+\.[\w-]+\.[\w-]+)\s"
    r".*BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s",
    re.DOTALL | re.ASCII,
)


@dataclass(frozen=True)
class Creds:
    jwt: str
    seed: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a creds file, or raise ValueError. nats-py hangs on a file without its markers."""
        match = _FILE.search(text)
        if match is None:
            raise ValueError("not a NATS creds file")
        return cls(match[1], match[2])

    def render(self) -> str:
        return (
            f"-----BEGIN NATS USER JWT-----\n{self.jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{self.seed}\n------END USER NKEY SEED------\n"
        )

    def claims(self) -> dict[str, Any]:
        """Return the JWT's claims without checking its signature, or raise ValueError."""
        claims: dict[str, Any] = json.loads(base64.urlsafe_b64decode(self.jwt.split(".")[1] + "=="))
        return claims
