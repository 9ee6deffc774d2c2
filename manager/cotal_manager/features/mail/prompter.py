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
from cotal.models.prompts import Stage
from cotal_keeper.protocol import Seat
from cotal_manager.feature import Core
from cotal_manager.features.mail import rules, texts
from cotal_manager.features.mail.mailboxes import Mailboxes
from cotal_manager.features.mail.rows import Mailbox, Typing
from cotal_manager.features.prompts.delivery import Prompter, why_busy
from cotal_manager.lifecycle.rows import Slot

_AGAIN_S = 2.0
"""A draft or an open menu ends with no event."""


class MailPrompter:
    def __init__(self, core: Core, boxes: Mailboxes) -> None:
        self._ports = core.ports
        self._keeper = core.keeper
        self._prompter = core.use(Prompter)
        self._boxes = boxes
        self._obstacles: dict[str, str] = {}

    def obstacle(self, name: str) -> str | None:
        """Return what last kept mail from the name's idle tool."""
        return self._obstacles.get(name)

    def forget(self, name: str) -> None:
        self._obstacles.pop(name, None)

    async def settle(self, name: str) -> Mailbox | None:
        """End the mailbox's note of typing, unless the tool has yet to react."""

        async def settle() -> Mailbox | None:
            return await self._settle(name, await self._boxes.read(name))

        return await self._boxes.exclusively(name, settle)

    async def deliver(self, name: str) -> float | None:
        """Take one step. Return when to take the next, or None if an event will tell."""
        return await self._boxes.exclusively(name, partial(self._deliver, name))

    async def _deliver(self, name: str) -> float | None:
        box = await self._settle(name, await self._boxes.read(name))
        seat = self._keeper.known.get(name)
        if box is None or not box.waiting or not box.is_free:
            return None
        if seat is None or seat.status is None or why_busy(seat):
            return None
        if (pause_s := rules.pause_after_error_s(seat.status, time.time())) != 0:
            return pause_s
        # A note costs a write to the disk, so none is made while the prompt would have to wait.
        if (obstacle := await self._find_obstacle(name)) is not None:
            self._obstacles[name] = obstacle
            return _AGAIN_S
        messages = texts.that_fit(await self._boxes.letters_of(name, rules.next_turn(box)))
        typing = await self._note(name, box, seat, [m.id for m in messages]) if messages else None
        if typing is None:
            return 0
        self._obstacles[name] = f"{name} is being given mail, and has yet to begin its turn"
        text = texts.prompt(messages)
        receipt = await self._prompter.deliver(name, typing.prompt_id, text, lifecycle=seat.uid)
        return _AGAIN_S if receipt.stage is Stage.WAITING else 0

    async def _find_obstacle(self, name: str) -> str | None:
        try:
            return await self._prompter.obstacle(name)
        except CotalError as error:
            if error.code != Code.REFUSED:
                raise
            return f"it must read its inbox, because {error.message}"

    async def _note(self, name: str, seen: Mailbox, seat: Seat, ids: list[str]) -> Typing | None:
        """Return the new note, or None if a reader or another host has got there first."""
        prompt_id, me = f"mail.{secrets.token_hex(8)}", self._ports.instance
        typing = Typing(ids=ids, prompt_id=prompt_id, instance=me, lifecycle=seat.uid)

        def claim(box: Mailbox) -> Mailbox:
            is_same = box.waiting[: len(ids)] == seen.waiting[: len(ids)]
            return box.changed(typing=typing) if box.is_free and is_same else box

        box = await self._boxes.update(name, claim)
        if box is None or box.typing != typing:
            return None
        await self._ports.make_durable()
        return typing

    async def _settle(self, name: str, box: Mailbox | None) -> Mailbox | None:
        if box is None or (typing := box.typing) is None:
            return box
        receipt, is_unsent = None, False
        if typing.instance == self._ports.instance:
            found = await self._prompter.receipt(name, typing.prompt_id)
            receipt = None if found.stage is Stage.WAITING else found
            seat = self._keeper.known.get(name)
            is_unsent = seat is not None and seat.uid == typing.lifecycle and seat.fate is None
        elif await self._is_its_hosts(name, typing):
            return box

        def settle(box: Mailbox) -> Mailbox:
            if box.typing != typing:
                return box
            return rules.after_typing(box, receipt, self._ports.now(), is_unsent=is_unsent)

        return await self._boxes.update(name, settle)

    async def _is_its_hosts(self, name: str, typing: Typing) -> bool:
        """True if the other host still has the lifecycle, and so will settle the note itself."""
        slot = (await self._ports.store.slots.read(name)).row
        if not isinstance(slot, Slot):
            return slot is not None
        is_same = (slot.lifecycle_uid, slot.instance) == (typing.lifecycle, typing.instance)
        return is_same and slot.taken
