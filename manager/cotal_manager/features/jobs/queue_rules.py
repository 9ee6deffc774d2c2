"""Each change that a queue's row can undergo, as a function that returns the new row. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Collection

from cotal.errors import Code, CotalError
from cotal.models.jobs import Outcome
from cotal_manager.features.jobs.rows import NO_QUEUE, Ending, QueueRow, RunRow, Ticket

MAX_TICKETS = 2000


def admit(queue: QueueRow) -> QueueRow:
    """Give out the free places, first come, first served."""

    def pool(index: int) -> int:
        return index if queue.per_shard else 0

    taken = Counter(pool(index) for ticket in queue.tickets for index in ticket.holding)
    tickets = list(queue.tickets)
    for position, ticket in enumerate(tickets):
        admitted = []
        for index in ticket.waiting if ticket.ending is None else ():
            if queue.limit is None or taken[pool(index)] < queue.limit:
                taken[pool(index)] += 1
                admitted.append(index)
        if admitted:
            tickets[position] = _moved(ticket, admitted, admitted)
        elif ticket.waiting and ticket.ending is None and not queue.per_shard:
            break  # The one pool is full, so nobody further back gets a place either.
    return queue.model_copy(update={"tickets": tickets})


def join(queue: QueueRow, run: RunRow) -> QueueRow:
    """Add the run, displacing its key's runs of other heads. A full queue raises instead."""
    if queue.ticket_of(run.id) is not None:
        return queue
    new = Ticket(
        run=run.id,
        waiting=list(range(len(run.results))),
        # An agent's keys are its own, so that it can cancel no other's run.
        key=run.key and _digest(f"{run.agent or ''} {run.key}"),
        head=run.head and _digest(run.head),
    )
    ending = Ending(outcome=Outcome.SUPERSEDED, asked=run.asked, detail=f"by {run.id}")
    kept = (_ended(old, ending) if _displaces(new, old) else old for old in queue.tickets)
    after = admit(queue.model_copy(update={"tickets": [*kept, new]}))
    if after.tickets[-1].waiting and len(after.line) > queue.max_waiting:
        load = f"{len(queue.line)} runs wait, and its limit is {queue.max_waiting}"
        remedy = f"try again later, or see `cotal queue show {run.queue}`"
        raise CotalError(Code.REFUSED, f"the queue {run.queue} is full: {load}", remedy)
    if len(after.tickets) > MAX_TICKETS:
        where = "without a queue" if run.queue == NO_QUEUE else f"in the queue {run.queue}"
        what = f"{MAX_TICKETS} runs are unfinished {where}"
        raise CotalError(Code.REFUSED, what, "try again later")
    return after


def end_runs(queue: QueueRow, runs: Collection[str] | None, ending: Ending) -> QueueRow:
    """Mark these runs, or all, as ending. Their places stay taken until `free_places`."""
    tickets = [_ended(t, ending) if runs is None or t.run in runs else t for t in queue.tickets]
    return queue.model_copy(update={"tickets": tickets})


def free_places(
    queue: QueueRow, run: str, retired: Collection[int], unplaced: Collection[int]
) -> QueueRow:
    """Free the places of the run's `retired` shards, and admit the next in line.

    The `unplaced` shards only leave the line. One that got a place since it was read keeps it.
    """
    tickets = []
    for ticket in queue.tickets:
        if ticket.run == run:
            holding = [index for index in ticket.holding if index not in retired]
            ticket = _moved(ticket, [*retired, *unplaced], [])
            ticket = ticket.model_copy(update={"holding": holding})
        if ticket.waiting or ticket.holding:
            tickets.append(ticket)
    return admit(queue.model_copy(update={"tickets": tickets}))


def _displaces(new: Ticket, old: Ticket) -> bool:
    return new.key is not None and old.key == new.key and old.head != new.head


def _ended(ticket: Ticket, ending: Ending) -> Ticket:
    return ticket if ticket.ending else ticket.model_copy(update={"ending": ending})


def _moved(ticket: Ticket, out_of_line: list[int], placed: list[int]) -> Ticket:
    waiting = [index for index in ticket.waiting if index not in out_of_line]
    return ticket.model_copy(update={"waiting": waiting, "holding": [*ticket.holding, *placed]})


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()
