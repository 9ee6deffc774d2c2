"""The token in the console's address, and the two secrets that a browser gets for it.

A browser sends a cookie to every port of a host. So a page that an agent serves on this machine
gets the console's cookie as soon as its user looks at that page. The cookie alone therefore opens
only empty frames. Anything about the fleet also needs the key, which the page keeps in its local
storage, where other ports cannot read it.
"""

import hmac
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from cotal import files
from cotal.errors import Code, CotalError
from cotal.text import read_text

_TOKEN = re.compile(r"[!-~]{32,256}")
_MAX_FILE_BYTES = 4096


@dataclass(frozen=True)
class Secrets:
    token: str = field(repr=False)

    @property
    def cookie(self) -> str:
        return self._derived("cookie")

    @property
    def key(self) -> str:
        return self._derived("key")

    def _derived(self, purpose: str) -> str:
        return hmac.new(self.token.encode(), purpose.encode(), "sha256").hexdigest()


def matches(given: str | None, secret: str) -> bool:
    return hmac.compare_digest((given or "").encode(), secret.encode())


def load(path: Path | None) -> Secrets:
    """Use the file's token, after making the file if need be. With no file, make up a token."""
    fresh = secrets.token_hex(24)
    if path is None:
        return Secrets(fresh)
    if not path.exists():
        files.replace(path, f"{fresh}\n".encode(), durable=True)
    token = read_text(path, _MAX_FILE_BYTES).strip()
    if _TOKEN.fullmatch(token) is None:
        what = f"{path} must hold one word of 32 to 256 ASCII characters"
        raise CotalError(Code.INVALID_INPUT, what, "name a file that does not exist, to get one")
    if path.stat().st_mode & 0o007:
        what = f"any user can get at {path}, which logs its holder in"
        raise CotalError(Code.INVALID_INPUT, what, "run `chmod 600` on it")
    return Secrets(token)
