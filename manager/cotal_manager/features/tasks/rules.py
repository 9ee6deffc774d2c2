"""Who may take a task, and what each request does to its row. No I/O.

A change returns the new row, None if the request is a repeat, or raises.
"""

from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from cotal.errors import Code, CotalError
from cotal.models.launch import TaskKind
from cotal.models.tasks import (
    ClaimInput,
    FinishInput,
    HeldInput,
    MarkInput,
    RenewInput,
    State,
    Verdict,
)
from cotal_keeper.protocol import Activity, Seat
from cotal_manager.features.tasks import scopes
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.rows import CLOSED, Claim, Offer, Outline, TaskRow
from cotal_manager.lifecycle.hosts import rank
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Slot

MAX_OFFERS = 10
"""No more agents are prompted with a task that has been given out this often."""


class Claimant(NamedTuple):
    alias: str
    uid: str
    process: int | None
    capabilities: frozenset[str]
    restarts: int
    takes_tasks: bool | TaskKind

    @classmethod
    def of(cls, slot: Slot, restarts: int) -> Self:
        if slot.job is not None:
            what = f"{slot.alias} is a job, so it cannot work on tasks"
            raise CotalError(Code.REFUSED, what, "use an agent")
        process = None if slot.launch.resumes else restarts
        able = frozenset(slot.launch.capabilities or ())
        takes_tasks = slot.launch.takes_tasks or False
        return cls(slot.alias, slot.lifecycle_uid, process, able, restarts, takes_tasks)

    @classmethod
    def if_live(cls, seen: Observation) -> Self | None:
        slot, seat = seen.slot, seen.seat
        if not (isinstance(slot, Slot) and isinstance(seat, Seat)) or slot.job or slot.cause:
            return None
        runs = seat.uid == slot.lifecycle_uid and seat.fate is None
        return cls.of(slot, seat.restarts) if runs and (seat.pid or slot.launch.resumes) else None

    def made(self, claim: Claim | None) -> bool:
        """A claim keeps the terms that it was made on, though `resumes` may change in place."""
        if claim is None or claim.lifecycle_uid != self.uid:
            return False
        return claim.process in (None, self.restarts)

    def has_outlived(self, claim: Claim) -> bool:
        """True if the claim ended with an earlier process of this agent."""
        ours = claim.lifecycle_uid == self.uid and claim.process is not None
        return ours and (claim.process or 0) < (self.process or 0)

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
    """True if the claim's lifecycle is retired, or its process and all descendants are gone."""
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


def obstacles(task: TaskRow, backlog: Backlog, now: datetime) -> Iterator[str]:
    """Yield the reasons why nobody can take the task."""
    if (state := state_of(task, now)) is State.CLAIMED and task.claim is not None:
        yield f"{task.claim.alias} holds it"
    elif state is not State.OPEN:
        yield f"it is {state}" + (f": {task.reason}" if task.reason else "")
    if task.lane is not None and state not in CLOSED:
        yield f"it is the lane {task.lane}'s"
    for name in task.after:
        other = backlog.tasks.get(name)
        if other is None or other.state is not State.DONE:
            yield f"it comes after {name}, which is {state_of(other, now) if other else 'gone'}"
        elif work := backlog.in_doubt.get(name):
            yield f"it builds on {work}, which was sent back and has not been approved since"


def objections(task: TaskRow, held: Collection[TaskRow], agent: Claimant) -> Iterator[str]:
    """Yield the reasons why this agent cannot have the task."""
    if lacking := [need for need in task.needs if need not in agent.capabilities]:
        yield f"it needs {', '.join(lacking)}"
    if task.excludes == agent.alias:
        yield f"it reviews the work of {agent.alias}"
    if task.kept and task.kept.author != agent.alias:
        yield f"it has been sent back to {task.kept.author}"
    for other in held if task.scopes else ():
        rival = other.claim if other.id != task.id else None
        foreign = rival is not None and rival.lifecycle_uid != agent.uid
        if rival and foreign and (found := scopes.clash(task.scopes, other.scopes)):
            theirs = f"{found[1]} of {other.id}, which {rival.alias} holds"
            yield f"its scope {found[0]} may overlap {theirs}"


