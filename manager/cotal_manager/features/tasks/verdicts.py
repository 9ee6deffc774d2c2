"""Carries a verdict from a review to its work and its author. `reviews.py` says why it is safe."""

from datetime import timedelta
from functools import partial

from cotal.models.tasks import Verdict
from cotal_manager.features.tasks import reviews, rules
from cotal_manager.features.tasks.notices import Notices
from cotal_manager.features.tasks.reviews import Author
from cotal_manager.features.tasks.rows import TASKS, TaskRow
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Rest
from cotal_manager.store.listing import AliasListing


class VerdictController:
    """Its keys are the ids of reviews."""

    def __init__(
        self, reconciler: Reconciler, writer: TaskWriter, notices: Notices, patience_s: float
    ) -> None:
        self._ports = reconciler.ports
        self._writer = writer
        self._notices = notices
        self._patience = timedelta(seconds=patience_s)
        self.runner = reconciler.runner("tasks", "pass a verdict on", self, self._sweep)

    async def settle(self, review: TaskRow) -> None:
        """Wait for one attempt. The verdict stands if that fails, and is passed on later."""
        await self.runner.engine.drive(review.id)

    async def examine(self, key: str) -> Rest | Do:
        review = (await self._ports.store.table(TASKS).read(key)).row
        if isinstance(review, TaskRow) and review.unsettled:
            return Do(partial(self._pass_on, review))
        return Rest()

    async def _pass_on(self, review: TaskRow) -> None:
        take = partial(reviews.take_verdict, review=review, now=self._ports.now())
        work = await self._writer.change_if_there(review.review_of or "", take)
        is_current = work and (work.review, work.verdicts_taken) == (review.id, review.verdicts)
        if work and is_current and review.verdict is Verdict.CHANGES_WANTED:
            gone_ahead = reviews.gone_ahead(work, await self._writer.index.read())
            await self._notices.sent_back(work, gone_ahead)

        def settled(row: TaskRow) -> TaskRow | None:
            is_this = row.unsettled and row.verdicts == review.verdicts
            return rules.changed(row, unsettled=None) if is_this else None

        await self._writer.change_if_there(review.id, settled)

    async def _sweep(self, listing: AliasListing) -> None:
        """This follows the sweep of `TaskController`, which has just read the backlog."""
        backlog, now = self._writer.index.last, self._ports.now()
        for task in backlog.tasks.values():
            if task.unsettled:
                self.runner.engine.trigger(task.id)
        kept = {name: row.kept for name in backlog.disputed if (row := backlog.tasks[name]).kept}
        authors = {each.author for each in kept.values() if each}
        seen = {each.alias: each for each in listing.observe({}, None, authors)} if kept else {}
        for name, keeping in kept.items():
            author = _whereabouts(seen[keeping.author])
            follow = partial(reviews.kept_on, author=author, now=now, patience=self._patience)
            if follow(backlog.tasks[name]) is not None:
                await self._writer.change_if_there(name, follow)


def _whereabouts(seen: Observation) -> Author:
    if isinstance(seen.slot, Slot) and seen.slot.taken:
        return Author.PRESENT
    is_removed = isinstance(seen.spec, Spec) and seen.spec.desired is Desired.REMOVED
    return Author.REMOVED if is_removed else Author.AWAY
