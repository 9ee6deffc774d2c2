"""The program and variables of an agent and of its cleanup command."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio

from cotal import subjects
from cotal.home import Home, Identity
from cotal.models.launch import Launch, Recipe
from cotal.models.status import Connector
from cotal_keeper.protocol import ProcessConfig
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.launching import connectors, envfile, expanded_env
from cotal_manager.trust import accounts

_INHERITED = frozenset({"PATH", "HOME", "USER", "TERM", "TZ", "LANG", "LANGUAGE"})

T = TypeVar("T")


class Programs(NamedTuple):
    first: ProcessConfig
    resume_argv: list[str] | None


class Environment:
    def __init__(self, home: Home, identity: Identity, environ: Mapping[str, str]) -> None:
        self._home = home
        self._identity = identity
        self._environ = environ
        self._inherited = {"PATH": os.defpath} | {
            name: value
            for name, value in environ.items()
            if name in _INHERITED or name.startswith("LC_")
        }

    async def program(self, launch: Launch) -> ProcessConfig:
        """Return the program without a lifecycle. Raise for a missing `envFile`, recipe or user."""
        recipe = await self._recipe(launch)
        argv = [*(recipe.command if recipe else ()), *launch.command]
        return await self._program(launch, argv, {})

    async def agent(self, slot: Slot) -> Programs:
        launch, network = slot.launch, self._identity.broker
        first, resume, passed = launch.command, None, {}
        if (recipe := await self._recipe(launch)) is not None:
            first = _argv(recipe, recipe.start, slot)
            resume = None if recipe.resume is None else _argv(recipe, recipe.resume, slot)
            environ = self._environ
            passed = {name: environ[name] for name in recipe.pass_env if name in environ}
        program = await self._program(launch, first, passed | self._identity_env(slot))
        program = replace(program, tty=launch.tty, no_input=slot.job is not None)
        if not slot.has_credential:
            return Programs(replace(program, env=program.env | self._identity_env(slot)), resume)
        folder = accounts.creds_folder(self._home) if program.ids else self._home.creds
        broker_env = {"COTAL_URLS": ",".join(network.urls)} if len(network.urls) > 1 else {}
        if self._home.authority.exists():
            broker_env["NATS_CA"] = str((folder if program.ids else self._home.keys) / "ca.pem")
        variables = broker_env | program.env | self._identity_env(slot)
        variables["COTAL_INBOX"] = subjects.inbox(slot.lifecycle_uid)
        variables["NATS_URL"] = self._identity.url
        variables["NATS_CREDS"] = str(folder / self._home.agent_creds(slot.lifecycle_uid).name)
        return Programs(replace(program, env=variables), resume)

    async def connectors(self) -> list[Connector]:
        return await _in_thread(connectors.survey, self._home.connectors_file, self._environ)

    async def _recipe(self, launch: Launch) -> Recipe | None:
        if launch.connector is None or launch.recipe is not None:
            return launch.recipe
        return await _in_thread(connectors.find, self._home.connectors_file, launch.connector)

    async def cleanup(self, slot: Slot, shell_line: str) -> ProcessConfig:
        """Return the cleanup command, or raise if any of its variables cannot be read.

        With a variable missing, `rm -r "$WORK/"*` would do harm.
        """
        program = await self._program(
            slot.launch, ["/bin/sh", "-c", shell_line], self._identity_env(slot)
        )
        return replace(program, env=program.env | self._identity_env(slot))

    async def _program(
        self, launch: Launch, argv: list[str], passed: dict[str, str]
    ) -> ProcessConfig:
        variables, ids = self._inherited | passed, None
        if launch.tty and (launch.connector or variables.get("TERM", "dumb") == "dumb"):
            variables["TERM"] = "xterm-256color"
        if launch.inherited_path is not None:
            variables["PATH"] = launch.inherited_path
        if launch.user and (account := await _in_thread(accounts.other_account, launch)):
            variables |= {"HOME": account.pw_dir, "USER": account.pw_name}
            variables["LOGNAME"] = account.pw_name
            ids = await _in_thread(accounts.ids_of, account)
        if launch.expand_env:
            variables |= await _in_thread(expanded_env.read, launch, variables)
        else:
            variables |= await _secrets(launch) | launch.env
        return ProcessConfig(argv, launch.cwd, variables, ids=ids)

    def _identity_env(self, slot: Slot) -> dict[str, str]:
        replica = {} if slot.replica is None else {"COTAL_REPLICA": str(slot.replica)}
        port = {} if slot.launch.port is None else {"PORT": str(slot.own_port(slot.launch.port))}
        return {
            # A released fleet file may set this name itself.
            **({} if "COTAL_REPLICA" in slot.launch.env else replica),
            **port,
            "COTAL_SPACE": self._identity.space,
            "COTAL_NAME": slot.alias,
            "COTAL_LIFECYCLE_UID": slot.lifecycle_uid,
        }


def _argv(recipe: Recipe, arguments: list[str], slot: Slot) -> list[str]:
    named = (argument.replace("{session}", slot.session or "") for argument in arguments)
    return [*recipe.command, *named, *slot.launch.command]


async def _in_thread(read: Callable[..., T], *arguments: object) -> T:
    """Call `read` in a thread, so that a file on a dead mount cannot stall the manager."""
    return await anyio.to_thread.run_sync(read, *arguments, abandon_on_cancel=True)


async def _secrets(launch: Launch) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in launch.env_files:
        found |= await _in_thread(envfile.read, Path(path))
    return found