def may_take(
    task: TaskRow, backlog: Backlog, held: Collection[TaskRow], agent: Claimant, now: datetime
) -> bool:
    return not (any(obstacles(task, backlog, now)) or any(objections(task, held, agent)))


def held_now(backlog: Backlog, now: datetime) -> list[TaskRow]:
    return [task for task in backlog.held.values() if state_of(task, now) is State.CLAIMED]


def coordinator(group: str, holders: Collection[str]) -> str | None:
    return max(holders, key=lambda alias: rank(group, alias), default=None)


def own_claim(task: TaskRow, agent: Claimant, request: HeldInput, now: datetime) -> Claim:
    claim = task.claim
    if claim is None or claim.lifecycle_uid != agent.uid:
        earlier = "an earlier launch of " if claim and claim.alias == agent.alias else ""
        why = f"{earlier}{claim.alias} does" if claim else f"it is {state_of(task, now)}"
    elif not agent.made(claim):
        why = "its claim ended with the process that made it"
    elif request.epoch not in (None, claim.epoch):
        why = f"not at epoch {request.epoch}, but at {claim.epoch}"
    elif has_lapsed(claim, now):
        why = "its lease has run out"
    else:
        return claim
    what = f"{agent.alias} does not hold {task.id}: {why}"
    can_claim = state_of(task, now) in (State.OPEN, State.CLAIMED)
    remedy = f"run `cotal task claim {task.id}`" if can_claim else "have an operator reopen it"
    raise CotalError(Code.REFUSED, what, f"stop working on it, or {remedy}")


def has_given_up(task: TaskRow, agent: Claimant, request: HeldInput) -> bool:
    last = task.given_up
    return last is not None and agent.made(last) and request.epoch in (None, last.epoch)


def taken(task: TaskRow, claim: Claim) -> TaskRow:
    """Put the claim on the task. If the task already had one, this is a transfer."""
    return changed(
        with_offer(task, claim) if claim.prompt else task,
        state=State.OPEN,
        claim=claim,
        epoch=claim.epoch,
        given_up=task.claim,
        kept=task.kept if task.claim is None else None,
        reason=None,
        deferred_until=None,
    )


def with_offer(task: TaskRow, claim: Claim, declined_at: datetime | None = None) -> TaskRow:
    holder = {"alias": claim.alias, "lifecycle_uid": claim.lifecycle_uid}
    offer = Offer(**holder, epoch=claim.epoch, declined_at=declined_at)
    others = [each for each in task.offers or () if each.epoch != claim.epoch]
    return changed(task, offers=[*others, offer][-MAX_OFFERS:])


def dropped(task: TaskRow, claim: Claim) -> TaskRow | None:
    """End the claim without its holder's asking, unless it has been renewed or replaced since."""
    return changed(task, claim=None, given_up=None) if task.claim == claim else None


def hand_over(task: TaskRow, agent: Claimant, request: ClaimInput, now: datetime) -> TaskRow | None:
    """Record that the agent is being told of a claim that it holds, with the lease it asks for."""
    claim = task.claim
    if claim is None or not agent.made(claim) or has_lapsed(claim, now):
        return None
    if claim.known_to != agent.restarts:
        claim = claim.model_copy(update={"known_to": agent.restarts, "request": request.request})
    if request.lease_ms not in (None, claim.lease_ms):
        claim = claim.model_copy(update=_lease(request.lease_ms, now))
    return None if claim == task.claim else changed(task, claim=claim)


def _lease(lease_ms: int | None, now: datetime) -> dict[str, Any]:
    until = now + timedelta(milliseconds=lease_ms) if lease_ms else None
    return {"lease_ms": lease_ms, "until": until}


def renew(task: TaskRow, agent: Claimant, request: RenewInput, now: datetime) -> TaskRow | None:
    claim = own_claim(task, agent, request, now)
    if (lease_ms := request.lease_ms or claim.lease_ms) is None:
        return None
    return changed(task, claim=claim.model_copy(update=_lease(lease_ms, now)))


def release(task: TaskRow, agent: Claimant, request: HeldInput, now: datetime) -> TaskRow | None:
    if state_of(task, now) is State.OPEN and has_given_up(task, agent, request):
        return None
    if task.claim is None and task.kept and task.kept.author == agent.alias:
        claim = agent.claim(task, None, now)  # The author can decline without claiming first.
    else:
        claim = own_claim(task, agent, request, now)
    if agent.takes_tasks:
        task = with_offer(task, claim, declined_at=now)
    return changed(task, claim=None, kept=None, given_up=claim, epoch=claim.epoch)


