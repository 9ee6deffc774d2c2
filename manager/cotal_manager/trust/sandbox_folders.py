"""The folder that each sandboxed lifecycle has for its /tmp, and for a copy of its credential.

A renewal replaces the credential's file, so the sandbox must be shown a folder that holds nothing
else. Another account may not enter the home, so its folders are under /var/lib.
"""

import os
from pathlib import Path

from cotal.home import Home
from cotal_manager.trust import accounts

OTHER_ACCOUNTS = Path("/var/lib/cotal-sandboxes")


class SandboxFolders:
    def __init__(self, home: Home) -> None:
        self.roots = (home.root / "sandboxes", OTHER_ACCOUNTS / accounts.creds_folder(home).name)

    def path(self, uid: str, *, for_other_account: bool) -> Path:
        return self.roots[for_other_account] / uid

    def tool_homes(self, *, for_other_account: bool) -> Path:
        """Return where coding tools keep their sessions, which outlast a lifecycle."""
        return self.roots[for_other_account] / "tools"

    def create(self, uid: str, owner: int | None) -> Path:
        """Make the folder, unless it is there. Its account can replace only what is in tmp."""
        folder = self.path(uid, for_other_account=owner is not None)
        (folder / "creds").mkdir(parents=True, exist_ok=True)
        (folder / "tmp").mkdir(mode=0o700, exist_ok=True)
        if owner is not None:
            for above in (OTHER_ACCOUNTS, folder.parent, folder, folder / "creds"):
                above.chmod(0o711)
            os.chown(folder / "tmp", owner, -1)
        return folder

    def of(self, uid: str) -> list[Path]:
        """Return the folders that the lifecycle has now, which for most is none."""
        return [root / uid for root in self.roots if os.access(f"{root}/{uid}/", os.F_OK)]

    def present(self) -> list[Path]:
        return [path for root in self.roots for path in root.glob("[0-9a-f]*")]
