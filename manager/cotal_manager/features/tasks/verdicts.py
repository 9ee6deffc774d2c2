"""Carries a verdict from a review to its work and its author. `reviews.py` says why it is safe."""

from functools import partial

from cotal_manager.features.tasks import reviews, rules
from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.reconcile.reconciler import Reconciler


class VerdictController:
    def __init__(self, reconciler: Reconciler, writer: TaskWriter, patience_s: float) -> None:
        self._ports = reconciler.ports
        self._writer = writer

    async def settle(self, review: TaskRow) -> None:
        take = partial(reviews.take_verdict, review=review, now=self._ports.now())
        await self._writer.change_if_there(review.review_of or "", take)

        def settled(row: TaskRow) -> TaskRow | None:
            is_this = row.unsettled and row.verdicts == review.verdicts
            return rules.changed(row, unsettled=None) if is_this else None

        await self._writer.change_if_there(review.id, settled)
