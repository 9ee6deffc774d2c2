"""What a verdict does to a review, and then to the work that it is about. No I/O.

Each round has a review task of its own, and the work's row names the latest. A verdict is one write
of the review's row, which it marks as unsettled. From that write on, nothing that builds on work
that is sent back can be claimed (`Backlog.in_doubt`). `verdicts.py` then carries the verdict to the
work's row, sends the mail, and takes the mark off. The work counts the verdicts that it has taken,
so a repeat of that step, however late, changes nothing.
"""

from datetime import datetime, timedelta
from enum import Enum, auto

from cotal.errors import Code, CotalError
from cotal.models.mail import OPERATOR
from cotal.models.tasks import ReviewInput, State, Verdict
from cotal_manager.features.tasks import rules
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.rows import KeptFor, PastRound, TaskRow
from cotal_manager.features.tasks.rules import Claimant, changed

MAX_ROUNDS = 5
"""Work that is sent back this often is blocked, until a person decides."""
KEPT_AT_MOST = timedelta(hours=24)

_ROUND_RESULT_CHARACTERS = 2000


def review_meant_by(task: TaskRow) -> str:
    if task.review_of is not None:
        return task.id
    if task.review is not None:
        return task.review
    if task.lane is not None:
        what = f"{task.id} is the lane {task.lane}'s, which its checks judge"
        raise CotalError(Code.REFUSED, what, f"use `cotal prompt {task.lane}` to ask for changes")
    what = f"{task.id} is no review, and has none"
    raise CotalError(Code.REFUSED, what, "a review is added by `cotal task done --review`")


def judge(
    review: TaskRow,
    agent: Claimant | None,
    request: ReviewInput,
    now: datetime,
    work: TaskRow | None,
) -> TaskRow | None:
    """End the review. An agent must hold it, but an operator need not."""
    if agent is not None and agent.alias == OPERATOR and request.verdict is Verdict.CHANGES_WANTED:
        what = f"an agent named {OPERATOR} cannot send work back, since it would pass for a person"
        raise CotalError(Code.REFUSED, what, "spawn it under another name")
    is_alike = review.verdict is request.verdict and request.reason in (None, review.result)
    is_its_own = agent is None or rules.has_given_up(review, agent, request)
    if review.state is State.DONE and is_alike and is_its_own:
        return None
    claim = None if agent is None else rules.own_claim(review, agent, request, now)
    is_current = work is not None and work.review == review.id
    if not is_current and (request.verdict is Verdict.CHANGES_WANTED or review.state is State.DONE):
        why = "has been done again since" if work else "is no longer kept"
        what = f"{review.id} is about {review.review_of}, which {why}"
        raise CotalError(Code.REFUSED, what, "cancel this review, or add a task for the changes")
    return changed(
        rules.judged(review, request.verdict, agent.alias if agent else OPERATOR),
        state=State.DONE,
        claim=None,
        given_up=claim,
        reason=None,
        deferred_ms=None,
        deferred_until=None,
        closed_at=now,
        result=request.reason,
    )


def take_verdict(work: TaskRow, review: TaskRow, now: datetime) -> TaskRow | None:
    is_news = (review.verdicts or 0) > (work.verdicts_taken or 0)
    if work.review != review.id or review.verdict is None or not is_news:
        return None
    work = changed(work, verdicts_taken=review.verdicts)
    if review.verdict is Verdict.CHANGES_WANTED:
        return _sent_back(work, review, now)
    if work.sent_back and work.state not in (State.DONE, State.CANCELLED):
        # The verdict that sent it back is overruled, so the work stands as it was.
        work = changed(work, state=State.DONE, closed_at=now, claim=None, given_up=None, kept=None)
        work = changed(work, reason=None, deferred_ms=None, deferred_until=None)
    return changed(work, sent_back=None)


def _sent_back(work: TaskRow, review: TaskRow, now: datetime) -> TaskRow:
    earlier = work.rounds or []
    this = PastRound(
        number=earlier[-1].number + 1 if earlier else 1,
        author=review.excludes,
        result=work.result and work.result[:_ROUND_RESULT_CHARACTERS],
        review=review.id,
        reviewer=review.reviewer or OPERATOR,
        reason=review.result or "",
    )
    work = changed(work, sent_back=True, rounds=[*earlier, this][-MAX_ROUNDS:])
    if work.state is not State.DONE:
        return work  # An operator has reopened or cancelled it already.
    work = changed(work, given_up=None, closed_at=None, offers=None)
    if is_last(this):
        reason = f"it has been sent back {this.number} times, so a person must decide"
        return changed(work, state=State.BLOCKED, reason=reason)
    kept = KeptFor(author=this.author, since=now) if this.author else None
    return changed(work, state=State.OPEN, kept=kept)


def is_last(past: PastRound) -> bool:
    """The limit stops agents. A person who sends the work back has decided already."""
    return past.number >= MAX_ROUNDS and past.reviewer != OPERATOR


class Author(Enum):
    PRESENT = auto()
    AWAY = auto()
    REMOVED = auto()


def kept_on(work: TaskRow, author: Author, now: datetime, patience: timedelta) -> TaskRow | None:
    """Follow the author's comings and goings, and let others have the work once it is gone."""
    if (kept := work.kept) is None or work.claim is not None:
        return None
    away_since = (kept.away_since or now) if author is Author.AWAY else None
    has_left = away_since is not None and away_since + patience <= now
    if author is Author.REMOVED or has_left or kept.since + KEPT_AT_MOST <= now:
        return changed(work, kept=None)
    if away_since == kept.away_since:
        return None
    return changed(work, kept=kept.model_copy(update={"away_since": away_since}))


def gone_ahead(work: TaskRow, backlog: Backlog) -> list[TaskRow]:
    """Return the tasks that build on work that is sent back, and are held or done already."""

    def builds_on_it(task: TaskRow) -> bool:
        return any(backlog.in_doubt.get(name) == work.id for name in task.after)

    begun = (task for task in backlog.tasks.values() if task.claim or task.state is State.DONE)
    return sorted(filter(builds_on_it, begun), key=lambda task: task.id)


def still_needed(backlog: Backlog) -> set[str]:
    """Return the tasks that must be kept, since others wait for them or will be shown them."""
    tasks, in_doubt = backlog.tasks, backlog.in_doubt
    needed = {earlier for name in backlog.unfinished for earlier in tasks[name].predecessors}
    for name in needed & tasks.keys():
        if work := tasks.get(tasks[name].review_of or ""):
            needed |= {work.id, work.review or work.id}
    # The whole chain from work that is sent back is what holds a later task up.
    awaited = {in_doubt[name] for name in (*needed, *backlog.unfinished) if name in in_doubt}
    needed |= {name for name, work in in_doubt.items() if work in awaited}
    return needed | {name for name, task in tasks.items() if task.unsettled}
