"""Which task an agent with `takesTasks` is given, and when it is given no more. No I/O.

Every prompt costs a turn, so each is counted in the task's row, by the write that makes its claim.
An agent is not given a task again once it has declined it, or has had it three times. A task is
given out ten times at most. An agent that declines three tasks in a row is given none at all, until
it finishes one or is restarted.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime

from cotal.models.launch import TaskKind
from cotal.models.tasks import State
from cotal_manager.features.tasks import rules
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.rows import Claim, TaskRow
from cotal_manager.features.tasks.rules import Claimant, changed

MAX_OFFERS_TO_ONE = 3
MAX_DECLINED_IN_A_ROW = 3


def suits(task: TaskRow, agent: Claimant) -> bool:
    """True if the agent is prompted with this kind of task, or this is its own work come back."""
    kind = TaskKind.REVIEWS if task.review_of else TaskKind.WORK
    is_its_own = task.kept is not None and task.kept.author == agent.alias
    return agent.takes_tasks in (True, kind) or (bool(agent.takes_tasks) and is_its_own)


def is_spent(task: TaskRow, agent: Claimant) -> bool:
    """True if the agent is not to be prompted with this task again."""
    every = task.offers or ()
    own = [offer for offer in every if offer.lifecycle_uid == agent.uid]
    has_declined = any(offer.declined_at for offer in own)
    return has_declined or len(own) >= MAX_OFFERS_TO_ONE or len(every) >= rules.MAX_OFFERS


def is_due(task: TaskRow, agent: Claimant) -> bool:
    return suits(task, agent) and not is_spent(task, agent)


def paused(backlog: Backlog) -> dict[str, datetime]:
    """Return the lifecycles that have declined too many tasks in a row, and when they last did."""
    declined = defaultdict(list)
    finished: dict[str, datetime] = {}
    for task in backlog.tasks.values():
        for offer in task.offers or ():
            if offer.declined_at is not None:
                declined[offer.lifecycle_uid].append(offer.declined_at)
        if task.state is State.DONE and task.given_up and task.closed_at:
            uid = task.given_up.lifecycle_uid
            finished[uid] = max(task.closed_at, finished.get(uid, task.closed_at))
    return {
        uid: max(times)
        for uid, times in declined.items()
        if sum(uid not in finished or at > finished[uid] for at in times) >= MAX_DECLINED_IN_A_ROW
    }


def within_reach(backlog: Backlog, agent: Claimant, now: datetime) -> Iterator[TaskRow]:
    """Yield the tasks that suit the agent and that it may take, oldest first."""
    held = rules.held_now(backlog, now)
    for name in backlog.unfinished:
        task = backlog.tasks[name]
        if suits(task, agent) and rules.may_take(task, backlog, held, agent, now):
            yield task


def own_tasks(backlog: Backlog, agent: Claimant, now: datetime) -> list[tuple[TaskRow, Claim]]:
    held = rules.held_now(backlog, now)
    return [(task, task.claim) for task in held if task.claim and agent.made(task.claim)]


def kept_for(agent: Claimant, backlog: Backlog) -> list[TaskRow]:
    """Return the open work that has been sent back to the agent."""
    rows = map(backlog.tasks.__getitem__, backlog.disputed)
    return [t for t in rows if t.state is State.OPEN and t.kept and t.kept.author == agent.alias]


def choose(
    agent: Claimant, ignored: Collection[TaskRow], backlog: Backlog, now: datetime
) -> tuple[TaskRow, Claim] | None:
    """Pick a task for an idle agent that holds none.

    Mail tells an agent of work that is sent back to it. So it is given nothing while it has such
    work, or is about to, unless it has had that mail and `ignored` the work.
    """
    is_owed_mail = any(
        review.unsettled and review.excludes == agent.alias
        for review in map(backlog.tasks.__getitem__, backlog.disputed)
    )
    has_rework = any(work not in ignored for work in kept_for(agent, backlog))
    if is_owed_mail or has_rework or own_tasks(backlog, agent, now):
        return None
    fresh = (task for task in within_reach(backlog, agent, now) if not is_spent(task, agent))
    if (task := next(fresh, None)) is None or agent.uid in paused(backlog):
        return None
    return task, claim_for(task, agent, None, now)


def claim_for(task: TaskRow, agent: Claimant, lease_ms: int | None, now: datetime) -> Claim:
    return agent.claim(task, lease_ms, now).model_copy(update={"prompt": "owed"})


def prompted(task: TaskRow, epoch: int, prompt: str, now: datetime) -> TaskRow | None:
    if task.claim is None or task.claim.epoch != epoch:
        return None
    return changed(task, claim=task.claim.model_copy(update={"prompt": prompt, "prompted_at": now}))


def withdrawn(task: TaskRow, claim: Claim) -> TaskRow | None:
    """Undo a claim that its agent has never heard of. That cost no turn, so it is not counted."""
    others = [offer for offer in task.offers or () if offer.epoch != claim.epoch]
    return rules.dropped(changed(task, offers=others or None), claim)


def taken_back(task: TaskRow, claim: Claim, now: datetime) -> TaskRow | None:
    return rules.dropped(changed(rules.with_offer(task, claim, declined_at=now), kept=None), claim)
