"""The commands about the history, and about each host's journal."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models import history as models
from cotal.models.messages import Empty
from cotal_manager import retries
from cotal_manager.feature import Feature
from cotal_manager.features.history.audit import HistoryAudit
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.history.reader import MAX_PAGE_EVENTS
from cotal_manager.features.history.stream import Extent
from cotal_manager.hosts.peers import Peers, PeerSilent
from cotal_manager.reconcile.ports import Ports
from cotal_manager.service.requester import asked

_FLUSH_S = 10.0
_MAX_WAIT_S = 10.0
_POLL_S = 0.25


@dataclass(frozen=True)
class HistoryCommands:
    ports: Ports
    peers: Peers
    journal: Journal
    audit: HistoryAudit
    features: Sequence[Feature]

    async def history(self, request: models.HistoryInput) -> models.History:
        if request.after is not None:
            return await self._wait_for_events(request, request.after)
        complete = request.before is not None or await self.try_flush()
        extent = await self.audit.history.extent()
        ago = request.since_ms
        newest = extent.last
        if request.before is not None:
            stream, _, sequence = request.before.partition(":")
            newest = min(newest, int(sequence) - 1) if stream == extent.id else 0
        events, stopped_at = await self.audit.reader.page(
            extent,
            range(newest, extent.first - 1, -1),
            await self._names(request),
            None if ago is None else self.ports.now() - timedelta(milliseconds=ago),
            request.limit or MAX_PAGE_EVENTS,
        )
        return models.History(
            events=events,
            complete=complete,
            cursor=extent.cursor,
            earlier=None if stopped_at in (None, extent.first) else f"{extent.id}:{stopped_at}",
            trimmed_until=extent.trimmed_until,
        )

    async def _wait_for_events(self, request: models.HistoryInput, after: str) -> models.History:
        extent = Extent("", 0, 0, None)

        async def has_news() -> bool:
            nonlocal extent
            extent = await self.audit.history.extent()
            return extent.cursor != after

        await retries.every(_POLL_S).within(_MAX_WAIT_S).until(has_news)
        names = await self._names(request)
        events, cursor = await self.audit.reader.page_after(extent, after, names)
        return models.History(events=events, complete=True, cursor=cursor)

    async def _names(self, request: models.HistoryInput) -> set[str] | None:
        if request.name is None:
            return None
        lookups = filter(None, (feature.jobs_of for feature in self.features))
        return {request.name}.union(*[await jobs_of(request.name) for jobs_of in lookups])

    async def try_flush(self) -> bool:
        """Have every host deliver its events. Return False if one cannot, or not soon enough."""
        left_s = anyio.current_effective_deadline() - anyio.current_time()
        with anyio.move_on_after(min(_FLUSH_S, left_s / 2)):
            return await self._flush_all()
        return False

    async def _flush_all(self) -> bool:
        hosts = self.ports.directory.hosts

        async def flush(instance: str) -> models.Flushed:
            if instance == hosts.me:
                return await self.flush(Empty())
            return await self.peers.call(instance, commands.FLUSH, Empty())

        answers = await self.peers.each([hosts.me, *self.peers.worth_asking()], flush)
        instances = [hosts.me, *(i for i, peer in hosts.peers.items() if not peer.removed)]
        return all(answers.get(instance) == models.Flushed(complete=True) for instance in instances)

    async def flush(self, _: Empty) -> models.Flushed:
        return models.Flushed(complete=await self.journal.flush())

    async def verify(self, _: Empty) -> models.Parity:
        return await self.audit.verify(self._flush_all)

    async def status(self, _: models.JournalInput) -> models.JournalStatus:
        return await self.journal.status()

    async def drain(self, request: models.DrainInput) -> models.Drained:
        return await self.journal.drain(request.max)

    async def rollback(self, request: models.RollbackInput) -> models.RolledBack:
        if request.host is None and not self.ports.directory.hosts.alone:
            raise CotalError(Code.INVALID_INPUT, "each host has a journal", "name one with --on")
        return await self.journal.rollback(request.revision, execute=request.execute)

    async def bootstrap(self, _: models.JournalInput) -> models.Bootstrapped:
        rows = await self.journal.bootstrap("as asked", asked.get())
        await self.journal.flush()
        return models.Bootstrapped(**dict(await self.journal.status()), rows=rows)

    async def after_restore(self) -> str | None:
        """Begin and return a new lineage. If that fails, `journal verify` shows the new rows."""
        with contextlib.suppress(CotalError):
            await self.journal.bootstrap("as a backup was restored", asked.get())
            return (await self.journal.status()).lineage
        return None

    async def host_of(self, request: models.JournalInput) -> str | None:
        """Return the instance whose journal the request names, or None if that is this host."""
        if request.host is None or request.host == self.ports.host:
            return None
        await self.ports.directory.refresh()
        entry = self.ports.directory.registry.last.hosts.get(request.host)
        if entry is None or entry.removed:
            what = f"no host is named {request.host}"
            raise CotalError(Code.NOT_FOUND, what, "see `cotal hosts`")
        if entry.instance not in self.peers.worth_asking():
            raise PeerSilent(request.host)
        await self.peers.call(entry.instance, commands.RECOUNT, Empty())
        return entry.instance
