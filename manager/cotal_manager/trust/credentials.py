"""The credential files of agents and of the operator: issued, renewed at half-life, withdrawn.

An agent's seed exists only in its file, so renewal needs neither store nor broker, and a file that
was withdrawn can never be renewed.

An agent's file is not synced, since a power cut ends every lifecycle. So one that an earlier
manager wrote may be empty, or belong to a lifecycle of which nothing else is left. Only the keeper
can tell that from damage, so until it is adopted such a file is not reported.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.lowlevel import checkpoint

from cotal import files
from cotal.creds import Creds
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home
from cotal.text import format_duration
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.log import log
from cotal_manager.trust import accounts, jwts
from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from cotal_manager.trust.revoker import CLOCK_MARGIN_S, MAX_ENTRIES
from cotal_manager.trust.sandbox_folders import SandboxFolders

MIN_OPERATOR_TTL_S = 3600
"""An expiry disconnects, and would cut off a command that is waiting for its answer."""

BRIEF_TTL_S = 120
"""The lifetime for an agent that returns while the revocation list is full: its entry ends soon."""

_LOOKS_PER_LIFETIME = 10


class _Copy(NamedTuple):
    """An agent that cannot look into the home reads this: it is sandboxed, or another account."""

    path: Path
    owner: int | None


@dataclass(eq=False)
class Credentials:
    home: Home
    keys: Keyring
    space: str
    ttl_s: float
    expiries: Expiries
    revoked: Callable[[], Collection[str]]
    names_in_use: Callable[[], int | None]

    def __post_init__(self) -> None:
        self._copies = accounts.creds_folder(self.home)
        self._sandboxes = SandboxFolders(self.home)
        self._brief_ttl_s = min(self.ttl_s, BRIEF_TTL_S)
        self._operator = Key(KeyKind.USER)
        self._operator_ttl_s = max(self.ttl_s, MIN_OPERATOR_TTL_S)
        self._lifetimes: dict[Path, tuple[float, float]] = {}
        """Each file's times of issue and expiry. One that was not read yet is due at once."""
        self._unrenewable: dict[Path, str] = {}
        """Why each file whose last renewal failed could not be renewed."""
        self._inherited = set(self.home.creds.glob("*.creds"))
        """The files of earlier managers, until a keeper has said which lifecycles live."""

    @property
    def earliest_expiry(self) -> float | None:
        return min((expiry for _, expiry in self._lifetimes.values() if expiry), default=None)

    def problems(self) -> Iterator[CotalError]:
        if self._unrenewable:
            path, cause = next(iter(self._unrenewable.items()))
            what = f"{len(self._unrenewable)} credentials cannot be renewed; {path.name}: {cause}"
            remedy = "make room on the disk, or restart the agent of that lifecycle uid"
            yield CotalError(Code.FAILED, what, remedy, Reason.CANNOT_RENEW)

    def warnings(self) -> Iterator[CotalError]:
        if self.expiries.brief_count:
            what = (
                "the revocation list is full, so agents that have returned since have credentials "
                f"of {format_duration(self._brief_ttl_s)}"
            )
            remedy = "keep the manager running; they get the usual lifetime when there is room"
            yield CotalError(Code.FAILED, what, remedy, Reason.REVOCATION_LIST_FULL)

    def is_withdrawn(self, uid: str) -> bool:
        """Return True if the lifecycle's file is gone. Ask only of one that was issued a file."""
        return not self.home.agent_creds(uid).exists()

    def entry_until(self, uid: str) -> int | None:
        """Return when the lifecycle's revocation may end, or None if its own expiry is unknown."""
        until = self.expiries.latest_of(uid)
        return None if until is None else int(until) + CLOCK_MARGIN_S

    def new_key(self) -> Key:
        return Key(KeyKind.USER)

    def issue(self, slot: Slot, key: Key, *, brief: bool) -> None:
        uid = slot.lifecycle_uid
        self.expiries.begin(uid, brief=brief)
        path = self.home.agent_creds(uid)
        grants = jwts.agent_grants(self.space, slot.alias, uid, slot.launch)
        creds = jwts.user_creds(self.keys.agents, key, slot.alias, self._ttl_of(path), *grants)
        account = accounts.other_account(slot.launch)
        owner, copy = account.pw_uid if account else None, None
        if slot.launch.sandbox:
            copy = _Copy(self._sandboxes.create(uid, owner) / "creds" / path.name, owner)
        elif owner is not None:
            copy = _Copy(self._copies / path.name, owner)
        self._write(path, creds, copy)

    def withdraw(self, uid: str) -> None:
        path = self.home.agent_creds(uid)
        if not self._lifetimes.get(path, (0, 0))[1]:
            with contextlib.suppress(OSError, ValueError):
                self._read(path)  # To learn the expiry, which the revocation has to outlast.
        if (copy := self._copy_of(path)) is not None:
            files.remove(copy.path)
            with contextlib.suppress(OSError):
                self._copies.rmdir()
        files.remove(path)
        self._lifetimes.pop(path, None)
        self._unrenewable.pop(path, None)

    def withdraw_left_over(self, seats: Iterable[Seat]) -> None:
        """Withdraw each inherited file that has no seat, or is unreadable and has an ended one."""
        by_uid = {seat.uid: seat for seat in seats}
        for path in self._inherited:
            seat = by_uid.get(path.stem)
            if seat is None or (seat.fate is not None and not self._is_readable(path)):
                with contextlib.suppress(OSError):
                    self.withdraw(path.stem)
        self._inherited.clear()

    def _is_readable(self, path: Path) -> bool:
        with contextlib.suppress(OSError, ValueError):
            self._read(path)
            return True
        return False

    def issue_operator(self) -> None:
        ttl_s = self._operator_ttl_s
        creds = jwts.user_creds(self.keys.control, self._operator, "operator", ttl_s, [">"], [">"])
        self._write(self.home.operator_creds, creds)

    async def keep_renewed(self) -> None:
        for path in self.home.creds.glob("*.creds"):
            self._lifetimes.setdefault(path, (0, 0))
        # Whatever would pass its half-life before the next look is renewed in this one.
        ahead_s = self._brief_ttl_s / _LOOKS_PER_LIFETIME
        while True:
            if self._list_has_room():
                with contextlib.suppress(OSError):
                    self.expiries.end_brief()
            await self._renew_due(ahead_s)
            await anyio.sleep(ahead_s)

    def _list_has_room(self) -> bool:
        """Return True if every live credential, on any host, has a place in the list."""
        if (names := self.names_in_use()) is None:
            return False
        return len(self.revoked()) + max(names, len(self._lifetimes)) <= MAX_ENTRIES

    async def _renew_due(self, ahead_s: float) -> None:
        for path in list(self._lifetimes):
            if path in self._lifetimes and self._is_due(path, ahead_s):
                try:
                    self._renew(path, ahead_s)
                    self._unrenewable.pop(path, None)
                except (OSError, ValueError) as error:
                    self._note_unrenewable(path, error)
                await checkpoint()

    def _note_unrenewable(self, path: Path, error: Exception) -> None:
        if isinstance(error, ValueError) and path in self._inherited:
            return
        if path not in self._unrenewable:
            log.warning("cannot renew a credential", file=str(path), error=str(error))
        self._unrenewable[path] = str(error)

    def _ttl_of(self, path: Path) -> float:
        if path == self.home.operator_creds:
            return self._operator_ttl_s
        return self._brief_ttl_s if self.expiries.is_brief(path.stem) else self.ttl_s

    def _is_due(self, path: Path, ahead_s: float) -> bool:
        issued, expiry = self._lifetimes[path]
        # If the lifetime has been changed since, the longer one sets the margin.
        return expiry - time.time() - ahead_s <= max(self._ttl_of(path), expiry - issued - 2) / 2

    def _renew(self, path: Path, ahead_s: float) -> None:
        """Renew one file. It never awaits, so no withdrawal can fall between read and write."""
        if path == self.home.operator_creds:
            self.issue_operator()
            return
        creds = self._read(path)
        claims = creds.claims()
        if claims["sub"] in self.revoked():
            self.withdraw(path.stem)  # Another host has taken it over.
            return
        self._lifetimes[path] = (claims["iat"], claims["exp"])
        if self._is_due(path, ahead_s):
            jwt = jwts.reissue(self.keys.agents, claims, self._ttl_of(path))
            self._write(path, Creds(jwt, creds.seed), self._copy_of(path))

    def _read(self, path: Path) -> Creds:
        creds = Creds.parse(path.read_text())
        # The agent can write to its file; only grants that this home signed are signed again.
        if not self.keys.agents.has_signed(creds.jwt):
            raise ValueError("its JWT was not issued by this home")
        self.expiries.note_found(path.stem, creds.claims()["exp"])
        return creds

    def _copy_of(self, path: Path) -> _Copy | None:
        in_sandboxes = (folder / "creds" for folder in self._sandboxes.of(path.stem))
        for folder in (self._copies, *in_sandboxes):
            with contextlib.suppress(OSError):
                owner = os.stat(f"{folder}/{path.name}").st_uid
                return _Copy(folder / path.name, owner)
        return None

    def _write(self, path: Path, creds: Creds, copy: _Copy | None = None) -> None:
        claims = creds.claims()
        is_operators = path == self.home.operator_creds
        if not is_operators:
            self.expiries.cover(path.stem, claims["exp"], self._ttl_of(path))
        # After a power cut, commands read the operator's file before a manager has issued another.
        files.replace(path, creds.render().encode(), durable=is_operators)
        if copy is not None:
            folder = copy.path.parent
            folder.mkdir(exist_ok=True)
            folder.chmod(0o711)
            if self.home.authority.exists():
                shutil.copyfile(self.home.authority, folder / "ca.pem")
                (folder / "ca.pem").chmod(0o644)
            files.replace(copy.path, creds.render().encode(), durable=False, owner=copy.owner)
        self._lifetimes[path] = (claims["iat"], claims["exp"])
