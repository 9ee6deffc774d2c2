"""Which events make a notice, and what each says. All is pure."""

import hashlib
import secrets
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import assert_never

from cotal.models.history import Event, Kind, TurnEnd
from cotal.models.notifications import DEFAULT, NoticeKind
from cotal.text import format_exit, printable
from cotal_keeper.outbox import MAX_DETAIL_CHARACTERS
from cotal_manager.features.history.follower import Position
from cotal_manager.features.notifications.rows import StoredNotice

MAX_NAMES = 10

_FROM_EVENTS: dict[str, NoticeKind] = {
    Kind.BLOCKED: NoticeKind.BLOCKED,
    Kind.ERROR: NoticeKind.ERROR,
    Kind.FAILED: NoticeKind.FAILED,
    Kind.CRASH_LOOP: NoticeKind.CRASH_LOOP,
    Kind.STUCK: NoticeKind.STUCK,
    Kind.HOST_LOST: NoticeKind.HOST_LOST,
    Kind.LANE_VERDICT: NoticeKind.LANE_VERDICT,
    Kind.SCHEDULE_FAILED: NoticeKind.SCHEDULE_FAILED,
    Kind.MAIL: NoticeKind.MAIL,
    Kind.GAP: NoticeKind.MISSED,
}
_IN_AN_AGENTS_WORDS = (NoticeKind.BLOCKED, NoticeKind.ERROR, NoticeKind.MAIL)
_BLOCKED_ON = {
    "permission": "asks for permission",
    "question": "has a question",
    "auth": "needs a login",
    "rate-limit": "has hit a rate limit",
}
_SUMMARIES: dict[str, tuple[str, str]] = {
    NoticeKind.BLOCKED: ("questions or other waits for a person", "ps"),
    NoticeKind.ERROR: ("errors of coding agents", "ps"),
    NoticeKind.FAILED: ("failures of agents", "ps"),
    NoticeKind.CRASH_LOOP: ("crash loops", "ps"),
    NoticeKind.STUCK: ("stuck names", "status --fleet"),
    NoticeKind.HOST_LOST: ("losses of hosts", "hosts"),
    NoticeKind.LANE_VERDICT: ("verdicts on lanes", "lane board"),
    NoticeKind.SCHEDULE_FAILED: ("failures of scheduled jobs", "ps"),
    NoticeKind.MAIL: ("messages for the operators", "inbox"),
    NoticeKind.TURN_FINISHED: ("finished turns", "ps"),
    NoticeKind.MISSED: ("gaps in the history", "history"),
}
"""What a summary of each kind counts, and the command that shows more."""


def wanted(events: Iterable[Event], when: Collection[str]) -> list[StoredNotice]:
    kinds = ((event, _kind_of(event)) for event in events)
    return [_notice(event, kind) for event, kind in kinds if kind and _is_chosen(kind, when)]


def _kind_of(event: Event) -> NoticeKind | None:
    if (event.kind, event.cause) == (Kind.IDLE, TurnEnd.FINISHED):
        return NoticeKind.TURN_FINISHED
    # This gap follows each reboot. No event was lost in it, since nothing was running.
    if (event.kind, event.cause) == (Kind.GAP, "keeper-lost"):
        return None
    return _FROM_EVENTS.get(event.kind)


def _is_chosen(kind: NoticeKind, when: Collection[str]) -> bool:
    by_default = DEFAULT in when and kind is not NoticeKind.TURN_FINISHED
    return by_default or kind in when or kind is NoticeKind.MISSED


def _notice(event: Event, kind: NoticeKind) -> StoredNotice:
    if event.id is None and kind in _IN_AN_AGENTS_WORDS:
        # Only a keeper of an earlier release gives these no id, and it masks no variable.
        event = event.model_copy(update={"detail": None})
    text = event.detail or ""
    # In a command, a line break is not a blank.
    detail = printable(text if kind is NoticeKind.BLOCKED else " ".join(text.split()))
    is_cut = max(len(text), len(detail)) >= MAX_DETAIL_CHARACTERS
    what, advice = _words(event, kind, is_whole=bool(detail) and not is_cut)
    if is_cut:
        detail = f"{detail[:MAX_DETAIL_CHARACTERS]}..."
    if detail and kind in _IN_AN_AGENTS_WORDS:
        detail = f'"{detail}"'
    said = f"{what}: {detail}" if detail else what
    is_host = kind is NoticeKind.HOST_LOST
    return StoredNotice(
        id=event.id or _digest(event.model_dump_json()),
        kind=kind,
        at=event.at,
        agent=event.alias,
        host=event.cause if is_host else event.host,
        message=printable(f"{said.removesuffix('.')}. {advice}."),
        cause=None if is_host else event.cause,
        detail=event.detail,
        question=event.question,
    )


