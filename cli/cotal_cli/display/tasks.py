"""One task as text: its facts, its brief, and the results and rounds that belong to it."""

import textwrap

from cotal.models.tasks import Outcome, State, TaskDetail
from cotal.text import printable
from cotal_cli.display import phrases, render
from cotal_cli.display.plain import plain


def print_task(task: TaskDetail) -> None:
    rows = {
        "id": task.id,
        "title": task.title,
        "state": task.state,
        "verdict": task.verdict and phrases.verdict(task.verdict),
        "sent back": task.sent_back and "yes, and not approved since",
        "kept for": task.kept_for,
        "reason": task.reason,
        "holder": task.holder and f"{task.holder}, at epoch {task.epoch}",
        "lease ends": task.lease_until and phrases.due(task.lease_until),
        "opens": task.state is State.DEFERRED
        and task.deferred_until
        and phrases.due(task.deferred_until),
        "done by": task.done_by,
        "group": task.group,
        "needs": " ".join(task.needs),
        "scopes": " ".join(task.scopes),
        "after": " ".join(task.after),
        "reviews": task.review_of and f"{task.review_of}, by {task.excludes}",
        "review": task.review,
        "then": task.then,
        "added": f"{phrases.ago(task.created_at)}, by {task.requester}",
    }
    render.table([(label, str(value)) for label, value in rows.items() if value], 1)
    if task.brief:
        print(f"\n{plain(task.brief).rstrip()}")
    for past in task.rounds or ():
        _section(f"Round {past.number}, by {past.author or 'an unknown author'}:", past.result)
        _section(f"Sent back by {past.reviewer}:", past.reason, gap="")
    for outcome in task.builds_on or ():
        if outcome.result or outcome.sent_back:
            _section(_heading(outcome), outcome.result)
        if outcome.cut:
            print(f"[`cotal task show {outcome.id}` has the rest]")
    if task.result:
        _section("Result:" if task.state is State.DONE else "Last result:", task.result)


def _heading(outcome: Outcome) -> str:
    facts = (
        f"done by {outcome.done_by}" if outcome.done_by else outcome.state,
        outcome.verdict and phrases.verdict(outcome.verdict),
        outcome.sent_back and "sent back and not approved since",
    )
    return f"Builds on {outcome.id} ({outcome.title}), {', '.join(f for f in facts if f)}:"


def _section(heading: str, text: str | None, gap: str = "\n") -> None:
    """The text is indented, so that none of it can pass for a heading."""
    print(gap + printable(heading))
    print(textwrap.indent(plain(text or "(no result was given)").rstrip(), "  "))
