"""The command lines with which a connector's tool begins a session, and resumes one."""

import uuid
from typing import NamedTuple

from cotal_keeper.protocol import SESSION, SessionConfig
from cotal_manager.connectors.adapter import Adapter
from cotal_manager.lifecycle.rows import Slot


class CommandLines(NamedTuple):
    start: list[str]
    resume: list[str] | None
    """This is None if the tool cannot resume, or needs an id that is not known yet."""
    is_named: bool
    """True if the tool is told the id of a session that it begins."""
    by_id: SessionConfig | None
    """With this, the keeper follows the ids that the tool reports. An earlier one ignores it."""


def command_lines(adapter: Adapter, slot: Slot, arguments: list[str]) -> CommandLines:
    recipe = adapter.recipe
    is_named = _takes_id(recipe.start)

    def argv(template: list[str], session: str | None) -> list[str]:
        filled = (argument.replace(SESSION, session or "") for argument in template)
        return [*recipe.command, *filled, *arguments]

    if recipe.resume is None or not _takes_id(recipe.resume):
        resume = None if recipe.resume is None else argv(recipe.resume, None)
        return CommandLines(argv(recipe.start, slot.session), resume, is_named, None)
    session = slot.reported_session
    if is_named and not session:
        session = slot.session if session is None else str(uuid.uuid4())
    by_id = SessionConfig(
        recipe.command, recipe.start, recipe.resume, arguments, session, adapter.unknown_session
    )
    template = recipe.resume if session else adapter.resume_without_id
    resume = None if template is None else argv(template, session)
    return CommandLines(argv(recipe.start, session), resume, is_named, by_id)


def _takes_id(template: list[str]) -> bool:
    return any(SESSION in argument for argument in template)
