"""Who may take a task, and what each request does to its row. No I/O.

A change returns the new row, None if the request is a repeat, or raises.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from cotal.errors import Code, CotalError
from cotal.models.tasks import (
    ClaimInput,
    FinishInput,
    HeldInput,
    MarkInput,
    RenewInput,
    State,
    Task,
)
from cotal_keeper.protocol import Activity, Seat
from cotal_manager.features.tasks import scopes
from cotal_manager.features.tasks.rows import Claim, Outline, TaskRow
from cotal_manager.lifecycle.hosts import rank
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Slot

CLOSED = (State.DONE, State.CANCELLED)


class Claimant(NamedTuple):
    alias: str
    uid: str
    process: int | None
    capabilities: frozenset[str]
    restarts: int

    @classmethod
    def of(cls, slot: Slot, restarts: int) -> Self:
        if slot.job is not None:
            raise CotalError(Code.REFUSED, f"{slot.alias} is a job, and no peer", "use an agent")
        process = None if slot.launch.resumes else restarts
        able = frozenset(slot.launch.capabilities or ())
        return cls(slot.alias, slot.lifecycle_uid, process, able, restarts)

    @classmethod
    def if_live(cls, seen: Observation) -> Self | None:
        slot, seat = seen.slot, seen.seat
        if not (isinstance(slot, Slot) and isinstance(seat, Seat)) or slot.job or slot.cause:
            return None
        runs = seat.uid == slot.lifecycle_uid and seat.fate is None
        return cls.of(slot, seat.restarts) if runs and (seat.pid or slot.launch.resumes) else None

    def made(self, claim: Claim | None) -> bool:
        return claim is not None and (claim.lifecycle_uid, claim.process) == (
            self.uid,
            self.process,
        )

    def claim(self, task: TaskRow, lease_ms: int | None, now: datetime) -> Claim:
        return Claim(
            alias=self.alias,
            lifecycle_uid=self.uid,
            process=self.process,
            epoch=task.epoch + 1,
            **_lease(lease_ms, now),
        )


def has_lapsed(claim: Claim, now: datetime) -> bool:
    return claim.until is not None and claim.until <= now


def is_orphaned(claim: Claim, holder: Observation) -> bool:
    """Its lifecycle is retired, or its process and all that this started are gone."""
    slot, seat = holder.slot, holder.seat
    if not isinstance(slot, Slot):
        return slot is None and not isinstance(seat, Seat)
    if slot.lifecycle_uid != claim.lifecycle_uid or not slot.taken:
        return True
    if not isinstance(seat, Seat) or seat.uid != claim.lifecycle_uid:
        return False
    if claim.process is None or seat.activity is Activity.GONE:
        return seat.activity is Activity.GONE
    return seat.restarts > claim.process or seat.next_start_at is not None


def state_of(task: TaskRow, now: datetime) -> State:
    if task.deferred_until is not None and task.deferred_until > now:
        return State.DEFERRED
    if task.claim is not None and not has_lapsed(task.claim, now):
        return State.CLAIMED
    return State.OPEN if task.deferred_until is not None else task.state


def obstacles(task: TaskRow, tasks: Mapping[str, TaskRow], now: datetime) -> Iterator[str]:
    """What keeps anyone from taking it."""
    if (state := state_of(task, now)) is State.CLAIMED and task.claim is not None:
        yield f"{task.claim.alias} holds it"
    elif state is not State.OPEN:
        yield f"it is {state}" + (f": {task.reason}" if task.reason else "")
    if task.lane is not None and state not in CLOSED:
        yield f"it is the lane {task.lane}'s"
    for name in task.after:
        other = tasks.get(name)
        if other is None or other.state is not State.DONE:
            yield f"it comes after {name}, which is {state_of(other, now) if other else 'gone'}"


def objections(task: TaskRow, held: Collection[TaskRow], peer: Claimant) -> Iterator[str]:
    """What keeps this peer from having it."""
    if lacking := [need for need in task.needs if need not in peer.capabilities]:
        yield f"it needs {', '.join(lacking)}"
    if task.excludes == peer.alias:
        yield f"it reviews the work of {peer.alias}"
    for other in held if task.scopes else ():
        rival = other.claim if other.id != task.id else None
        foreign = rival is not None and rival.lifecycle_uid != peer.uid
        if rival and foreign and (found := scopes.clash(task.scopes, other.scopes)):
            theirs = f"{found[1]} of {other.id}, which {rival.alias} holds"
            yield f"its scope {found[0]} may overlap {theirs}"


def coordinator(group: str, holders: Collection[str]) -> str | None:
    return max(holders, key=lambda alias: rank(group, alias), default=None)


def own_claim(task: TaskRow, peer: Claimant, request: HeldInput, now: datetime) -> Claim:
    claim = task.claim
    if claim is None or claim.lifecycle_uid != peer.uid:
        earlier = "an earlier incarnation of " * (claim is not None and claim.alias == peer.alias)
        why = f"{earlier}{claim.alias} does" if claim else f"it is {state_of(task, now)}"
    elif not peer.made(claim):
        why = "its claim ended with the process that made it"
    elif request.epoch not in (None, claim.epoch):
        why = f"not at epoch {request.epoch}, but at {claim.epoch}"
    elif has_lapsed(claim, now):
        why = "its lease has run out"
    else:
        return claim
    what = f"{peer.alias} does not hold {task.id}: {why}"
    can_claim = state_of(task, now) in (State.OPEN, State.CLAIMED)
    remedy = f"run `cotal task claim {task.id}`" if can_claim else "have an operator reopen it"
    raise CotalError(Code.REFUSED, what, f"stop working on it, or {remedy}")


def has_given_up(task: TaskRow, peer: Claimant, request: HeldInput) -> bool:
    last = task.given_up
    return last is not None and peer.made(last) and request.epoch in (None, last.epoch)


def taken(task: TaskRow, claim: Claim) -> TaskRow:
    """If it had a claim, this is a transfer."""
    return _changed(
        task,
        state=State.OPEN,
        claim=claim,
        epoch=claim.epoch,
        given_up=task.claim,
        reason=None,
        deferred_until=None,
    )


def dropped(task: TaskRow, claim: Claim) -> TaskRow | None:
    """Not by its holder. A lease that has been renewed meanwhile is another claim."""
    return _changed(task, claim=None, given_up=None) if task.claim == claim else None


def told(task: TaskRow, peer: Claimant, request: ClaimInput, now: datetime) -> TaskRow | None:
    """`claim` is about to answer with a task that the peer holds."""
    if (claim := task.claim) is None or not peer.made(claim) or has_lapsed(claim, now):
        return None
    if claim.known_to != peer.restarts:
        claim = claim.model_copy(update={"known_to": peer.restarts, "request": request.request})
    if request.lease_ms not in (None, claim.lease_ms):
        claim = claim.model_copy(update=_lease(request.lease_ms, now))
    return None if claim == task.claim else _changed(task, claim=claim)


def _lease(lease_ms: int | None, now: datetime) -> dict[str, Any]:
    until = now + timedelta(milliseconds=lease_ms) if lease_ms else None
    return {"lease_ms": lease_ms, "until": until}


def renew(task: TaskRow, peer: Claimant, request: RenewInput, now: datetime) -> TaskRow | None:
    claim = own_claim(task, peer, request, now)
    if (lease_ms := request.lease_ms or claim.lease_ms) is None:
        return None
    return _changed(task, claim=claim.model_copy(update=_lease(lease_ms, now)))


def release(task: TaskRow, peer: Claimant, request: HeldInput, now: datetime) -> TaskRow | None:
    if state_of(task, now) is State.OPEN and has_given_up(task, peer, request):
        return None
    return _changed(task, claim=None, given_up=own_claim(task, peer, request, now))


def finish(
    task: TaskRow, peer: Claimant, request: FinishInput, now: datetime, new_id: Callable[[], str]
) -> TaskRow | None:
    """The successors are in the same write, so that any later attempt makes the same ones."""
    reviewed = request.review and task.review_of is None  # Or peers would review for ever.
    if task.state is State.DONE and has_given_up(task, peer, request):
        if (reviewed, request.then) != (task.review is not None, task.then_title):
            what = f"{task.id} is already done, with other successors"
            raise CotalError(Code.CONFLICT, what, "add one with `cotal task add`")
        return None
    claim = own_claim(task, peer, request, now)

    def successor(title: str, after: list[str], **more: object) -> Outline:
        by = {"requester": f"agent {peer.alias}", "created_at": now, "group": task.group}
        return Outline.model_validate({"id": new_id(), "title": title, "after": after} | by | more)

    review = then = None
    if reviewed:
        title = f"Review: {task.title}"[:200]
        review = successor(title, [], brief=task.brief, review_of=task.id, excludes=peer.alias)
    if request.then is not None:
        after = [review.id if review else task.id]
        then = successor(request.then, after, needs=task.needs, scopes=task.scopes)
    return _changed(
        task,
        state=State.DONE,
        claim=None,
        given_up=claim,
        closed_at=now,
        review=review.id if review else None,
        then=then.id if then else None,
        then_title=request.then,
        unborn=[*task.unborn, *filter(None, (review, then))],
    )


def mark(task: TaskRow, peer: Claimant | None, request: MarkInput, now: datetime) -> TaskRow | None:
    """An agent's authority is its claim. An operator needs none."""
    state, held = state_of(task, now), HeldInput(task=task.id)
    alike = request.reason in (None, task.reason) and request.for_ms == task.deferred_ms
    repeat = state is request.state and (alike or state is State.OPEN)
    if repeat and (peer is None or has_given_up(task, peer, held)):
        return None
    claim = None if peer is None else own_claim(task, peer, held, now)
    if state in CLOSED and request.state not in (state, State.OPEN):
        what = f"{task.id} is {state}"
        raise CotalError(Code.REFUSED, what, f"run `cotal task reopen {task.id}` first")
    return _changed(
        task,
        state=request.state,
        claim=None,
        given_up=claim,
        reason=request.reason,
        deferred_ms=request.for_ms,
        deferred_until=now + timedelta(milliseconds=request.for_ms) if request.for_ms else None,
        closed_at=now if request.state in CLOSED else None,
    )


def view(task: TaskRow, now: datetime) -> Task:
    state = state_of(task, now)
    claim = task.claim if state is State.CLAIMED else None
    shared = Task.model_fields.keys() & TaskRow.model_fields.keys() - {"state"}
    return Task(
        **{name: getattr(task, name) for name in shared},
        state=state,
        holder=claim.alias if claim else None,
        lifecycle_uid=claim.lifecycle_uid if claim else None,
        lease_until=claim.until if claim else None,
        done_by=task.given_up.alias if task.given_up and state is State.DONE else None,
    )


def _changed(task: TaskRow, **changes: object) -> TaskRow:
    return task.model_copy(update=changes)
