"""Which notices wait for a receiver, which goes next, and what an attempt changes. All is pure.

Floods. Each kind is counted apart, so that a rare kind is never buried. A notice goes by itself
while few of its kind wait and few have come in the last minute. Otherwise it is held for a moment,
and later ones of its kind join it as a summary. So the number that wait is bounded, however long a
receiver is down.

Failures. A new notice is tried at once, even while older ones are failing, so no notice blocks
another. Those that have failed share one backoff, since they usually fail for one reason. One
that is accepted ends the backoff. A notice is given up only if the receiver rejects it.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from cotal_manager.features.notifications import notices
from cotal_manager.features.notifications.outcome import Outcome, Verdict
from cotal_manager.features.notifications.rows import (
    Admitted,
    ReceiverRow,
    Setback,
    StoredNotice,
    Waiting,
)

MAX_WAITING_OF_A_KIND = 5
MAX_A_MINUTE = 10
HOLD = timedelta(seconds=5)
BETWEEN_SUMMARIES = timedelta(seconds=30)
MAX_BACKOFF_S = 120
MAX_RETRY_AFTER_S = 3600

_MINUTE = timedelta(minutes=1)
_MAX_RECENT = 128


def admit(row: ReceiverRow, fresh: Iterable[StoredNotice], now: datetime) -> ReceiverRow:
    """Return the row with these notices waiting, each by itself or in its kind's summary."""
    known = {each.id for each in row.recent} | {each.notice.id for each in row.waiting}
    by_kind = defaultdict[str, dict[str, StoredNotice]](dict)
    for notice in fresh:
        if notice.id not in known:
            by_kind[notice.kind].setdefault(notice.id, notice)
    for kind, by_id in by_kind.items():
        alike = list(by_id.values())
        add = _add_singly if len(alike) <= _room(row, kind, now) else _add_to_summary
        row = add(row, alike, now)
    return row


def _room(row: ReceiverRow, kind: str, now: datetime) -> int:
    waiting = sum(each.notice.kind == kind and not each.held_until for each in row.waiting)
    lately = sum(e.kind == kind and not e.held and abs(now - e.at) < _MINUTE for e in row.recent)
    return min(MAX_WAITING_OF_A_KIND - waiting, MAX_A_MINUTE - lately)


def _add_singly(row: ReceiverRow, alike: list[StoredNotice], now: datetime) -> ReceiverRow:
    waiting = [*row.waiting, *(Waiting(notice=notice) for notice in alike)]
    admitted = [Admitted(id=notice.id, kind=notice.kind, at=now, held=False) for notice in alike]
    recent = [*row.recent, *admitted][-_MAX_RECENT:]
    waiting.sort(key=lambda each: each.notice.at)
    return row.model_copy(update={"waiting": waiting, "recent": recent})


def _add_to_summary(row: ReceiverRow, alike: list[StoredNotice], now: datetime) -> ReceiverRow:
    kind, waiting = alike[0].kind, list(row.waiting)
    for index, held in enumerate(waiting):
        if held.notice.kind == kind and held.held_until is not None:
            summary = notices.summary([held.notice, *alike])
            waiting[index] = held.model_copy(update={"notice": summary})
            return row.model_copy(update={"waiting": waiting})
    earlier = [each.at for each in row.recent if each.kind == kind and each.held]
    until = max([now + HOLD, *(min(at, now) + BETWEEN_SUMMARIES for at in earlier)])
    waiting.append(Waiting(notice=notices.summary(alike), held_until=until))
    admitted = Admitted(id=alike[0].id, kind=kind, at=until, held=True)
    recent = [*row.recent, admitted][-_MAX_RECENT:]
    return row.model_copy(update={"waiting": waiting, "recent": recent})


class Turn(NamedTuple):
    notice: StoredNotice
    in_s: float


def next_turn(row: ReceiverRow, now: datetime) -> Turn | None:
    """Return the notice that is to be sent next, and how soon."""
    setback = row.setback

    def wait_s(each: Waiting) -> float:
        held_s = _left_s(each.held_until, now, BETWEEN_SUMMARIES.total_seconds())
        if setback is None or not (each.failures or setback.pauses_all):
            return held_s
        most_s = MAX_RETRY_AFTER_S if setback.pauses_all else MAX_BACKOFF_S
        return max(held_s, _left_s(setback.retry_at, now, most_s))

    def order(each: Waiting) -> tuple[float, int]:
        # Notices take turns at being retried, in case the receiver fails on only one of them.
        return wait_s(each), each.failures if setback and not setback.pauses_all else 0

    first = min(row.waiting, key=order, default=None)
    return None if first is None else Turn(first.notice, wait_s(first))


def _left_s(moment: datetime | None, now: datetime, most_s: float) -> float:
    """Return the wait until then. One that was never set so long shows that a clock has moved."""
    left_s = 0 if moment is None else (moment - now).total_seconds()
    return left_s if 0 < left_s <= most_s else 0


def settle(row: ReceiverRow, notice_id: str, outcome: Outcome, now: datetime) -> ReceiverRow:
    """Return the row after an attempt to send one of its notices."""
    tried = next((each for each in row.waiting if each.notice.id == notice_id), None)
    if tried is None:
        return row
    others = [each for each in row.waiting if each is not tried]
    if outcome.verdict is Verdict.ACCEPTED:
        accepted = {"sent": row.sent + 1, "last_sent_at": now, "setback": None}
        return row.model_copy(update={"waiting": others, **accepted})
    count = row.setback.count + 1 if row.setback else 1
    backoff_s = min(2 ** min(count - 1, 16), MAX_BACKOFF_S)
    wait_s = max(backoff_s, min(outcome.retry_after_s, MAX_RETRY_AFTER_S))
    is_busy = outcome.verdict is Verdict.BUSY
    retry_at = now + timedelta(seconds=wait_s)
    setback = Setback(what=outcome.what, count=count, retry_at=retry_at, pauses_all=is_busy)
    if outcome.verdict is Verdict.REJECTED:
        what = f"a `{tried.notice.kind}` notice was given up: {outcome.what}"
        setback = setback.model_copy(update={"what": what})
        given_up = {"given_up": row.given_up + 1, "setback": setback}
        return row.model_copy(update={"waiting": others, **given_up})
    failed = tried.model_copy(update={"failures": tried.failures + 1})
    waiting = [failed if each is tried else each for each in row.waiting]
    return row.model_copy(update={"waiting": waiting, "setback": setback})
