"""The folder that each lifecycle of a coding tool has for its hooks, settings and `cotal` command.

A sandboxed agent has one too, for the command alone.

The keeper restarts the tool without a manager, and the package may be replaced meanwhile. So the
folder holds copies, and lasts as long as the seat. Nothing is synced, since a power cut ends every
lifecycle. Another account may not enter the home, so its folders are under /run, which may be
mounted `noexec`: a script here is run by naming its interpreter.
"""

import contextlib
import functools
import importlib.metadata
import os
import shlex
import shutil
import sys
import sysconfig
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType

from cotal.home import Home
from cotal_manager.connectors.hooks import run
from cotal_manager.trust import accounts


class LaunchFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.bin = path / "bin"
        """This holds only `cotal`, so that no other program of ours gets onto the agent's PATH."""

    def write(self, name: str, text: str) -> Path:
        """Write a file, whose name may have slashes, and return its path."""
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def hook(self, module: ModuleType) -> str:
        """Install a module of `hooks/`, and return the shell line that gives it a hook's event.

        The tool itself must run the line. It prints nothing and exits 0, whatever happens.
        """
        source = Path(str(module.__file__))
        self.write(f"hooks/{source.name}", source.read_text(encoding="utf-8"))
        runner = self.write("hooks/run.py", Path(run.__file__).read_text(encoding="utf-8"))
        # Our own Python may be out of the account's reach, or be removed by an upgrade.
        search_path = f"{Path(sys.executable).resolve().parent}:/usr/local/bin:/usr/bin"
        python = shlex.join(["python3", "-I", "-S", "-B", str(runner), source.stem])
        script = f'PATH={shlex.quote(search_path)} {python} "$PPID" >/dev/null 2>&1\nexit 0\n'
        return shlex.join(["exec", "/bin/sh", str(self.write(f"hooks/{source.stem}.sh", script))])

    def give_to(self, ids: Sequence[int]) -> None:
        """Hand the folder to another account. Root must write nothing in it after that."""
        for path in (*self.path.rglob("*"), self.path):
            os.chown(path, ids[0], ids[1], follow_symlinks=False)


class LaunchFolders:
    def __init__(self, home: Home) -> None:
        self._own = home.root / "tools"
        self._others = Path(f"{accounts.creds_folder(home)}-tools")
        self.roots = (self._own, self._others)
        self._inherited = [*self._own.glob("[0-9a-f]*"), *self._others.glob("[0-9a-f]*")]
        """These are from earlier managers, until a keeper has said which lifecycles live."""
        self._roots_lock = threading.Lock()

    def path(self, uid: str, *, for_other_account: bool) -> Path:
        return (self._others if for_other_account else self._own) / uid

    def create(self, uid: str, *, for_other_account: bool) -> LaunchFolder:
        folder = LaunchFolder(self.path(uid, for_other_account=for_other_account))
        root = folder.path.parent
        with self._roots_lock:
            folder.path.mkdir(mode=0o700, parents=True)
        root.chmod(0o711)
        folder.bin.mkdir()
        (folder.bin / "cotal").symlink_to(root / "cotal")
        _link_command(root)
        return folder

    def remove(self, uid: str) -> None:
        for root in self.roots:
            if not os.access(f"{root}/{uid}", os.F_OK):
                continue
            shutil.rmtree(root / uid, ignore_errors=True)
            with self._roots_lock, contextlib.suppress(OSError):
                if os.listdir(root) == ["cotal"]:
                    shutil.rmtree(root)

    def adopt(self, live_uids: Collection[str]) -> None:
        """Remove inherited folders that have no seat, and give the rest this release's `cotal`."""
        for path in self._inherited:
            if path.name not in live_uids:
                self.remove(path.name)
        for root in {path.parent for path in self._inherited}:
            with contextlib.suppress(OSError):
                _link_command(root)
        self._inherited.clear()


def _link_command(root: Path) -> None:
    draft = root / f".cotal.{os.urandom(4).hex()}"
    draft.symlink_to(installed_command())
    draft.replace(root / "cotal")


@functools.cache
def installed_command() -> str:
    """Return where the installer put `cotal`, which need not be beside Python."""
    installed = importlib.metadata.files("cotal-manager") or ()
    listed = (os.path.normpath(file.locate()) for file in installed if file.name == "cotal")
    return next(listed, os.path.join(sysconfig.get_path("scripts"), "cotal"))
