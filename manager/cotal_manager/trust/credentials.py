"""The credential files of agents and of the operator: issued, renewed at half-life, withdrawn.

An agent's seed exists only in its file, so renewal needs neither store nor broker, and a file that
was withdrawn can never be renewed.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import anyio
from anyio.lowlevel import checkpoint

from cotal import files
from cotal.creds import Creds
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home
from cotal.text import format_duration
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.log import log
from cotal_manager.trust import accounts, jwts
from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from cotal_manager.trust.revoker import CLOCK_MARGIN_S, MAX_ENTRIES

MIN_OPERATOR_TTL_S = 3600
"""An expiry disconnects, and would cut off a command that is waiting for its answer."""

BRIEF_TTL_S = 120
"""For an agent that returns while the revocation list is full. Its own entry then leaves soon."""

_LOOKS_PER_LIFETIME = 10


class Credentials:
    def __init__(
        self,
        home: Home,
        keys: Keyring,
        space: str,
        ttl_s: float,
        expiries: Expiries,
        revoked: Callable[[], Collection[str]],
        names_in_use: Callable[[], int | None],
    ) -> None:
        self._names_in_use = names_in_use
        self._expiries = expiries
        self._revoked = revoked
        self._handed_out = accounts.creds_folder(home)
        self._home = home
        self._keys = keys
        self._space = space
        self._ttl_s = ttl_s
        self._brief_ttl_s = min(ttl_s, BRIEF_TTL_S)
        self._operator = Key(KeyKind.USER)
        self._operator_ttl_s = max(ttl_s, MIN_OPERATOR_TTL_S)
        self._lives: dict[Path, tuple[float, float]] = {}
        """Issue and expiry time of each file. One that was not read yet is due at once."""
        self._unrenewable: dict[Path, str] = {}
        """With the cause."""

    @property
    def earliest_expiry(self) -> float | None:
        return min((expiry for _, expiry in self._lives.values() if expiry), default=None)

    def problems(self) -> Iterator[CotalError]:
        if self._unrenewable:
            path, cause = next(iter(self._unrenewable.items()))
            what = f"{len(self._unrenewable)} credentials cannot be renewed; {path.name}: {cause}"
            remedy = "make room on the disk, or restart the agent of that lifecycle uid"
            yield CotalError(Code.FAILED, what, remedy, Reason.CANNOT_RENEW)

    def warnings(self) -> Iterator[CotalError]:
        if self._expiries.brief_count:
            what = (
                "the revocation list is full, so agents that have returned since have credentials "
                f"of {format_duration(self._brief_ttl_s)}"
            )
            remedy = "keep the manager running; they get the usual lifetime when there is room"
            yield CotalError(Code.FAILED, what, remedy, Reason.REVOCATION_LIST_FULL)

    def is_withdrawn(self, uid: str) -> bool:
        """For a lifecycle that was issued a credential."""
        return not self._home.agent_creds(uid).exists()

    def entry_until(self, uid: str) -> int | None:
        """Return when its entry in the revocation list may end, if that is known for it alone."""
        until = self._expiries.latest_of(uid)
        return None if until is None else int(until) + CLOCK_MARGIN_S

    def new_key(self) -> Key:
        return Key(KeyKind.USER)

    def issue(self, slot: Slot, key: Key, *, brief: bool) -> None:
        uid = slot.lifecycle_uid
        self._expiries.begin(uid, brief=brief)
        path = self._home.agent_creds(uid)
        publish, subscribe = jwts.agent_grants(self._space, slot.alias, uid, slot.launch)
        creds = jwts.user_creds(
            self._keys.agents, key, slot.alias, self._ttl_of(path), publish, subscribe
        )
        account = accounts.other_account(slot.launch)
        self._write(path, creds, account.pw_uid if account else None)

    def withdraw(self, uid: str) -> None:
        path = self._home.agent_creds(uid)
        if not self._lives.get(path, (0, 0))[1]:
            with contextlib.suppress(OSError, ValueError):
                self._read(path)  # For its expiry, which its entry has to outlast.
        if self._holder(path) is not None:
            files.remove(self._handed_out / path.name)
            with contextlib.suppress(OSError):
                self._handed_out.rmdir()
        files.remove(path)
        self._lives.pop(path, None)
        self._unrenewable.pop(path, None)

    def issue_operator(self) -> None:
        ttl_s = self._operator_ttl_s
        creds = jwts.user_creds(self._keys.control, self._operator, "operator", ttl_s, [">"], [">"])
        self._write(self._home.operator_creds, creds)

    async def keep_renewed(self) -> None:
        for path in self._home.creds.glob("*.creds"):
            self._lives.setdefault(path, (0, 0))
        # Whatever would pass its half-life before the next look is renewed in this one.
        ahead_s = self._brief_ttl_s / _LOOKS_PER_LIFETIME
        while True:
            if self._list_has_room():
                with contextlib.suppress(OSError):
                    self._expiries.end_brief()
            await self._renew_due(ahead_s)
            await anyio.sleep(ahead_s)

    def _list_has_room(self) -> bool:
        """Return True if every live credential, on any host, has a place in the list."""
        if (names := self._names_in_use()) is None:
            return False
        return len(self._revoked()) + max(names, len(self._lives)) <= MAX_ENTRIES

    async def _renew_due(self, ahead_s: float) -> None:
        for path in list(self._lives):
            if path in self._lives and self._is_due(path, ahead_s):
                try:
                    self._renew(path, ahead_s)
                    self._unrenewable.pop(path, None)
                except (OSError, ValueError) as error:
                    if path not in self._unrenewable:
                        log.warning("cannot renew a credential", file=str(path), error=str(error))
                    self._unrenewable[path] = str(error)
                await checkpoint()

    def _ttl_of(self, path: Path) -> float:
        if path == self._home.operator_creds:
            return self._operator_ttl_s
        return self._brief_ttl_s if self._expiries.is_brief(path.stem) else self._ttl_s

    def _is_due(self, path: Path, ahead_s: float) -> bool:
        (issued, expiry), ttl_s = self._lives[path], self._ttl_of(path)
        # If the lifetime has been changed since, the longer one sets the margin.
        return expiry - time.time() - ahead_s <= max(ttl_s, expiry - issued - 2) / 2

    def _renew(self, path: Path, ahead_s: float) -> None:
        """No await from the read to the write, so that a withdrawal cannot fall between."""
        if path == self._home.operator_creds:
            self.issue_operator()
            return
        creds = self._read(path)
        stated = creds.claims()
        if stated["sub"] in self._revoked():
            self.withdraw(path.stem)  # Another host has taken it over.
            return
        self._lives[path] = (stated["iat"], stated["exp"])
        if self._is_due(path, ahead_s):
            jwt = jwts.reissue(self._keys.agents, stated, self._ttl_of(path))
            self._write(path, Creds(jwt, creds.seed), self._holder(path))

    def _read(self, path: Path) -> Creds:
        creds = Creds.parse(path.read_text())
        # The agent can write to its file; only grants that this home signed are signed again.
        if not self._keys.agents.has_signed(creds.jwt):
            raise ValueError("its JWT was not issued by this home")
        self._expiries.note_found(path.stem, creds.claims()["exp"])
        return creds

    def _holder(self, path: Path) -> int | None:
        """The account that has a copy of this file, since it cannot enter the home."""
        with contextlib.suppress(OSError):
            return (self._handed_out / path.name).stat().st_uid
        return None

    def _write(self, path: Path, creds: Creds, holder: int | None = None) -> None:
        stated = creds.claims()
        if path != self._home.operator_creds:
            self._expiries.cover(path.stem, stated["exp"], self._ttl_of(path))
        # Not durable: a power cut ends every lifecycle, and the operator's is issued at each start.
        files.replace(path, creds.render().encode(), durable=False)
        if holder is not None:
            self._handed_out.mkdir(exist_ok=True)
            self._handed_out.chmod(0o711)
            if self._home.authority.exists():
                shutil.copyfile(self._home.authority, self._handed_out / "ca.pem")
                (self._handed_out / "ca.pem").chmod(0o644)
            copy = self._handed_out / path.name
            files.replace(copy, creds.render().encode(), durable=False, owner=holder)
        self._lives[path] = (stated["iat"], stated["exp"])
