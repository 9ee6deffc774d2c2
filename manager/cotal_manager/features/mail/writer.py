"""Storing a message: first its text, and then its entry in the recipient's mailbox.

A message's id is a hash of who sends it to whom under which key. So a request can be repeated after
a crash at any step, and finds what the first one has stored.
"""

import contextlib
import hashlib
from dataclasses import dataclass
from functools import partial

from cotal.errors import Code, CotalError, Reason
from cotal.models.mail import OPERATOR, Message, MessageState, Refusal, SendInput, Sent, fit_to_send
from cotal_manager.feature import Core
from cotal_manager.features.agents import selection
from cotal_manager.features.mail import rights, rules
from cotal_manager.features.mail.letters import Letter
from cotal_manager.features.mail.mailboxes import Mailboxes
from cotal_manager.features.mail.rights import Limits, Looping
from cotal_manager.features.mail.rows import Chain, Contact, Entry, Mailbox
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Desired, Slot, Spec
from cotal_manager.service.requester import asked

_EXCERPT_CHARACTERS, _MASKED_CHARACTERS = 500, 4000


@dataclass(frozen=True)
class _Sending:
    request: SendInput
    agent: Slot | None
    """The sender is an operator if this is None."""
    own: Mailbox | None

    @property
    def sender(self) -> str:
        return self.agent.alias if self.agent else OPERATOR

    def id_for(self, to: str) -> str:
        return _message_id(self.own.epoch if self.own else OPERATOR, to, self.request.key)


