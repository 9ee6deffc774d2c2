"""Records that a name is stuck, once for each episode.

An episode begins when the name's retries are spent, or when it has been refused for as long as the
retries would take. It ends when a read finds the name at rest. In between, a refilled budget may be
spent again, and a new manager, which remembers no failure, will spend one too.

So each episode has a note in the home. The note is written with the episode's id, then the event is
recorded, and then the note says so. After a kill in between, the repeat has the same id.
"""

import contextlib
import secrets
from pathlib import Path

import anyio
from pydantic import ValidationError

from cotal import files
from cotal.errors import Reason
from cotal.models.base import Wire
from cotal.models.history import Kind
from cotal.models.status import Disposition, Failure
from cotal.text import is_alias
from cotal_keeper.outbox import event
from cotal_manager.feature import Core
from cotal_manager.features.history.journal import Journal
from cotal_manager.redrive.findings import FlightOutcome, Later, Rest
from cotal_manager.store.listing import AliasListing


class _Episode(Wire):
    id: str
    recorded: bool = False


class StuckNames:
    def __init__(self, core: Core, journal: Journal) -> None:
        self._reconciler = core.reconciler
        self._journal = journal
        self._patience_s = sum(core.settings.retry_delays)
        self._folder = core.home.journal / "stuck"
        self._episodes = _read_notes(self._folder)
        self._refused_at: dict[str, float] = {}
        self.runner = core.reconciler.runner("history", "record a stuck name", self, self._sweep)

    async def examine(self, key: str) -> Rest | Later:
        failure = self._reconciler.own_failure(key)
        if failure is None or not failure.disposition.needs_operator:
            self._refused_at.pop(key, None)
            if failure is None and key in self._episodes:
                await self._end_if_at_rest(key)
            return Rest()
        if failure.disposition is not Disposition.RETRY_EXHAUSTED:
            now = anyio.current_time()
            if (wait_s := self._refused_at.setdefault(key, now) + self._patience_s - now) > 0:
                return Later(wait_s)
        self._refused_at.pop(key, None)
        if self._is_ours_to_record(failure):
            self._record(failure)
        return Rest()

    def _is_ours_to_record(self, failure: Failure) -> bool:
        """Every host is refused by a damaged row, so only the name's steward speaks of it."""
        hosts = self._reconciler.ports.directory.hosts
        is_steward = hosts.steward(failure.alias, None) == hosts.me
        return is_steward or failure.reason != Reason.ROW_UNREADABLE

    def _record(self, failure: Failure) -> None:
        alias = failure.alias
        if alias not in self._episodes:
            self._note(alias, _Episode(id=secrets.token_hex(8)))
        episode = self._episodes[alias]
        stuck = event(
            Kind.STUCK,
            alias=alias,
            lifecycleUid=failure.lifecycle_uid,
            once=episode.id,
            cause=failure.disposition,
            detail="; ".join(filter(None, (failure.last_error, failure.remedy))),
        )
        if not episode.recorded and self._journal.record(stuck):
            self._note(alias, _Episode(id=episode.id, recorded=True))

    def _note(self, alias: str, episode: _Episode) -> None:
        self._episodes[alias] = episode
        with contextlib.suppress(OSError):  # Without its note, an episode is at worst told twice.
            self._folder.mkdir(mode=0o700, exist_ok=True)
            files.replace(self._folder / alias, episode.encode(), durable=False)

    async def _end_if_at_rest(self, alias: str) -> None:
        with self._reconciler.gate.waiting():
            outcome = await self._reconciler.engine.drive(alias)
        if outcome is FlightOutcome.SETTLED:
            del self._episodes[alias]
            with contextlib.suppress(OSError):
                (self._folder / alias).unlink()

    async def _sweep(self, _: AliasListing) -> None:
        """Look at each episode again, since nobody is told when a refusal is lifted."""
        for alias in self._episodes:
            self.runner.engine.trigger(alias)


def _read_notes(folder: Path) -> dict[str, _Episode]:
    episodes = {}
    for path in folder.glob("*"):
        with contextlib.suppress(OSError, ValidationError):
            if is_alias(path.name):
                episodes[path.name] = _Episode.model_validate_json(path.read_bytes())
    return episodes
