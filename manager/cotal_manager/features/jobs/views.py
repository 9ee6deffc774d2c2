"""How `runs`, `gate` and `queue` show the rows of runs and queues. No I/O."""

from collections.abc import Mapping
from datetime import datetime

from cotal.models.jobs import Queue, Run, Shard, Stage
from cotal_manager.features.jobs.rows import QueueRow, RunRow, Ticket, is_named, shard_name
from cotal_manager.features.jobs.shards import milliseconds, verdict
from cotal_manager.lifecycle.rows import Slot


def run(row: RunRow, queue: QueueRow | None, slots: Mapping[str, Slot], now: datetime) -> Run:
    ticket = queue.ticket_of(row.id) if queue else None
    shards = [_shard(row, n, ticket, slots.get(name), now) for n, name in enumerate(row.names)]
    launched = [shard for shard in shards if shard.ran_ms is not None]
    waited_ms = min(shard.waited_ms for shard in launched or shards)
    state = Stage.RUNNING
    if ticket is None and all(row.results):
        state = Stage.FINISHED
    elif all(shard.state is Stage.WAITING for shard in shards):
        state = Stage.WAITING
    line = [other.run for other in queue.line] if queue and state is Stage.WAITING else []
    return Run(
        id=row.id,
        state=state,
        outcome=verdict(row.results) if state is Stage.FINISHED else None,
        queue=row.queue if is_named(row.queue) else None,
        schedule=row.schedule,
        key=row.key,
        head=row.head,
        command=row.launch.command,
        requester=row.asked.requester if row.asked else None,
        submitted_at=row.submitted_at,
        ahead=line.index(row.id) if row.id in line else None,
        waited_ms=waited_ms,
        ran_ms=max((s.waited_ms + (s.ran_ms or 0) - waited_ms for s in launched), default=None),
        shards=shards,
    )


def _shard(
    row: RunRow, index: int, ticket: Ticket | None, slot: Slot | None, now: datetime
) -> Shard:
    name = shard_name(row.id, index)
    if (result := row.results[index]) is not None:
        return Shard(index=index, name=name, state=Stage.FINISHED, **dict(result))
    placed = slot is not None or (ticket is not None and index in ticket.holding)
    return Shard(
        index=index,
        name=name,
        state=Stage.RUNNING if placed else Stage.WAITING,
        host=slot.host if slot else None,
        waited_ms=milliseconds(row.submitted_at, slot.created_at if slot else now),
        ran_ms=milliseconds(slot.created_at, now) if slot else None,
    )


def queue(name: str, row: QueueRow) -> Queue:
    return Queue(
        name=name,
        limit=row.limit or 0,
        max_waiting=row.max_waiting,
        per_shard=row.per_shard,
        running=sum(len(ticket.holding) for ticket in row.tickets),
        waiting=len(row.line),
    )
