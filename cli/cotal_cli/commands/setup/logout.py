"""Whether processes that are started from here will be killed when the user logs out."""

import contextlib
import pwd
import re
import shlex
from pathlib import Path

from cotal_cli.commands.setup import ask_systemd

OWN_CGROUP = Path("/proc/self/cgroup")
LINGER_FOLDER = Path("/var/lib/systemd/linger")

_USE_UNITS = "run it under systemd with `cotal service install`"


def lingers(user: str) -> bool:
    return (LINGER_FOLDER / user).exists()


def warning() -> str | None:
    """Return a warning if a fleet that this process starts will end at logout."""
    try:
        cgroup = OWN_CGROUP.read_text(errors="replace")
    except OSError:
        return None
    # The session's owner decides, who under sudo is not the user of this process.
    found = re.search(r"/user-(\d+)\.slice/(session-\w+\.scope|user@\d+\.service)", cgroup)
    if found is None:
        return None
    uid, in_session = int(found[1]), found[2].startswith("session-")
    user = _name_of(uid)
    if in_session and _logind_kills(user, uid):
        why = "logind kills what a login session has started (KillUserProcesses)"
        return f"this fleet will end at logout, since {why}; {_USE_UNITS}"
    if not in_session and not lingers(user):
        remedy = f"run `loginctl enable-linger {shlex.quote(user)}`, or {_USE_UNITS}"
        return f"this fleet will end at logout, since lingering is off; {remedy}"
    return None


def _name_of(uid: int) -> str:
    with contextlib.suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _logind_kills(user: str, uid: int) -> bool:
    """Apply the rules of logind.conf(5). Lingering does not spare a session's processes."""
    found = ask_systemd.logind_properties("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")
    if found is None:
        return False
    kills_everyone, only, excluded = found
    if user in excluded or (uid == 0 and not excluded):
        return False
    return user in only if only else bool(kills_everyone)
