"""Type waiting mail into an idle coding tool of this host, once.

Before anything is typed, the mailbox says durably which messages go into which lifecycle on which
host, under which prompt id. While that note stands, no reader and no other host gets any mail. Only
what the keeper knows of the id ends it:

- A turn has begun: the messages are delivered.
- The keeper has no receipt, and has held the lifecycle all along: nothing was typed.
- Anything else, such as a reboot or a lost host: they wait again, marked as a possible repeat.

The note is settled before the agent's name is freed, so that no move leaves it behind. In this
manager, typing and settling exclude each other, so a note is never withdrawn under a prompt that is
on its way to the keeper.
"""

import secrets
import time
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models.mail import Message
from cotal.models.prompts import Stage
from cotal_keeper.protocol import Seat
from cotal_manager.feature import Core
from cotal_manager.features.mail import rules, texts
from cotal_manager.features.mail.mailboxes import Mailboxes
from cotal_manager.features.mail.rows import Entry, Mailbox, Typing
from cotal_manager.features.prompts.delivery import Prompter, why_busy
from cotal_manager.lifecycle.rows import Slot

_AGAIN_S = 2.0
"""A draft or an open menu ends with no event."""
_AFTER_ERROR_S = 60.0


class Courier:
    def __init__(self, core: Core, boxes: Mailboxes) -> None:
        self._ports = core.ports
        self._keeper = core.keeper
        self._prompter = core.use(Prompter)
        self._boxes = boxes
        self._unsent: dict[str, str] = {}
        """For each name, a prompt id that is on the disk, and that has not gone to the keeper."""
        self._obstacles: dict[str, str] = {}
        self._takes_no_prompts: dict[str, str] = {}
        """For each name, a process that cannot be typed into."""

    def obstacle(self, name: str) -> str | None:
        """Return what last kept mail from the name's idle tool."""
        return self._obstacles.get(name)

    def forget(self, name: str) -> None:
        for by_name in (self._unsent, self._obstacles, self._takes_no_prompts):
            by_name.pop(name, None)

    async def settle(self, name: str) -> Mailbox | None:
        """End the mailbox's note of typing, unless the tool has yet to react."""

        async def settle() -> Mailbox | None:
            return await self._settle(name, await self._boxes.read(name))

        return await self._boxes.exclusively(name, settle)

    async def deliver(self, name: str) -> float | None:
        """Take one step. Return when to take the next, or None if an event will tell."""
        return await self._boxes.exclusively(name, partial(self._deliver, name))

    async def _deliver(self, name: str) -> float | None:
        box = await self._boxes.read(name)
        if box is not None and box.typing is not None and not self._is_still_due(name, box):
            box = await self._settle(name, box)
        seat = self._idle_seat(name)
        if box is None or seat is None or not box.waiting:
            return None
        if not (_is_free(box) or self._is_still_due(name, box)):
            return None
        if (pause_s := _pause_after_error_s(seat)) > 0:
            return pause_s
        messages = texts.that_fit(await self._boxes.letters_of(name, _next_turn(box)))
        if not messages:
            return None
        typing = box.typing or await self._note(name, box, seat, [m.id for m in messages])
        if typing is None:
            return 0
        return await self._type(seat, typing, [m for m in messages if m.id in typing.ids])

    def _is_still_due(self, name: str, box: Mailbox) -> bool:
        """True if the noted prompt is unsent, and can be tried again without a new note."""
        seat, typing = self._idle_seat(name), box.typing
        if seat is None or typing is None or seat.uid != typing.lifecycle:
            return False
        return self._unsent.get(name) == typing.prompt_id

    def _idle_seat(self, name: str) -> Seat | None:
        seat = self._keeper.known.get(name)
        if seat is None or seat.status is None or why_busy(seat):
            return None
        # Only a person can sign in, and until then each turn would use up a message for nothing.
        is_signed_out = (seat.status.state, seat.status.kind) == ("error", "auth")
        return None if is_signed_out or self._takes_no_prompts.get(name) == _process(seat) else seat

    async def _note(self, name: str, seen: Mailbox, seat: Seat, ids: list[str]) -> Typing | None:
        """Return the new note, or None if a reader or another host has got there first."""
        prompt_id, me = f"mail.{secrets.token_hex(8)}", self._ports.instance
        typing = Typing(ids=ids, prompt_id=prompt_id, instance=me, lifecycle=seat.uid)

        def claim(box: Mailbox) -> Mailbox:
            is_same = box.waiting[: len(ids)] == seen.waiting[: len(ids)]
            return box.changed(typing=typing) if _is_free(box) and is_same else box

        box = await self._boxes.update(name, claim)
        if box is None or box.typing != typing:
            return None
        await self._ports.make_durable()
        return typing

    async def _type(self, seat: Seat, typing: Typing, messages: list[Message]) -> float | None:
        name, text = seat.alias, texts.prompt(messages)
        self.forget(name)
        try:
            receipt = await self._prompter.deliver(name, typing.prompt_id, text, lifecycle=seat.uid)
        except CotalError as error:
            if error.code != Code.REFUSED:
                raise
            self._takes_no_prompts[name] = _process(seat)
            self._obstacles[name] = f"it must read its inbox, because {error.message}"
            return 0
        if receipt.stage is not Stage.WAITING:
            self._obstacles[name] = f"{name} is being given mail, and has yet to begin its turn"
            return 0
        self._unsent[name], self._obstacles[name] = typing.prompt_id, receipt.detail or ""
        return _AGAIN_S

    async def _settle(self, name: str, box: Mailbox | None) -> Mailbox | None:
        if box is None or (typing := box.typing) is None:
            return box
        receipt, is_unsent = None, False
        if typing.instance == self._ports.instance:
            found = await self._prompter.receipt(name, typing.prompt_id)
            receipt = None if found.stage is Stage.WAITING else found
            seat = self._keeper.known.get(name)
            has_held_it = seat is not None and seat.uid == typing.lifecycle and seat.fate is None
            is_unsent = has_held_it or self._unsent.get(name) == typing.prompt_id
        elif await self._is_its_hosts(name, typing):
            return box

        def settle(box: Mailbox) -> Mailbox:
            if box.typing != typing:
                return box
            return rules.after_typing(box, receipt, self._ports.now(), is_unsent=is_unsent)

        self._unsent.pop(name, None)
        return await self._boxes.update(name, settle)

    async def _is_its_hosts(self, name: str, typing: Typing) -> bool:
        """True if the other host still has the lifecycle, and so will settle the note itself."""
        slot = (await self._ports.store.slots.read(name)).row
        if not isinstance(slot, Slot):
            return slot is not None
        is_same = (slot.lifecycle_uid, slot.instance) == (typing.lifecycle, typing.instance)
        return is_same and slot.taken


def _is_free(box: Mailbox) -> bool:
    return box.typing is None and box.reading is None


def _next_turn(box: Mailbox) -> list[Entry]:
    """A message that has begun no turn is tried alone, so that it takes no other down with it."""
    waiting = box.waiting
    return waiting[: 1 if waiting[0].setbacks else texts.MAX_IN_ONE_TURN]


def _pause_after_error_s(seat: Seat) -> float:
    """An outage or a rate limit would otherwise use up the whole mailbox in failed turns."""
    if seat.status is None or seat.status.state != "error":
        return 0
    return min(seat.status.since + _AFTER_ERROR_S - time.time(), _AFTER_ERROR_S)


def _process(seat: Seat) -> str:
    return f"{seat.uid}.{seat.restarts}"
