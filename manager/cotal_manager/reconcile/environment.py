"""The program and variables of an agent and of its cleanup command."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio

from cotal import subjects
from cotal.home import Home, Identity
from cotal.models.launch import Launch, Recipe
from cotal.models.status import Connector
from cotal_keeper.protocol import Program
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile import connectors, envfile

_INHERITED = frozenset({"PATH", "HOME", "USER", "TERM", "TZ", "LANG", "LANGUAGE"})

T = TypeVar("T")


class Programs(NamedTuple):
    first: Program
    resume_argv: list[str] | None


class Environment:
    def __init__(self, home: Home, identity: Identity, own: Mapping[str, str]) -> None:
        self._home = home
        self._identity = identity
        self._own = own
        self._inherited = {"PATH": os.defpath} | {
            name: value
            for name, value in own.items()
            if name in _INHERITED or name.startswith("LC_")
        }

    async def program(self, launch: Launch) -> Program:
        """Before it has a lifecycle. Raises if an `envFile` or its connector cannot be read."""
        recipe = await self._recipe(launch)
        argv = [*(recipe.command if recipe else ()), *launch.command]
        return Program(argv, launch.cwd, self._variables(launch, await _secrets(launch)))

    async def agent(self, slot: Slot) -> Programs:
        launch, secrets = slot.launch, await _secrets(slot.launch)
        first, resume = launch.command, None
        if (recipe := await self._recipe(launch)) is not None:
            first = _argv(recipe, recipe.start, slot)
            resume = None if recipe.resume is None else _argv(recipe, recipe.resume, slot)
            secrets = {n: self._own[n] for n in recipe.pass_env if n in self._own} | secrets
        variables = self._identified(slot, secrets) | {
            "COTAL_INBOX": subjects.inbox(slot.lifecycle_uid),
            "NATS_URL": self._identity.url,
            "NATS_CREDS": str(self._home.agent_creds(slot.lifecycle_uid)),
        }
        return Programs(Program(first, launch.cwd, variables, launch.tty), resume)

    async def connectors(self) -> list[Connector]:
        return await _in_thread(connectors.survey, self._home.connectors_file, self._own)

    async def _recipe(self, launch: Launch) -> Recipe | None:
        if launch.connector is None or launch.recipe is not None:
            return launch.recipe
        return await _in_thread(connectors.find, self._home.connectors_file, launch.connector)

    async def cleanup(self, slot: Slot, shell_line: str) -> Program:
        """Raises too: with a variable missing, `rm -r "$WORK/"*` would do harm."""
        variables = self._identified(slot, await _secrets(slot.launch))
        return Program(["/bin/sh", "-c", shell_line], slot.launch.cwd, variables)

    def _variables(self, launch: Launch, secrets: dict[str, str]) -> dict[str, str]:
        variables = dict(self._inherited)
        if launch.tty and (launch.connector or variables.get("TERM", "dumb") == "dumb"):
            variables["TERM"] = "xterm-256color"
        if launch.inherited_path is not None:
            variables["PATH"] = launch.inherited_path
        return variables | secrets | launch.env

    def _identified(self, slot: Slot, secrets: dict[str, str]) -> dict[str, str]:
        return self._variables(slot.launch, secrets) | {
            "COTAL_SPACE": self._identity.space,
            "COTAL_NAME": slot.alias,
            "COTAL_LIFECYCLE_UID": slot.lifecycle_uid,
        }


def _argv(recipe: Recipe, arguments: list[str], slot: Slot) -> list[str]:
    named = (argument.replace("{session}", slot.session or "") for argument in arguments)
    return [*recipe.command, *named, *slot.launch.command]


async def _in_thread(read: Callable[..., T], *arguments: object) -> T:
    """A file on a dead mount must not stall the manager."""
    return await anyio.to_thread.run_sync(read, *arguments, abandon_on_cancel=True)


async def _secrets(launch: Launch) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in launch.env_files:
        found |= await _in_thread(envfile.read, Path(path))
    return found
