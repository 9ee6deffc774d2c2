"""The program and variables of an agent and of its cleanup command."""

import os
from collections.abc import Mapping
from pathlib import Path

import anyio

from cotal import subjects
from cotal.home import Home, Identity
from cotal.models.launch import Launch
from cotal_keeper.protocol import Program
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile import envfile

_INHERITED = frozenset({"PATH", "HOME", "USER", "TERM", "TZ", "LANG", "LANGUAGE"})


class Environment:
    def __init__(self, home: Home, identity: Identity, own: Mapping[str, str]) -> None:
        self._home = home
        self._identity = identity
        self._inherited = {"PATH": os.defpath} | {
            name: value
            for name, value in own.items()
            if name in _INHERITED or name.startswith("LC_")
        }

    async def program(self, launch: Launch) -> Program:
        """Before it has a lifecycle. Raises if an `envFile` cannot be read."""
        return Program(launch.command, launch.cwd, self._variables(launch, await _secrets(launch)))

    async def agent(self, slot: Slot) -> Program:
        variables = self._identified(slot, await _secrets(slot.launch)) | {
            "COTAL_INBOX": subjects.inbox(slot.lifecycle_uid),
            "NATS_URL": self._identity.url,
            "NATS_CREDS": str(self._home.agent_creds(slot.lifecycle_uid)),
        }
        return Program(slot.launch.command, slot.launch.cwd, variables, slot.launch.tty)

    async def cleanup(self, slot: Slot, shell_line: str) -> Program:
        """Raises too: with a variable missing, `rm -r "$WORK/"*` would do harm."""
        variables = self._identified(slot, await _secrets(slot.launch))
        return Program(["/bin/sh", "-c", shell_line], slot.launch.cwd, variables)

    def _variables(self, launch: Launch, secrets: dict[str, str]) -> dict[str, str]:
        variables = dict(self._inherited)
        if launch.tty and variables.get("TERM", "dumb") == "dumb":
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


async def _secrets(launch: Launch) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in launch.env_files:
        # In a thread: a file on a dead mount must not stall the manager.
        found |= await anyio.to_thread.run_sync(envfile.read, Path(path), abandon_on_cancel=True)
    return found
