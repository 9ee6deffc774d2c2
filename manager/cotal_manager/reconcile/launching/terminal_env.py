"""The variables that a program on a terminal expects, as a terminal emulator or tmux sets them."""

import os
import pwd
from collections.abc import Mapping

_OF_ANOTHER_TERMINAL = ("LC_TERMINAL", "LC_TERMINAL_VERSION")
"""iTerm2 names itself in these, so that ssh passes them on."""
_NOT_SHELLS = ("", "nologin", "false")


def account_of(uid: int) -> pwd.struct_passwd | None:
    """Return the uid's account, which in a container it may lack. This may block."""
    try:
        return pwd.getpwuid(uid)
    except KeyError:
        return None


def on_terminal(inherited: Mapping[str, str], account: pwd.struct_passwd | None) -> dict[str, str]:
    """Describe the agent's own terminal, and not the one in which the manager was started."""
    variables = {k: v for k, v in inherited.items() if k not in _OF_ANOTHER_TERMINAL}
    variables |= {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    # The screen is always read as UTF-8, but a service manager often gives no locale.
    variables["LANG"] = variables.get("LANG") or "C.UTF-8"
    if account is not None:
        variables["LOGNAME"] = account.pw_name
        if os.path.basename(account.pw_shell) not in _NOT_SHELLS:
            variables["SHELL"] = account.pw_shell
    return variables