def finish(
    task: TaskRow, agent: Claimant, request: FinishInput, now: datetime, new_id: Callable[[], str]
) -> TaskRow | None:
    """Finish the task and name its successors in one write, so that a retry makes no others."""
    is_rework = task.rounds is not None
    # A review gets no review of its own.
    reviewed = (request.review or is_rework) and task.review_of is None
    then_title = request.then or (task.then_title if is_rework else None)
    if task.state is State.DONE and has_given_up(task, agent, request):
        if (reviewed, then_title) != (task.review is not None, task.then_title):
            what = f"{task.id} is already done, with other successors"
            raise CotalError(Code.CONFLICT, what, "add one with `cotal task add`")
        if request.result not in (None, task.result) or task.verdict is Verdict.CHANGES_WANTED:
            what = f"{task.id} is already done, with another result"
            raise CotalError(Code.CONFLICT, what, f"see `cotal task show {task.id}`")
        return None
    claim = own_claim(task, agent, request, now)

    def successor(title: str, after: list[str], **more: object) -> Outline:
        by = {"requester": f"agent {agent.alias}", "created_at": now, "group": task.group}
        return Outline.model_validate({"id": new_id(), "title": title, "after": after} | by | more)

    review = then = None
    if reviewed:
        title = f"Review: {task.title}"[:200]
        about = {"review_of": task.id, "excludes": agent.alias, "is_later_round": is_rework or None}
        review = successor(title, [], brief=task.brief, **about)
    has_then = is_rework and then_title == task.then_title
    if request.then is not None and not has_then:
        after = [review.id if review else task.id]
        then = successor(request.then, after, needs=task.needs, scopes=task.scopes)
    if task.review_of is not None:
        task = judged(task, Verdict.APPROVED, agent.alias)
    return changed(
        task,
        state=State.DONE,
        claim=None,
        given_up=claim,
        closed_at=now,
        review=review.id if review else None,
        then=then.id if then else task.then if has_then else None,
        then_title=then_title,
        unborn=[*task.unborn, *filter(None, (review, then))],
        result=request.result,
        kept=None,
        verdicts_taken=None,
    )


def judged(review: TaskRow, verdict: Verdict, reviewer: str) -> TaskRow:
    """Record a verdict. An approval of work that was never sent back changes nothing else."""
    has_effects = verdict is Verdict.CHANGES_WANTED or review.is_later_round or review.verdicts
    return changed(
        review,
        verdict=verdict,
        reviewer=reviewer,
        verdicts=(review.verdicts or 0) + 1,
        unsettled=True if has_effects else None,
    )


def mark(
    task: TaskRow, agent: Claimant | None, request: MarkInput, now: datetime
) -> TaskRow | None:
    """Set the task's state. An agent must hold the claim, but an operator need not."""
    state = state_of(task, now)
    held = HeldInput(task=task.id)
    alike = request.reason in (None, task.reason) and request.for_ms == task.deferred_ms
    starts_afresh = request.state is State.OPEN and agent is None
    frees = starts_afresh and bool(task.kept or task.offers)
    repeat = state is request.state and (alike or state is State.OPEN) and not frees
    if repeat and (agent is None or has_given_up(task, agent, held)):
        return None
    claim = None if agent is None else own_claim(task, agent, held, now)
    if state in CLOSED and request.state not in (state, State.OPEN):
        what = f"{task.id} is {state}"
        raise CotalError(Code.REFUSED, what, f"run `cotal task reopen {task.id}` first")
    return changed(
        task,
        state=request.state,
        claim=None,
        given_up=claim,
        reason=request.reason,
        deferred_ms=request.for_ms,
        deferred_until=now + timedelta(milliseconds=request.for_ms) if request.for_ms else None,
        closed_at=now if request.state in CLOSED else None,
        kept=task.kept if request.state in (State.BLOCKED, State.DEFERRED) else None,
        verdict=None,
        offers=None if starts_afresh else task.offers,
    )


def changed(task: TaskRow, **changes: object) -> TaskRow:
    return task.model_copy(update=changes)
