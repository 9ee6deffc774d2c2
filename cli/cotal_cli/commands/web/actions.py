"""What the console's buttons do. An action is refused unless the fleet is as its page showed."""

import base64
import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

from pydantic import Field

from cotal import commands
from cotal.caller import checked
from cotal.client import Client
from cotal.errors import Code, CotalError
from cotal.models.agents import Agent, AgentDetail, Phase, State
from cotal.models.base import Wire
from cotal.models.prompts import Choice
from cotal.models.terminals import Token
from cotal_cli.commands.web import keys, questions
from cotal_cli.display import phrases, schedules


class Form(Wire):
    """What a button sends. Each action reads the fields that it needs."""

    once: Token
    """A repeat with the same value does nothing more, and gets the same answer."""
    name: Annotated[str, Field(max_length=255)] = ""
    text: str = ""
    brief: str = ""
    keys: Annotated[list[str], Field(max_length=1000)] = Field(default_factory=list)
    enter: bool = False
    # The rest say what the page showed.
    lifecycle: str = ""
    process: str = ""
    question: str = ""
    commit: str = ""
    message: str = ""


class Action(NamedTuple):
    label: str
    """This names the action while it is under way, or once it has failed."""
    run: Callable[[Client, Form], Awaitable[str]]


def process_of(agent: Agent) -> str:
    return f"{agent.lifecycle_uid}.{agent.restarts}"


def lifecycle_of(agent: Agent) -> str:
    """Return a text that changes with each start and stop. A schedule starts with each run."""
    run = agent.schedule and (agent.schedule.current_run or agent.schedule.last_run)
    latest = run.id if run else agent.lifecycle_uid or ""
    return f"{latest} stopped" if agent.state is State.STOPPED else latest


def _has_changed(what: str) -> CotalError:
    return CotalError(Code.CONFLICT, f"{what}; nothing was done", "look at it again")


async def _lifecycle_as_shown(client: Client, form: Form) -> str | None:
    """Refuse a stale page. Return the lifecycle for the manager to check again, if one is live."""
    agent = await client.inspect(form.name)
    if lifecycle_of(agent) != form.lifecycle:
        raise _has_changed(f"{form.name} has been started or stopped since the page showed it")
    return None if agent.phase is Phase.RETIRED else agent.lifecycle_uid


async def _start(client: Client, form: Form) -> str:
    await _lifecycle_as_shown(client, form)
    return _states(await client.start(form.name))


async def _stop(client: Client, form: Form) -> str:
    lifecycle = await _lifecycle_as_shown(client, form)
    request = checked(commands.STOP, names=[form.name], lifecycle=lifecycle)
    stopped = await client.call(commands.STOP, request, timeout_s=commands.ROLLOUT_TIMEOUT_S)
    silent = stopped.unconfirmed_servers
    return _states(stopped.agents) + (f"; {phrases.unconfirmed(silent)}" if silent else "")


async def _restart(client: Client, form: Form) -> str:
    lifecycle, timeout_s = await _lifecycle_as_shown(client, form), commands.ROLLOUT_TIMEOUT_S
    return _states(await client.restart(form.name, lifecycle=lifecycle, timeout_s=timeout_s))


def _states(agents: list[Agent]) -> str:
    return ", ".join(f"{agent.name}: {schedules.state(agent)}" for agent in agents)


async def _reconcile(client: Client, form: Form) -> str:
    await client.reconcile(form.name)
    return f"{form.name}: no longer stuck"


async def _allow(client: Client, form: Form) -> str:
    await client.answer(form.name, Choice.ALLOW, question=form.question)
    return f"{form.name}: allowed"


async def _deny(client: Client, form: Form) -> str:
    await client.answer(form.name, Choice.DENY, question=form.question)
    return f"{form.name}: denied"


async def _prompt(client: Client, form: Form) -> str:
    sent = await client.prompt(form.name, form.text)
    return "; ".join(filter(None, (f"{form.name}: its turn has begun", sent.warning)))


async def _reply(client: Client, form: Form) -> str:
    agent = await client.inspect(form.name)
    question = await questions.open_for(client, agent)
    if question is None or question.tie != form.question:
        raise _has_changed(f"{form.name} no longer asks that")
    await _write_text(client, agent, form, enter=True)
    return f"{form.name}: replied"


