"""Tasks as replies show them. A listing has no texts, and other replies have a bounded amount."""

from datetime import datetime

from cotal.models.tasks import Assignment, Outcome, Round, State, Task, Verdict
from cotal_manager.features.tasks.index import Backlog
from cotal_manager.features.tasks.rows import TaskRow
from cotal_manager.features.tasks.rules import state_of

MAX_INHERITED_CHARACTERS = 64 * 1024
"""All the results that one task builds on share this."""

_SHARED = Task.model_fields.keys() & TaskRow.model_fields.keys() - {"state", "verdict"}


def summary(task: TaskRow, now: datetime) -> Task:
    state = state_of(task, now)
    claim = task.claim if state is State.CLAIMED else None
    return Task(
        **{name: getattr(task, name) for name in _SHARED},
        state=state,
        holder=claim.alias if claim else None,
        lifecycle_uid=claim.lifecycle_uid if claim else None,
        lease_until=claim.until if claim else None,
        done_by=_done_by(task),
        verdict=_verdict(task),
        kept_for=task.kept.author if task.kept else None,
    )


def assignment(task: TaskRow, backlog: Backlog, now: datetime) -> Assignment:
    work = backlog.tasks.get(task.review_of or "", task)
    rounds = [
        Round(**past.model_dump(include=set(Round.model_fields))) for past in work.rounds or ()
    ]
    earlier = _built_on(task, backlog)
    share = _fair_share([len(each.result or "") for each in earlier])
    return Assignment(
        **dict(summary(task, now)),
        brief=task.brief,
        builds_on=[_outcome(each, share, now) for each in earlier] or None,
        rounds=rounds or None,
    )


def _built_on(task: TaskRow, backlog: Backlog) -> list[TaskRow]:
    """A review among the predecessors stands for its work, and for that work's latest review."""
    found: dict[str, TaskRow] = {}
    for name in filter(backlog.tasks.__contains__, task.predecessors):
        earlier = backlog.tasks[name]
        if work := backlog.tasks.get(earlier.review_of or ""):
            found[work.id] = work
            earlier = backlog.tasks.get(work.review or "", earlier)
        found[earlier.id] = earlier
    return list(found.values())


def _fair_share(lengths: list[int]) -> int:
    """Return the length at which to cut the longest results, so that all of them fit."""
    left = MAX_INHERITED_CHARACTERS
    for placed, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - placed)
        if length > share:
            return share
        left -= length
    return MAX_INHERITED_CHARACTERS


def _outcome(task: TaskRow, most: int, now: datetime) -> Outcome:
    return Outcome(
        id=task.id,
        title=task.title,
        state=state_of(task, now),
        done_by=_done_by(task),
        result=task.result and task.result[:most],
        cut=len(task.result or "") > most or None,
        verdict=_verdict(task),
        sent_back=task.sent_back,
    )


def _done_by(task: TaskRow) -> str | None:
    if task.state is not State.DONE:
        return None
    if task.verdict is not None:
        return task.reviewer
    return task.given_up.alias if task.given_up else None


def _verdict(task: TaskRow) -> Verdict | None:
    """An earlier release finished a review with no verdict, and let the work stand."""
    is_ended_review = task.review_of is not None and task.state is State.DONE
    return (task.verdict or Verdict.APPROVED) if is_ended_review else None
