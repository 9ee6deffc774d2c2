"""Running an agent as another Unix account of the host."""

import hashlib
import os
import pwd
from pathlib import Path

from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal.models.launch import Launch
from cotal.text import quoted


def other_account(launch: Launch) -> pwd.struct_passwd | None:
    """Return the account that the launch names, or None if it runs as the manager's own."""
    if (user := launch.user) is None:
        return None
    try:
        account = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, OverflowError):
        raise CotalError(Code.CANNOT_START, f"no such user: {quoted(user)}", "create it") from None
    if account.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        why = f"only a manager that is root can run an agent as {quoted(user)}"
        raise CotalError(Code.CANNOT_START, why, "leave `user` out")
    return account


def ids_of(account: pwd.struct_passwd) -> list[int]:
    return [account.pw_uid, account.pw_gid, *os.getgrouplist(account.pw_name, account.pw_gid)]


def creds_folder(home: Home) -> Path:
    """Return where other accounts get their credentials, since they may not enter the home."""
    return Path(f"/run/cotal-{hashlib.sha256(os.fsencode(home.root)).hexdigest()[:16]}")
