"""Add to a sandbox what its connector's tool needs. `connectors/tool_homes` has the theory."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cotal.models.launch import Launch
from cotal.text import quoted
from cotal_keeper.protocol import Refused, SandboxConfig
from cotal_keeper.sandbox import layout
from cotal_keeper.sandbox.paths import follow, is_within
from cotal_manager.connectors.adapter import Adapter
from cotal_manager.connectors.tool_homes.carrier import LoginCarrier
from cotal_manager.connectors.tool_homes.files import AccountFiles
from cotal_manager.connectors.tool_homes.homes import ToolHome
from cotal_manager.connectors.tool_homes.plan import Places
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.lifecycle.start_errors import start_error
from cotal_manager.reconcile.launching.sandbox_places import USERS_SECRETS
from cotal_manager.reconcile.launching.sandboxes import expand, home_of, spec_variables
from cotal_manager.trust.sandbox_folders import SandboxFolders

_USERS_PLACES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")


class SandboxedTool:
    """The tool of one launch. Everything here reads files, so call it in a thread."""

    def __init__(
        self,
        adapter: Adapter,
        launch: Launch,
        inherited: Mapping[str, str],
        environ: Mapping[str, str],
        ids: Sequence[int] | None,
        sandbox: SandboxConfig,
        folders: SandboxFolders,
    ) -> None:
        self._launch, self._ids, self._folders = launch, ids, folders
        managers = {name: environ[name] for name in _USERS_PLACES if name in environ and not ids}
        variables = managers | spec_variables(launch, inherited)
        self._program = shutil.which(adapter.recipe.command[0], path=variables["PATH"])
        self._writable = [expand(p, home_of(inherited)) for p in adapter.recipe.writable or ()]
        self._readable = [expand(p, home_of(inherited)) for p in adapter.recipe.readable or ()]
        self._secrets = [os.path.realpath(expand(p, home_of(inherited))) for p in USERS_SECRETS]
        self._sandbox = sandbox
        widest = replace(sandbox, writable=[*sandbox.writable, *self._writable])
        self._exposed = layout.writable_folders(widest, launch.cwd)
        self._home = None
        if adapter.files is not None:
            places = Places(variables, Path(launch.cwd), Path(home_of(variables)), Path("/"))
            own = self._own_home(adapter, adapter.files(places).folder)
            tool = adapter.files(places._replace(own=own))
            self._home = ToolHome(own, tool, ids, [*self._exposed, str(own)])

    def _own_home(self, adapter: Adapter, users_folder: Path) -> Path:
        """Agents in one directory share it, since they can already run code in each other."""
        cwd, ids = self._launch.cwd, self._ids
        key = repr((adapter.recipe.adapter, cwd, str(users_folder), ids[0] if ids else None))
        label = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(cwd))[:40]
        name = f"{adapter.recipe.adapter}-{label}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        root = self._folders.tool_homes(for_other_account=ids is not None)
        return Path(os.path.realpath(root), name, "home")

    @property
    def variables(self) -> Mapping[str, str]:
        return self._home.tool.variables if self._home else {}

    def sandbox(self) -> SandboxConfig:
        config = self._sandbox
        fixed = [*config.fixed]
        # A program in the agent's own directory is a part of its work.
        directory = os.path.realpath(self._launch.cwd)
        if self._program and not is_within(os.path.realpath(self._program), [directory]):
            fixed.append(self._program)
        config = replace(
            config,
            writable=[*config.writable, *filter(os.path.exists, self._writable)],
            readable=[*config.readable, *filter(os.path.exists, self._readable)],
            fixed=fixed,
        )
        if self._home is None:
            return config
        return replace(
            config,
            hidden=[*config.hidden, str(self._home.tool.folder)],
            fixed=[*fixed, *self._home.shown(self._secrets)],
            # Codex's own sandbox covers a folder in /tmp under each name that the mounts give it.
            own=[*config.own, *filter(None, [config.tmp])],
            tool_home=str(self._home.path),
        )

    def prepare(self, slot: Slot, logins: LoginCarrier) -> None:
        """Make what is missing, and give the tool its settings and login."""
        for path in self._writable:
            self._make(path)
        for path in self._readable:
            # If it were left missing, the agent could make it.
            route = follow(path)
            if is_within(route.real, self._exposed) or route.link_within(self._exposed):
                self._make(path)
        if (home := self._home) is None:
            return
        with _explained(home.path):
            for folder in (home.path.parent.parent, home.path.parent):
                folder.mkdir(exist_ok=True)
                folder.chmod(0o711)
            home.fill(slot.reported_session or slot.session)
            if login := home.login():
                own = self._folders.path(slot.lifecycle_uid, for_other_account=bool(self._ids))
                logins.begin(own, login)

    def _make(self, path: str) -> None:
        """Make a folder, or an empty file if the name has an extension."""
        with _explained(path):
            route = follow(path)
            route.check(self._exposed)
            real, account = Path(route.real), AccountFiles(self._ids)
            if not os.path.lexists(real):
                account.make_folder(real.parent if real.suffix else real)
                if real.suffix:
                    account.write(real, b"{}\n" if real.suffix == ".json" else b"")


@contextlib.contextmanager
def _explained(path: Path | str) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise start_error(str(refusal)) from None
    except (OSError, RecursionError) as error:
        what = f"cannot prepare {quoted(str(path))} for the sandboxed tool: {error}"
        raise start_error(what) from None
