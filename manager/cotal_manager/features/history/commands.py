"""The commands about the history, and about each host's journal."""

import contextlib
from datetime import timedelta

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models import history as h
from cotal.models.messages import Empty
from cotal_manager import retries
from cotal_manager.features.history.audit import HistoryAudit
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.history.reader import MAX_PAGE_EVENTS
from cotal_manager.features.history.stream import Extent
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.requester import asked

_FLUSH_S = 10.0
_HOLD_S = 10.0
_LOOK_EVERY_S = 0.25


class HistoryCommands:
    def __init__(self, reconciler: Reconciler, journal: Journal, audit: HistoryAudit) -> None:
        self._reconciler = reconciler
        self._directory = reconciler.ports.directory
        self._journal = journal
        self._audit = audit

    async def history(self, request: h.HistoryInput) -> h.History:
        if request.after is not None:
            return await self._news(request, request.after)
        complete = request.before is not None
        if request.before is None:
            left_s = anyio.current_effective_deadline() - anyio.current_time()
            with anyio.move_on_after(min(_FLUSH_S, left_s / 2)):
                complete = await self._flush_all()
        extent, ago = await self._audit.history.extent(), request.since_ms
        newest = extent.last
        if request.before is not None:
            stream, _, sequence = request.before.partition(":")
            newest = min(newest, int(sequence) - 1) if stream == extent.id else 0
        events, stopped_at = await self._audit.reader.page(
            extent,
            range(newest, extent.first - 1, -1),
            request.name,
            None if ago is None else self._reconciler.ports.now() - timedelta(milliseconds=ago),
            request.limit or MAX_PAGE_EVENTS,
        )
        return h.History(
            events=events,
            complete=complete,
            cursor=f"{extent.id}:{extent.last}",
            earlier=None if stopped_at in (None, extent.first) else f"{extent.id}:{stopped_at}",
            trimmed_until=extent.trimmed_until,
        )

    async def _news(self, request: h.HistoryInput, after: str) -> h.History:
        stream, _, sequence = after.partition(":")
        extent, seen = Extent("", 0, 0, None), 0

        async def has_news() -> bool:
            nonlocal extent, seen
            extent = await self._audit.history.extent()
            # A stream that has gone back will use its sequences again.
            seen = min(int(sequence), extent.last) if stream == extent.id else 0
            return seen < extent.last or seen < int(sequence)

        await retries.every(_LOOK_EVERY_S).within(_HOLD_S).until(has_news)
        fresh = range(max(seen + 1, extent.first), extent.last + 1)
        events, stopped_at = await self._audit.reader.page(extent, fresh, request.name)
        cursor = f"{extent.id}:{stopped_at or extent.last}"
        return h.History(events=events, complete=True, cursor=cursor)

    async def _flush_all(self) -> bool:
        hosts, peers = self._directory.hosts, self._reconciler.peers

        async def flush(instance: str) -> h.Flushed:
            if instance == hosts.me:
                return await self.flush(Empty())
            return await peers.call(instance, commands.FLUSH, Empty())

        answers = await peers.each([hosts.me, *peers.worth_asking()], flush)
        instances = [hosts.me, *(i for i, peer in hosts.peers.items() if not peer.removed)]
        return all(answers.get(instance) == h.Flushed(complete=True) for instance in instances)

    async def flush(self, _: Empty) -> h.Flushed:
        return h.Flushed(complete=await self._journal.flush())

    async def verify(self, _: Empty) -> h.Parity:
        return await self._audit.verify(self._flush_all)

    async def status(self, _: h.JournalInput) -> h.JournalStatus:
        return await self._journal.status()

    async def drain(self, request: h.DrainInput) -> h.Drained:
        return await self._journal.drain(request.max)

    async def rollback(self, request: h.RollbackInput) -> h.RolledBack:
        if request.host is None and not self._directory.hosts.alone:
            raise CotalError(Code.INVALID_INPUT, "each host has a journal", "name one with --on")
        return await self._journal.rollback(request.revision, execute=request.execute)

    async def bootstrap(self, _: h.JournalInput) -> h.Bootstrapped:
        rows = await self._journal.bootstrap("as asked", asked.get())
        await self._journal.flush()
        return h.Bootstrapped(**dict(await self._journal.status()), rows=rows)

    async def after_restore(self) -> str | None:
        """Begin and return a new lineage. If that fails, `journal verify` shows the new rows."""
        with contextlib.suppress(CotalError):
            await self._journal.bootstrap("as a backup was restored", asked.get())
            return (await self._journal.status()).lineage
        return None

    async def host_of(self, request: h.JournalInput) -> str | None:
        """The other instance whose journal is meant."""
        if request.host in (None, self._reconciler.ports.host):
            return None
        await self._directory.refresh()
        entry = self._directory.registry.last.hosts.get(request.host or "")
        if entry is None or entry.removed:
            raise CotalError(
                Code.NOT_FOUND, f"no host is named {request.host}", "see `cotal hosts`"
            )
        if entry.instance not in self._reconciler.peers.worth_asking():
            raise PeerSilent(request.host or "")
        await self._reconciler.peers.call(entry.instance, commands.RECOUNT, Empty())
        return entry.instance