def _words(event: Event, kind: NoticeKind, *, is_whole: bool) -> tuple[str, str]:
    """Return what has happened, and what to do next. Nobody is told to allow what is not shown."""
    name, cause = event.alias, event.cause or ""
    who = f"{name} on {event.host}"
    has_exit = event.code is not None or event.signal is not None
    ending = f" ({format_exit(event.code, event.signal)})" if has_exit else ""
    match kind:
        case NoticeKind.BLOCKED if cause == "permission" and event.question and is_whole:
            answers = f"`cotal answer {name} allow --question {event.question}`, or `deny`"
            return f"{who} {_BLOCKED_ON[cause]}", f"Run {answers}"
        case NoticeKind.BLOCKED:
            return f"{who} {_BLOCKED_ON.get(cause, 'is waiting')}", f"Run `cotal attach {name}`"
        case NoticeKind.ERROR:
            return f"{who} {_BLOCKED_ON.get(cause, 'has an error')}", f"See `cotal screen {name}`"
        case NoticeKind.FAILED:
            return f"{who} has failed{ending}", f"See `cotal logs {name}`"
        case NoticeKind.CRASH_LOOP:
            return f"{who} is in a crash loop{ending}", f"See `cotal logs {name}`"
        case NoticeKind.STUCK if cause == "lane":
            return f"The lane {name} is stuck", "See `cotal lane board`"
        case NoticeKind.STUCK:
            return f"{who} is stuck", f"See `cotal inspect {name}`"
        case NoticeKind.HOST_LOST:
            return f"The host {cause} is lost", "See `cotal hosts`"
        case NoticeKind.LANE_VERDICT if cause == "passed":
            return f"The lane {name} has passed", f"See `cotal lane diff {name}`"
        case NoticeKind.LANE_VERDICT:
            verdict = "has failed" if cause == "failed" else "could not be measured"
            return f"The lane {name} {verdict}", "See `cotal lane board`"
        case NoticeKind.SCHEDULE_FAILED:
            return f"The scheduled job {name} has failed{ending}", f"See `cotal logs {name}`"
        case NoticeKind.MAIL:
            sender = f"cotal, about {name}" if event.notice else name
            return f"Mail from {sender}", "Read it with `cotal inbox`"
        case NoticeKind.TURN_FINISHED:
            return f"{who} has finished a turn", f"See `cotal screen {name}`"
        case NoticeKind.MISSED | NoticeKind.TEST:
            return "Some notices may be missing", "See `cotal ps` and `cotal status --fleet`"
        case unknown:
            assert_never(unknown)


def trimmed(after: Position, host: str, now: datetime) -> StoredNotice:
    """Return the notice that events were dropped from the history before they were read."""
    detail = "the history dropped its oldest events before they were read"
    gap = Event(
        id=_digest(after.stream, str(after.sequence)),
        at=now,
        kind=Kind.GAP,
        host=host,
        cause="trimmed",
        detail=detail,
    )
    return _notice(gap, NoticeKind.MISSED)


def test(receiver: str, host: str, now: datetime) -> StoredNotice:
    message = f"This is a test of the receiver {receiver}, from {host}. There is nothing to do."
    notice_id = secrets.token_hex(12)
    return StoredNotice(id=notice_id, kind=NoticeKind.TEST, at=now, host=host, message=message)


def summary(alike: Sequence[StoredNotice]) -> StoredNotice:
    """Return one notice for several of one kind. Some of them may be summaries themselves."""
    if len(alike) == 1:
        return alike[0]
    kind, count = alike[0].kind, sum(notice.count or 1 for notice in alike)
    every_name = (n for each in alike for n in each.names or [each.agent or each.host or ""])
    names = [name for name in dict.fromkeys(every_name) if name][:MAX_NAMES]
    hosts = {notice.host for notice in alike}
    what, command = _SUMMARIES.get(kind, (f"notices of the kind {kind}", "history"))
    among = "including " if len(names) == MAX_NAMES < count else ""
    return StoredNotice(
        id=_digest(*(notice.id for notice in alike)),
        kind=kind,
        at=max(notice.at for notice in alike),
        host=hosts.pop() if len(hosts) == 1 else None,
        message=printable(f"{count} {what} ({among}{', '.join(names)}). See `cotal {command}`."),
        count=count,
        names=names,
    )


def _digest(*parts: str) -> str:
    return hashlib.blake2b(" ".join(parts).encode(), digest_size=12).hexdigest()
