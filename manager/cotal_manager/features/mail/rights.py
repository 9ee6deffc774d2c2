"""To whom an agent may write, how often, and for how long agents may prompt each other. No I/O.

A loop is found by cause, and not by speed or by what the senders say. Each message between agents
continues a chain: that of its recipient's unanswered message if there is one, and otherwise the
longest that its sender has got lately. So a pair or a ring lengthens one chain for ever, while a
pipeline's chains stay as short as the pipeline. Mail from a person ends an agent's chains, and so
does a turn that mail did not begin.

A coordinator and each of its workers also answer each other for ever. What tells them from a loop
is their shape: one agent writes to many, and those do not. Such a message begins a new stretch of
the chain, and so does an agent's first message after it has finished a task. The limit is on the
stretch, and the whole chain has one that is far higher.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from cotal.errors import Code, CotalError
from cotal.models.mail import OPERATOR
from cotal.text import format_duration
from cotal_manager.features.mail.rows import Chain, Contact, Mailbox
from cotal_manager.lifecycle.rows import Slot, Spec

MAX_CONTACTS = 1000
STRETCHES_IN_A_CHAIN = 100

_COORDINATES, _AMONG_LAST = 3, 20
"""An agent is a coordinator if it has written to this many agents with that many messages."""
_MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class Limits:
    max_age: timedelta
    per_minute: int
    max_stretch: int

    @property
    def reply_within(self) -> timedelta:
        """This is long enough for a message that has waited as long as one can."""
        return 2 * self.max_age


class Looping(CotalError):
    def __init__(self, sender: str, to: str, count: int, key: str) -> None:
        super().__init__(
            Code.REFUSED,
            f"{sender} may not write to {to} now: {count} messages between agents have each led to "
            "the next, with no word from a person",
            f"stop here; a person has been told, and can go on with `cotal send {sender} TEXT`",
        )
        self.key = key
        """This is the same for each refusal in one loop."""
        self.notice = (
            f"{sender} was stopped from writing to {to}: {count} messages between agents have each "
            f"led to the next, with no word from a person. See `cotal logs {sender} {to}`. "
            f"If they should go on, say so with `cotal send {sender} TEXT`."
        )


def check_may_write(
    sender: Slot, own: Mailbox, to: Spec, theirs: Mailbox, replies_since: datetime
) -> None:
    patterns = sender.launch.may_message or ()
    names = (to.alias, to.replica_set or to.alias)
    if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
        return
    contact = own.contacts.get(to.alias)
    if contact is not None and contact.epoch == theirs.epoch and contact.at > replies_since:
        return
    allowed = ", ".join([*patterns, OPERATOR])
    raise CotalError(
        Code.REFUSED,
        f"{sender.alias} may not write to {to.alias}, but only to {allowed} and to whoever has "
        "written to it lately",
        f"have an operator add {to.alias} to its `mayMessage`",
    )


def after_spending(box: Mailbox, name: str, per_minute: int, now: datetime) -> Mailbox:
    """Spend one message of an allowance that holds a minute's worth, and refills evenly."""
    # A clock that was set back must not silence the agent for longer than a minute.
    is_plausible = box.rested_at is not None and now < box.rested_at <= now + _MINUTE
    rested_at = (box.rested_at if box.rested_at and is_plausible else now) + _MINUTE / per_minute
    if rested_at > now + _MINUTE:
        what = f"{name} is sending more than the limit of {per_minute} messages a minute"
        pause = format_duration((rested_at - now - _MINUTE).total_seconds() + 1)
        raise CotalError(Code.REFUSED, what, f"send it again in {pause}, or say more in each")
    return box.changed(rested_at=rested_at, used_at=now)


def in_turn(box: Mailbox, process: str, turn: int) -> Mailbox:
    """End the agent's chains if a later turn has begun since its last mail, for another reason."""
    is_unprompted = box.turn is not None and box.turn[0] == process and box.turn[1] < turn
    return without_chains(box) if is_unprompted else box


def next_chain(own: Mailbox, to: str, theirs: Mailbox, message_id: str) -> Chain:
    contact = own.contacts.get(to)
    cause = (contact and contact.unanswered) or own.cause
    if cause is None:
        return Chain(origin=message_id, length=1, stretch=1)
    hands_out_work = _coordinates(own) and not _coordinates(theirs)
    stretch = 1 if hands_out_work or own.has_finished_task else cause.stretch + 1
    return cause.changed(length=cause.length + 1, stretch=stretch)


def check_chain(chain: Chain, sender: str, to: str, max_stretch: int) -> None:
    if chain.length > (max_length := max_stretch * STRETCHES_IN_A_CHAIN):
        raise Looping(sender, to, max_length, chain.origin)
    if chain.stretch > max_stretch:
        raise Looping(sender, to, max_stretch, f"{chain.origin}.{chain.length - chain.stretch}")


def after_writing(box: Mailbox, names: list[str]) -> Mailbox:
    contacts = {
        name: contact.changed(unanswered=None) if name in names else contact
        for name, contact in box.contacts.items()
    }
    recipients = [*box.recipients, *names][-_AMONG_LAST:]
    box = box.changed(contacts=contacts, recipients=recipients)
    return box.changed(has_written=True, has_finished_task=None)


def after_hearing(box: Mailbox, sender: str, contact: Contact) -> Mailbox:
    others = [(name, known) for name, known in box.contacts.items() if name != sender]
    box = box.changed(contacts=dict([*others, (sender, contact)][-MAX_CONTACTS:]), turn=None)
    chain = contact.unanswered
    is_longest = chain and (box.has_written or not box.cause or chain.stretch >= box.cause.stretch)
    return box.changed(cause=chain, has_written=None) if is_longest else box


def without_chains(box: Mailbox) -> Mailbox:
    contacts = {name: contact.changed(unanswered=None) for name, contact in box.contacts.items()}
    return box.changed(contacts=contacts, cause=None, turn=None)


def _coordinates(box: Mailbox) -> bool:
    return len(set(box.recipients)) >= _COORDINATES
