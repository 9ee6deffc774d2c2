"""The commands that read mail, or look a message up."""

from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from cotal.errors import Code, CotalError
from cotal.models.agents import ActivityState, AgentDetail
from cotal.models.mail import (
    OPERATOR,
    Inbox,
    MarkInput,
    Message,
    MessageInput,
    MessageState,
    PeekInput,
    TakeInput,
)
from cotal.models.messages import Empty
from cotal_manager.features.agents import selection
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.mail import rules
from cotal_manager.features.mail.controller import MailController
from cotal_manager.features.mail.letters import KEPT_FOR
from cotal_manager.features.mail.mailboxes import Mailboxes
from cotal_manager.features.mail.prompter import MailPrompter
from cotal_manager.features.mail.rows import Mailbox
from cotal_manager.features.mail.writer import mailbox_name
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.ports import Ports
from cotal_manager.service.changes import Changes

_LOOK_EVERY_S = 0.2


@dataclass(frozen=True)
class InboxCommands:
    ports: Ports
    changes: Changes
    queries: AgentQueries
    boxes: Mailboxes
    prompter: MailPrompter
    controller: MailController

    async def message(self, request: MessageInput, agent: Slot | None = None) -> Message:
        async def look_up() -> Message:
            found = await self.boxes.look_up(request.id)
            if found is None or (agent and mailbox_name(agent) not in (found.sender, found.to)):
                what = f"there is no message {request.id}{' of yours' * (agent is not None)}"
                remedy = f"check the id; a message is kept for {KEPT_FOR.days} days at most"
                raise CotalError(Code.NOT_FOUND, what, remedy)
            return found

        async def is_final() -> bool:
            return (await look_up()).state is not MessageState.STORED

        found = await look_up()
        if found.state is MessageState.STORED and request.wait_ms:
            self.controller.check(found.to)
            await self.boxes.wait_until(found.to, request.wait_ms / 1000, is_final)
            found = await look_up()
        if found.state is not MessageState.STORED:
            return found
        return found.model_copy(update={"detail": await self._what_keeps(found.to)})

    async def _what_keeps(self, name: str) -> str | None:
        if name == OPERATOR:
            return "nobody has run `cotal inbox` since"
        try:
            agent = await self.queries.agent(name)
        except CotalError:
            return None
        if agent.activity is None:
            return f"{name} is {agent.state}, and has not read its inbox"
        if agent.activity.state is ActivityState.IDLE:
            return self.prompter.obstacle(name)
        is_error = agent.activity.state is ActivityState.ERROR
        return f"{name} {'has reported an error' if is_error else f'is {agent.activity.state}'}"

    async def peek(self, request: PeekInput, agent: Slot | None = None) -> Inbox:
        own = mailbox_name(agent)
        name = request.name or own
        if name != own and agent is not None:
            what = f"{own} may look only at its own inbox"
            raise CotalError(Code.REFUSED, what, "leave the name out")
        if name != own:
            replicas = await selection.expand(
                self.ports.store, [name], selection.is_surplus_or_gone
            )
            if replicas and name not in replicas:
                what = f"{name} is a replica set, and each replica has an inbox of its own"
                raise CotalError(Code.INVALID_INPUT, what, f"name one, such as {replicas[0]}")
            await self.queries.agent(name)

        async def has_mail() -> bool:
            box = await self.boxes.read(name)
            return box is not None and bool(box.waiting)

        if request.wait_ms:
            await self.boxes.wait_until(name, request.wait_ms / 1000, has_mail)
        box = await self.boxes.read(name)
        waiting = box.waiting if box else []
        messages = await self.boxes.letters_of(name, waiting[: request.limit])
        return Inbox(messages=messages, waiting=len(waiting))

    async def take(self, request: TakeInput, agent: Slot | None = None) -> Inbox:
        """Wait while mail is set aside for a prompt or another reader, since it may come back."""
        name = mailbox_name(agent)
        process = f"{agent.lifecycle_uid}.{agent.restarts}" if agent else None

        def claim(box: Mailbox) -> Mailbox:
            if box.reading is not None and box.reading.process != process:
                box = rules.without_reader(box)  # That reader has died with its process.
            return rules.taken(box, request.reader, process, request.limit)

        async def attempt() -> Inbox | None:
            await self.prompter.settle(name)
            box = await self.boxes.update(name, claim)
            waiting = box.waiting if box else []
            if box is None or not waiting or not request.limit:
                return Inbox(messages=[], waiting=len(waiting))
            if box.reading is None or box.reading.reader != request.reader:
                self.controller.check(name)
                return None
            own = [entry for entry in waiting if entry.id in box.reading.ids]
            return Inbox(messages=await self.boxes.letters_of(name, own), waiting=len(waiting))

        return cast("Inbox", await self.changes.poll(_LOOK_EVERY_S, attempt))

    async def mark_read(self, request: MarkInput, agent: Slot | None = None) -> Empty:
        name = mailbox_name(agent)
        await self.prompter.settle(name)  # A late reader may yet spare the tool a repeat.
        mark = partial(rules.marked_read, reader=request.reader, ids=request.ids)
        await self.boxes.update(name, partial(mark, now=self.ports.now()))
        return Empty()

    async def describe(self, agents: list[Any]) -> list[Any]:
        """Add the count of waiting messages, for `inspect` alone."""
        match agents:
            case [AgentDetail(name=name) as agent] if name in self.boxes.known - {OPERATOR}:
                box = (await self.boxes.table.read(name)).row
                if isinstance(box, Mailbox) and box.waiting:
                    return [agent.model_copy(update={"waiting_mail": len(box.waiting)})]
        return agents
