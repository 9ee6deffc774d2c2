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
        """The latest expiry so far of each lifecycle that this process began, by uid."""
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
        """Return when a lifecycle's credentials have all expired. None means: use `latest`."""
        return self._exact.get(uid) or (self._latest.brief if uid in self._brief else None)

    def cover(self, uid: str, expiry: float, ttl_s: float) -> None:
        """Record an expiry before its credential is written. Headroom saves later ones a sync."""
        if uid in self._exact:
            self._exact[uid] = max(self._exact[uid], expiry)
        kind = "brief" if uid in self._brief else "usual"
        if expiry > getattr(self._latest, kind):
            headroom_s = min(max(1, ttl_s / 10), _MAX_HEADROOM_S)
            latest = self._latest.model_copy(update={kind: expiry + headroom_s})
            files.replace(self._file, latest.encode(), durable=True)
            self._latest = latest

    def note_found(self, uid: str, expiry: float) -> None:
        """Record the expiry of a credential found in a file, perhaps from the first release."""
        if expiry > (self.latest_of(uid) or self.latest):
            self._floor = max(self._floor, expiry)
            with contextlib.suppress(OSError):
                self.cover(uid, expiry, 0)

    def begin(self, uid: str, *, brief: bool) -> None:
        """Start tracking a lifecycle that has had no credential yet."""
        self._exact[uid] = 0
        if brief:
            self._mark_brief(uid)

    def forget(self, uid: str) -> None:
        self._exact.pop(uid, None)

    def _mark_brief(self, uid: str) -> None:
        self._markers.mkdir(mode=0o700, exist_ok=True)
        (self._markers / uid).touch(0o600)
        self._brief.add(uid)

    def end_brief(self) -> None:
        """Give every later renewal the usual lifetime."""
        if self._brief:
            shutil.rmtree(self._markers)
            files.sync(self._markers.parent)
            self._brief.clear()
