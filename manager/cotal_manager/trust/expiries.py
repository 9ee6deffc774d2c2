"""The home's record of how long the credentials that it has issued can last.

A revocation's entry must outlast them, and a clock cannot tell: it may have been fast when one was
issued. So the latest expiry is put on the disk before any credential passes it.

That record covers the whole home, so one wrong clock would lengthen every later entry. It is used
only for lifecycles that an earlier process began. Of its own, a process knows the exact expiry.

Brief credentials are recorded apart, so that their entries can leave the list early. A lifecycle
counts as brief only while it has its marker, so a marker that is lost errs on the safe side.
"""

import contextlib
import shutil
from pathlib import Path

from pydantic import ValidationError

from cotal import files
from cotal.home import Home
from cotal.models.base import Wire

_MAX_HEADROOM_S = 600


class _Latest(Wire):
    usual: float = 0
    brief: float = 0


class Expiries:
    def __init__(self, home: Home, floor: float) -> None:
        """`floor` covers what the first release has issued, since that kept no such record."""
        self._file = home.root / "expiries.json"
        self._markers = home.root / "brief-creds"
        self._floor = floor
        self._latest = _Latest()
        self._exact: dict[str, float] = {}
        """By uid, for the lifecycles that this process began: the latest expiry so far."""
        self._brief = {marker.name for marker in self._markers.glob("*")}
        try:
            self._latest = _Latest.model_validate_json(self._file.read_bytes(), extra="ignore")
        except (OSError, ValidationError):
            self.end_brief()

    @property
    def latest(self) -> float:
        return max(self._latest.usual, self._latest.brief, self._floor)

    @property
    def brief_count(self) -> int:
        return len(self._brief)

    def is_brief(self, uid: str) -> bool:
        return uid in self._brief

    def latest_of(self, uid: str) -> float | None:
        """Return the time by which its credentials have expired, or None if only `latest` tells."""
        return self._exact.get(uid) or (self._latest.brief if uid in self._brief else None)

    def cover(self, uid: str, expiry: float, ttl_s: float) -> None:
        """Call this before the credential is written. The headroom spares the next ones a sync."""
        if uid in self._exact:
            self._exact[uid] = max(self._exact[uid], expiry)
        kind = "brief" if uid in self._brief else "usual"
        if expiry > getattr(self._latest, kind):
            headroom_s = min(max(1, ttl_s / 10), _MAX_HEADROOM_S)
            latest = self._latest.model_copy(update={kind: expiry + headroom_s})
            files.replace(self._file, latest.encode(), durable=True)
            self._latest = latest

    def note_found(self, uid: str, expiry: float) -> None:
        """Take in a credential that is already in its file, and may be the first release's."""
        if expiry > (self.latest_of(uid) or self.latest):
            self._floor = max(self._floor, expiry)
            with contextlib.suppress(OSError):
                self.cover(uid, expiry, 0)

    def begin(self, uid: str, *, brief: bool) -> None:
        """Call this for a lifecycle that has had no credential yet."""
        self._exact[uid] = 0
        if brief:
            self._mark_brief(uid)

    def forget(self, uid: str) -> None:
        self._exact.pop(uid, None)

    def _mark_brief(self, uid: str) -> None:
        self._markers.mkdir(mode=0o700, exist_ok=True)
        Path(self._markers, uid).touch(0o600)
        self._brief.add(uid)

    def end_brief(self) -> None:
        """From now on, every renewal has the usual lifetime."""
        if self._brief:
            shutil.rmtree(self._markers)
            files.sync(self._markers.parent)
            self._brief.clear()