class MailWriter:
    def __init__(self, core: Core, boxes: Mailboxes, limits: Limits) -> None:
        self._ports = core.ports
        self._keeper = core.keeper
        self._boxes = boxes
        self._limits = limits

    async def post(
        self, key: str, sender: str, to: str, text: str, *, notice: bool = False
    ) -> Message | None:
        """Store a message for another feature, once for each key, and free of the sender's limits.

        Return None if `to` can get no mail. After an error, it may work later. A `notice` is the
        manager's own, about `sender`. Its first line goes into the history, so it has no secret.
        """
        try:
            await self._recipient(to)
        except CotalError as error:
            if error.code not in (Code.NOT_FOUND, Code.INVALID_INPUT):
                raise
            return None
        contact = None
        if OPERATOR not in (sender, to):
            now = self._ports.now()
            contact = Contact(at=now, epoch=(await self._boxes.open(sender))[0].epoch)
            await self._boxes.update(sender, lambda box: box.changed(used_at=now))
        letter = self._letter(_message_id("post", to, key), sender, to, fit_to_send(text))
        if notice:
            excerpt = letter.text.partition("\n")[0][:_EXCERPT_CHARACTERS]
            letter = letter.model_copy(update={"notice": True, "excerpt": excerpt})
        stored = await self._store(letter, contact, has_share=False)
        await self._ports.make_durable()
        return stored

    async def posted(self, key: str, to: str) -> Message | None:
        """Return the message that `post` has stored under this key, if it is still kept."""
        return await self._boxes.look_up(_message_id("post", to, key))

    async def note_finished_task(self, name: str) -> None:
        """Let the agent's next message begin a new stretch. If this fails, the count goes on."""
        if name in self._boxes.known:
            with contextlib.suppress(CotalError):
                await self._boxes.update(name, lambda box: box.changed(has_finished_task=True))

    async def send(self, request: SendInput, agent: Slot | None = None) -> Sent:
        own = None if agent is None else await self._senders_mailbox(agent)
        sending = _Sending(request, agent, own)
        stored: dict[str, Message] = {}
        chains: dict[str, Chain | None] = {}
        refused: dict[str, CotalError] = {}
        names = await self._names(sending)
        for name in names:
            try:
                if earlier := await self._boxes.look_up(sending.id_for(name)):
                    stored[name] = _same_as(earlier, request)
                    self._boxes.announce(name)  # The first request may have died before that.
                else:
                    chains[name] = await self._admit(sending, name)
            except CotalError as error:
                refused[name] = _if_refusal(error)
        if agent is not None and chains:
            await self._boxes.update(agent.alias, partial(self._charge, agent.alias, list(chains)))
        for name, chain in chains.items():
            try:
                stored[name] = _same_as(await self._send_one(sending, name, chain), request)
            except CotalError as error:
                refused[name] = _if_refusal(error)
        if not stored:
            raise refused[names[0]]
        return Sent(
            messages=[await self._with_warning(stored[name]) for name in names if name in stored],
            refused=[Refusal(to=name, why=error.message) for name, error in refused.items()]
            or None,
        )

    async def _with_warning(self, message: Message) -> Message:
        """Tell the sender if the message will wait until somebody starts its recipient."""
        if message.state is MessageState.STORED and message.to != OPERATOR:
            spec = (await self._ports.store.specs.read(message.to)).row
            if isinstance(spec, Spec) and spec.desired is Desired.STOPPED:
                return message.model_copy(update={"detail": f"{message.to} is stopped"})
        return message

    async def _senders_mailbox(self, agent: Slot) -> Mailbox:
        box, _ = await self._boxes.open(mailbox_name(agent))
        seat = self._keeper.known.get(agent.alias)
        if seat is None or seat.status is None:
            return box
        process, turn = f"{seat.uid}.{seat.restarts}", seat.status.turns
        changed = await self._boxes.update(agent.alias, lambda b: rights.in_turn(b, process, turn))
        return changed or box

    async def _names(self, sending: _Sending) -> list[str]:
        name, store = sending.request.name, self._ports.store
        if name == OPERATOR:
            return [name]
        names = await selection.expand(store, [name], selection.is_surplus_or_gone)
        if others := [other for other in names if other == name or other != sending.sender]:
            return others
        what = f"the set {name} has no {'other ' * bool(names)}replicas"
        raise CotalError(Code.NOT_FOUND, what, "see `cotal who`")

    async def _recipient(self, name: str) -> Spec | None:
        """Return the agent's spec, or None for the operators. Raise if nobody could read it."""
        if name == OPERATOR:
            return None
        slots, specs = self._ports.store.slots, self._ports.store.specs
        seen = Observation(name, (await slots.read(name)).row, (await specs.read(name)).row, None)
        if (spec := intents.present(seen)) is None:
            raise CotalError(Code.NOT_FOUND, f"no agent is named {name}", "see `cotal who`")
        if spec.launch.schedule is not None:
            what = f"{name} is a schedule, which has no process to read mail"
            raise CotalError(Code.INVALID_INPUT, what, "write to an agent")
        return spec

    async def _admit(self, sending: _Sending, name: str) -> Chain | None:
        """Raise unless the message may be sent. Between agents, return the chain that it ends."""
        spec, now = await self._recipient(name), self._ports.now()
        theirs = await self._boxes.read(name) or Mailbox.new(now)
        agent, own, chain = sending.agent, sending.own, None
        if agent is not None and own is not None and spec is not None:
            rights.check_may_write(agent, own, spec, theirs, now - self._limits.reply_within)
            chain = rights.next_chain(own, name, theirs, sending.id_for(name))
            try:
                rights.check_chain(chain, agent.alias, name, self._limits.max_stretch)
            except Looping as loop:
                await self.post(f"loop.{loop.key}", agent.alias, OPERATOR, loop.notice, notice=True)
                raise
        rules.check_room(theirs, name, sending.sender)
        return chain

    def _charge(self, sender: str, names: list[str], box: Mailbox) -> Mailbox:
        box = rights.after_spending(box, sender, self._limits.per_minute, self._ports.now())
        return box if names == [OPERATOR] else rights.after_writing(box, names)

    async def _send_one(self, sending: _Sending, name: str, chain: Chain | None) -> Message:
        text, agent, who = sending.request.text, sending.agent, asked.get()
        letter = self._letter(sending.id_for(name), sending.sender, name, text)
        facts = {"by": who.requester if who and agent is None else None}
        if name == OPERATOR:
            start: str | None = text[:_MASKED_CHARACTERS]
            if agent is not None and start:
                start = await self._keeper.mask(agent.alias, agent.lifecycle_uid, start)
            facts["excerpt"] = start and start[:_EXCERPT_CHARACTERS]
        own = sending.own
        contact = Contact(at=letter.sent_at, epoch=own.epoch, unanswered=chain) if own else None
        return await self._store(letter.model_copy(update=facts), contact, has_share=True)

    def _letter(self, message_id: str, sender: str, to: str, text: str) -> Letter:
        return Letter(id=message_id, sender=sender, to=to, text=text, sent_at=self._ports.now())

    async def _store(self, new: Letter, contact: Contact | None, *, has_share: bool) -> Message:
        name, sender, boxes = new.to, new.sender, self._boxes
        if full := self._ports.disk_problem():
            what = f"no mail is stored on {self._ports.host}, because {full}"
            raise CotalError(Code.REFUSED, what, "make room", Reason.DISK_FULL)

        async def attempt() -> Message:
            # Whatever the message has become since this read makes the write fail.
            before, revision = await boxes.open(name)
            if (earlier := await boxes.look_up(new.id)) is not None:
                return earlier
            rules.check_room(before, name, sender if has_share else None)
            letter = await boxes.waiting.add(new)
            announcer = self._ports.instance if name == OPERATOR else None
            entry = Entry(id=new.id, sender=sender, sent_at=new.sent_at, announcer=announcer)
            box = before.changed(entries=[*before.entries, entry], used_at=new.sent_at)
            if sender == OPERATOR:
                box = rights.without_chains(box)
            elif contact is not None and name != OPERATOR:
                box = rights.after_hearing(box, sender, contact)
            await boxes.write(name, before, box, revision)
            return letter.message()

        return await boxes.in_order(name, attempt)


def mailbox_name(agent: Slot | None) -> str:
    """Return the caller's address."""
    if agent is not None and agent.alias == OPERATOR:
        what = f"an agent named {OPERATOR} has no mail, because that is the operators' address"
        raise CotalError(Code.REFUSED, what, "spawn it under another name")
    return OPERATOR if agent is None else agent.alias


def _message_id(*parts: str) -> str:
    return "msg-" + hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def _same_as(stored: Message, request: SendInput) -> Message:
    if stored.text not in (request.text, ""):
        what = f"the key {request.key} has been used for another message to {stored.to}"
        raise CotalError(Code.CONFLICT, what, "choose another key")
    return stored


def _if_refusal(error: CotalError) -> CotalError:
    """Return an error that is about one recipient, and raise one that is about the store."""
    if error.code not in (Code.REFUSED, Code.NOT_FOUND, Code.INVALID_INPUT, Code.CONFLICT):
        raise error
    return error
