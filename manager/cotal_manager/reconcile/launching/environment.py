"""The program and variables of an agent and of its cleanup command."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio

from cotal import subjects
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity
from cotal.models.launch import Launch
from cotal.models.status import Connector
from cotal_keeper.protocol import Limits, ProcessConfig
from cotal_keeper.sandbox import layout
from cotal_manager.connectors import catalog
from cotal_manager.connectors.adapter import Adapter, Additions, LaunchContext, TitleRule
from cotal_manager.connectors.folders import LaunchFolder, LaunchFolders
from cotal_manager.connectors.tool_homes.carrier import LoginCarrier
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.launching import envfile, expanded_env, sandboxes
from cotal_manager.reconcile.launching.command_lines import CommandLines, command_lines
from cotal_manager.reconcile.launching.sandboxed_tools import SandboxedTool
from cotal_manager.reconcile.launching.terminal_env import account_of, on_terminal
from cotal_manager.reconcile.launching.thread_batches import shared_read
from cotal_manager.removal import remove_trees
from cotal_manager.trust import accounts

_INHERITED = frozenset({"PATH", "HOME", "USER", "TERM", "TZ", "LANG", "LANGUAGE"})

T = TypeVar("T")


class Programs(NamedTuple):
    first: ProcessConfig
    commands: CommandLines | None
    titles: Sequence[TitleRule] = ()
    messages: Mapping[str, str] | None = None


class _EnvFiles(NamedTuple):
    paths: tuple[str, ...]
    writable: tuple[str, ...]
    """The folders that a sandboxed agent can write."""


class Environment:
    def __init__(self, home: Home, identity: Identity, environ: Mapping[str, str]) -> None:
        self._home = home
        self._identity = identity
        self._environ = environ
        self.folders = LaunchFolders(home)
        self.sandboxes = sandboxes.Sandboxes(home, environ, self.folders)
        self._found_sandboxes = self.sandboxes.folders.present()
        self._logins = LoginCarrier()
        self._account_of = shared_read(account_of)
        self._read_env_files = shared_read(_read_env_files)
        self._inherited = {"PATH": os.defpath} | {
            name: value
            for name, value in environ.items()
            if name in _INHERITED or name.startswith("LC_")
        }

    async def program(self, launch: Launch) -> ProcessConfig:
        """Return the program without a lifecycle. Raise for a missing `envFile`, recipe or user."""
        adapter = await self.adapter(launch)
        if launch.takes_tasks and adapter is not None and adapter.is_headless(launch.command):
            what = "`takesTasks` needs prompts, and with these arguments the tool runs headless"
            raise CotalError(Code.CANNOT_START, what, "leave out the key, or those arguments")
        argv = [*(adapter.recipe.command if adapter else ()), *launch.command]
        return await self._program(launch, argv, {}, adapter=adapter)

    async def agent(self, slot: Slot) -> Programs:
        """Return the lifecycle's programs, and set its tool up if it has a connector."""
        adapter = await self.adapter(slot.launch)
        if slot.launch.sandbox:
            await _in_thread(self._make_sandbox_folder, slot)
        program = await self._as_agent(slot, adapter, is_launch=True)
        if adapter is None:
            if slot.launch.sandbox:
                await _in_thread(self._make_folder, slot, program)
            return Programs(program, None)
        additions = await _in_thread(self._set_up, adapter, slot, program)
        commands = command_lines(adapter, slot, [*additions.arguments, *slot.launch.command])
        first = replace(program, argv=commands.start, env=program.env | dict(additions.env))
        return Programs(first, commands, adapter.titles, adapter.messages)

    def _make_sandbox_folder(self, slot: Slot) -> None:
        account = accounts.other_account(slot.launch)
        self.sandboxes.folders.create(slot.lifecycle_uid, account.pw_uid if account else None)

    def _make_folder(self, slot: Slot, program: ProcessConfig) -> None:
        ids = program.ids
        folder = self.folders.create(slot.lifecycle_uid, for_other_account=ids is not None)
        if ids is not None:
            folder.give_to(ids)

    async def forget(self, uid: str) -> None:
        """Remove the folders that the lifecycle had for as long as its seat."""
        self.folders.remove(uid)
        if found := self.sandboxes.folders.of(uid):
            for folder in found:
                await _in_thread(self._logins.end, folder)
            await _in_thread(remove_trees, found)

    def adopt(self, live_uids: Collection[str]) -> None:
        """Remove the folders of earlier managers' lifecycles that have no seat."""
        self.folders.adopt(live_uids)
        if found := self._found_sandboxes:
            arguments = (found, frozenset(live_uids))
            threading.Thread(target=self._adopt_sandboxes, args=arguments, daemon=True).start()
        self._found_sandboxes = []

    def _adopt_sandboxes(self, found: list[Path], live_uids: Collection[str]) -> None:
        left = [path for path in found if path.name not in live_uids]
        for path in set(found) - set(left):
            self._logins.resume(path)
        for path in left:
            self._logins.end(path)
        if left:
            remove_trees(left)

    def _set_up(self, adapter: Adapter, slot: Slot, program: ProcessConfig) -> Additions:
        ids = program.ids
        folder = self.folders.create(slot.lifecycle_uid, for_other_account=ids is not None)
        path = {} if program.sandbox else {"PATH": f"{program.env['PATH']}:{folder.bin}"}
        context = LaunchContext(slot.launch, program.env | path, ids, folder, adapter)
        additions = adapter.prepare(context)
        if ids is not None:
            folder.give_to(ids)
        return replace(additions, env=path | dict(additions.env))

    async def beside(self, slot: Slot) -> ProcessConfig:
        """Return the agent's directory, account and variables, for a command to run beside it."""
        return await self._as_agent(slot, await self.adapter(slot.launch))

    async def _as_agent(
        self, slot: Slot, adapter: Adapter | None, *, is_launch: bool = False
    ) -> ProcessConfig:
        launch, environ, identity = slot.launch, self._environ, self._identity_env(slot)
        wanted = adapter.recipe.pass_env if adapter else ()
        passed = {name: environ[name] for name in wanted if name in environ} | identity
        argv = [*(adapter.recipe.command if adapter else ()), *launch.command]
        program = await self._program(launch, argv, passed, slot, adapter, is_launch=is_launch)
        variables = program.env | identity
        if slot.has_credential:
            variables = self._with_broker(variables, slot, for_other_account=bool(program.ids))
        no_input = slot.job is not None or bool(launch.empty_input)
        return replace(program, env=variables, tty=launch.tty, no_input=no_input)

    def _with_broker(
        self, variables: dict[str, str], slot: Slot, *, for_other_account: bool
    ) -> dict[str, str]:
        """Add the variables by which the agent finds the broker and its own credential."""
        home, uid, urls = self._home, slot.lifecycle_uid, self._identity.broker.urls
        creds, authority = home.agent_creds(uid), home.authority
        if slot.launch.sandbox or for_other_account:
            own = self.sandboxes.folders.path(uid, for_other_account=for_other_account)
            folder = own / "creds" if slot.launch.sandbox else accounts.creds_folder(home)
            creds, authority = folder / creds.name, folder / authority.name
        defaults = {"COTAL_URLS": ",".join(urls)} if len(urls) > 1 else {}
        if os.access(home.authority, os.F_OK):
            defaults["NATS_CA"] = str(authority)
        return {
            **defaults,
            **variables,
            "COTAL_INBOX": subjects.inbox(uid),
            "NATS_URL": self._identity.url,
            "NATS_CREDS": str(creds),
        }

    async def connectors(self) -> list[Connector]:
        return await _in_thread(catalog.survey, self._home.connectors_file, self._environ)

    async def adapter(self, launch: Launch) -> Adapter | None:
        if launch.connector is None:
            return None
        return await _in_thread(catalog.find, self._home.connectors_file, launch)

    async def cleanup(self, slot: Slot, shell_line: str) -> ProcessConfig:
        """Return the cleanup command, or raise if any of its variables cannot be read.

        With a variable missing, `rm -r "$WORK/"*` would do harm.
        """
        program = await self._program(
            slot.launch, ["/bin/sh", "-c", shell_line], self._identity_env(slot), slot
        )
        return replace(program, env=program.env | self._identity_env(slot))

    async def _program(
        self,
        launch: Launch,
        argv: list[str],
        passed: dict[str, str],
        slot: Slot | None = None,
        adapter: Adapter | None = None,
        *,
        is_launch: bool = False,
    ) -> ProcessConfig:
        variables, ids = self._inherited | passed, None
        if launch.inherited_path is not None:
            variables["PATH"] = launch.inherited_path
        if launch.user and (account := await _in_thread(accounts.other_account, launch)):
            variables |= {"HOME": account.pw_dir, "USER": account.pw_name}
            variables["LOGNAME"] = account.pw_name
            ids = await _in_thread(accounts.ids_of, account)
        if launch.tty:
            owner = await self._account_of(ids[0] if ids else os.geteuid())
            variables = on_terminal(variables, owner)
        sandbox, writable, tool = None, [], None
        if launch.sandbox:
            uid = slot.lifecycle_uid if slot else None
            sandbox = await _in_thread(self.sandboxes.config, launch, argv[0], variables, uid)
            if adapter is not None:
                places = (variables, self._environ, ids, sandbox, self.sandboxes.folders)
                tool = await _in_thread(SandboxedTool, adapter, launch, *places)
                if is_launch:
                    await _in_thread(tool.prepare, slot, self._logins)
                sandbox = await _in_thread(tool.sandbox)
            writable = await _in_thread(layout.writable_folders, sandbox, launch.cwd)
            variables |= sandboxes.variables(sandbox, variables)
        if launch.expand_env:
            variables |= await _in_thread(expanded_env.read, launch, variables, writable)
        else:
            if launch.env_files:
                files = _EnvFiles(tuple(launch.env_files), tuple(writable))
                variables |= await self._read_env_files(files)
            variables |= launch.env
        if tool is not None:
            variables |= tool.variables
        if launch.sandbox and slot is not None:
            folder = self.folders.path(slot.lifecycle_uid, for_other_account=ids is not None)
            variables["PATH"] += f":{LaunchFolder(folder).bin}"
        limits = Limits(launch.max_memory_bytes, launch.max_cpu, launch.max_processes)
        return ProcessConfig(argv, launch.cwd, variables, ids=ids, sandbox=sandbox, limits=limits)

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


async def _in_thread(read: Callable[..., T], *arguments: object) -> T:
    """Call `read` in a thread, so that a file on a dead mount cannot stall the manager."""
    return await anyio.to_thread.run_sync(read, *arguments, abandon_on_cancel=True)


def _read_env_files(files: _EnvFiles) -> Mapping[str, str]:
    found: dict[str, str] = {}
    for path in files.paths:
        found |= envfile.read(Path(path), files.writable)
    return found
