"""How a mailbox changes as its messages arrive, are set aside, and are settled. No I/O."""

from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from cotal.errors import Code, CotalError
from cotal.models.mail import OPERATOR, MessageState
from cotal.models.prompts import Receipt, Stage
from cotal.text import format_duration
from cotal_keeper.protocol import ProgramStatus
from cotal_manager.features.mail.rows import Entry, Mailbox, Reading

MAX_FROM_ONE_SENDER = 100
MAX_WAITING = 1000
"""Past this, only a sender with no waiting message gets one in, and only up to twice this."""
MAX_SETBACKS = 3
MAX_IN_ONE_TURN = 10

_AFTER_ERROR_S = 60.0


def check_room(box: Mailbox, name: str, sender: str | None) -> None:
    """Raise if the mailbox is full. A sender of None has no share of its own to exceed."""
    waiting = box.waiting
    own = sum(entry.sender == sender for entry in waiting)
    if own >= MAX_FROM_ONE_SENDER:
        what = f"{name} already has {own} waiting messages from {sender}, which is the limit"
    elif len(waiting) >= (MAX_WAITING if own else 2 * MAX_WAITING):
        what = f"the inbox of {name} is full: {len(waiting)} messages are waiting"
    else:
        return
    reads = "a person has run `cotal inbox`" if name == OPERATOR else f"{name} has read some"
    raise CotalError(Code.REFUSED, what, f"send it again once {reads}")


def settled(
    box: Mailbox, ids: Collection[str], state: MessageState, now: datetime, why: str | None = None
) -> Mailbox:
    """Give these messages their outcome. One that has an outcome keeps it."""
    return _each(box, ids, lambda e: e.changed(outcome=state.value, detail=why, settled_at=now))


def pause_after_error_s(status: ProgramStatus, now: float) -> float | None:
    """An outage or a rate limit would otherwise use up the whole mailbox in failed turns.

    Return None if the tool is signed out, since only a person can end that.
    """
    if status.state != "error":
        return 0
    if status.kind == "auth":
        return None
    return max(0, min(status.since + _AFTER_ERROR_S - now, _AFTER_ERROR_S))


def next_turn(box: Mailbox) -> list[Entry]:
    """A message that has begun no turn is tried alone, so that it takes no other down with it."""
    waiting = box.waiting
    return waiting[: 1 if waiting[0].setbacks else MAX_IN_ONE_TURN]


def after_typing(
    box: Mailbox, receipt: Receipt | None, now: datetime, *, is_unsent: bool = False
) -> Mailbox:
    """Take in what the keeper knows of the prompt. With no receipt, it may yet have arrived."""
    if box.typing is None or (receipt is not None and receipt.stage is Stage.TYPING):
        return box
    ids, box = box.typing.ids, box.changed(typing=None)
    if receipt is None:
        return box if is_unsent else _in_doubt(box, ids)
    if receipt.stage.began_a_turn:
        box = settled(box, ids, MessageState.DELIVERED, now)
        return box.changed(turn=None if box.waiting else (receipt.process, receipt.turn))
    box = _each(_in_doubt(box, ids), ids, lambda e: e.changed(setbacks=(e.setbacks or 0) + 1))
    spent = [entry.id for entry in box.waiting if (entry.setbacks or 0) >= MAX_SETBACKS]
    why = f"it was typed {MAX_SETBACKS} times, and the last time {receipt.detail}"
    return settled(box, spent, MessageState.FAILED, now, why)


def taken(box: Mailbox, reader: str, process: str | None, limit: int) -> Mailbox:
    """Set the oldest messages aside for the reader, unless any are set aside already."""
    ids = [entry.id for entry in box.waiting[:limit]]
    if not box.is_free or not ids:
        return box
    return box.changed(reading=Reading(ids=ids, reader=reader, process=process))


def marked_read(box: Mailbox, reader: str, ids: Collection[str], now: datetime) -> Mailbox:
    box = settled(box, ids, MessageState.READ, now)
    return without_reader(box) if box.reading and box.reading.reader == reader else box


def without_reader(box: Mailbox) -> Mailbox:
    return _in_doubt(box.changed(reading=None), box.reading.ids) if box.reading else box


def expired(box: Mailbox, max_age: timedelta, now: datetime) -> Mailbox:
    """Fail the messages that have waited too long, unless they may be arriving just now."""
    claim = box.typing or box.reading
    old = {entry.id for entry in box.waiting if entry.sent_at + max_age <= now}
    why = f"it has waited for {format_duration(max_age.total_seconds())}, which is the limit"
    return settled(box, old.difference(claim.ids if claim else ()), MessageState.FAILED, now, why)


def closed(box: Mailbox, name: str, now: datetime) -> Mailbox:
    """Leave nothing for the name's next owner: no mail, and no right to reply either way."""
    ids = {entry.id for entry in box.entries}
    failed = settled(box, ids, MessageState.FAILED, now, f"{name} was removed")
    return Mailbox.new(now).changed(entries=failed.entries)


def _in_doubt(box: Mailbox, ids: Collection[str]) -> Mailbox:
    return _each(box, ids, lambda entry: entry.changed(repeat=True))


def _each(box: Mailbox, ids: Collection[str], change: Callable[[Entry], Entry]) -> Mailbox:
    entries = [change(e) if e.id in ids and e.outcome is None else e for e in box.entries]
    return box.changed(entries=entries)