async def _type(client: Client, form: Form) -> str:
    agent = await client.inspect(form.name)
    question = await questions.open_for(client, agent)
    # An arrow answers nothing, and would otherwise be refused while it moves through a menu.
    only_moves = form.keys and all(name.startswith("Arrow") for name in form.keys)
    if question and not only_moves and not question.is_being_answered(form.question):
        raise _has_changed(f"{form.name} asks something that the page did not show")
    if form.keys:
        await _write(client, form, await keys.encode(client, form.name, form.keys), paste=False)
    else:
        await _write_text(client, agent, form, enter=form.enter)
    return ""


def takes_replies(agent: AgentDetail) -> bool:
    """In a coding tool's dialog, Enter chooses what is selected, whatever was typed before it."""
    return not (agent.spec and agent.spec.connector and questions.source(agent))


async def _write_text(client: Client, agent: AgentDetail, form: Form, *, enter: bool) -> None:
    if enter and not takes_replies(agent):
        what = f"{form.name} shows a dialog, in which Enter may mean yes whatever the text says"
        raise CotalError(Code.REFUSED, what, "answer it with the buttons under its screen")
    await _write(client, form, form.text.encode(), paste=True, enter=enter)


async def _write(
    client: Client, form: Form, data: bytes, *, paste: bool, enter: bool = False
) -> None:
    fields = {"base64": base64.b64encode(data).decode(), "paste": paste, "enter": enter}
    request = checked(commands.INPUT, name=form.name, id=form.once, process=form.process, **fields)
    await client.call(commands.INPUT, request)


async def _reply_to_mail(client: Client, form: Form) -> str:
    await client.send(form.name, form.text, key=form.once)
    with contextlib.suppress(CotalError):  # An error would invite sending the reply again.
        await _mark_read(client, form)
    return f"{form.name}: your reply is in its inbox"


async def _mark_read(client: Client, form: Form) -> str:
    reader = os.urandom(8).hex()
    taken = await client.take_mail(reader)
    await client.mark_read(reader, [m.id for m in taken.messages if m.id == form.message])
    return ""


async def _add_task(client: Client, form: Form) -> str:
    task = await client.add_task(form.text, brief=form.brief or None)
    return f"{task.id}: added"


async def _cancel(client: Client, form: Form) -> str:
    run = await client.cancel(form.name)
    return f"{run.id}: {run.outcome or run.state}"


async def _check(client: Client, form: Form) -> str:
    return f"{form.name}: {(await client.signal_lane(form.name)).state}"


async def _land(client: Client, form: Form) -> str:
    lane = await client.land_lane(form.name, commit=form.commit)
    return f"{lane.name}: landed on {lane.base}"


async def _cordon(client: Client, form: Form) -> str:
    await client.cordon(form.name)
    return f"{form.name}: cordoned"


async def _uncordon(client: Client, form: Form) -> str:
    await client.uncordon(form.name)
    return f"{form.name}: uncordoned"


async def _drain(client: Client, form: Form) -> str:
    await client.drain(form.name)
    return f"{form.name}: drained"


BY_NAME = {
    "start": Action("Starting {}", _start),
    "stop": Action("Stopping {}", _stop),
    "restart": Action("Restarting {}", _restart),
    "reconcile": Action("Retrying {}", _reconcile),
    "allow": Action("Allowing {}", _allow),
    "deny": Action("Denying {}", _deny),
    "prompt": Action("Prompting {} once it is idle", _prompt),
    "reply": Action("Replying to {}", _reply),
    "type": Action("Typing into {}", _type),
    "reply-to-mail": Action("Writing to {}", _reply_to_mail),
    "mark-read": Action("Marking the mail of {} as read", _mark_read),
    "add-task": Action("Adding a task", _add_task),
    "cancel": Action("Cancelling {}", _cancel),
    "check": Action("Checking {}", _check),
    "land": Action("Landing {}", _land),
    "cordon": Action("Cordoning {}", _cordon),
    "uncordon": Action("Uncordoning {}", _uncordon),
    "drain": Action("Draining {}", _drain),
}
