"""See through the shell that runs a command such as `cd app && gunicorn shop:app`.

Debian's `sh -c` stays, as the program's parent. It would take the signals that are meant for the
program, and its pid would be in `LISTEN_PID`. A *plain* line only runs programs in turn, so its
shell has no part of its own. With a trap, a loop or a `&`, the shell is the program.
"""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cotal_keeper import procfs
from cotal_keeper.procfs import ProcessInfo

_SHELLS = ("sh", "dash", "bash")
_TOKEN = re.compile(
    r"""
    (?P<blank> [ \t]+ | \\\n | \#[^\n]* )
    | (?P<joint> && | \|\| | [;|\n] )
    | (?P<word> (?: '[^']*' | "(?:\\.|[^"\\])*+" | \\. | \$\([^()]*\) | `[^`]*` | [<>]&
                  | (?!<<)[^\s'"\\;&|()`] )++ )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_NOT_PLAIN = re.compile(r"if|for|while|until|case|function|trap|wait|eval|[{!]")
_BUILT_IN = re.compile(r"exec|exit|cd|read|set|unset|export|source|command|ulimit|umask|[.:]")


class _Command(NamedTuple):
    program: str
    offset: int
    is_piped_into: bool


def with_exec(argv: Sequence[str]) -> list[str]:
    """Return the arguments, changed so that a plain line's last program replaces its shell."""
    last = _last_command(argv)
    if last is None or last.is_piped_into or _BUILT_IN.fullmatch(last.program):
        return list(argv)
    line = argv[2]
    return [*argv[:2], f"{line[: last.offset]}exec {line[last.offset :]}", *argv[3:]]


def is_plain_shell(pid: int) -> bool:
    return _last_command(procfs.arguments_of(pid)) is not None


def main_process(root: ProcessInfo, others: Iterable[ProcessInfo]) -> ProcessInfo:
    """Return `root` or, if that is a plain line's shell, its eldest child among `others`."""
    if not is_plain_shell(root.pid):
        return root
    children = (each for each in others if each.parent == root.pid and not each.zombie)
    return min(children, key=lambda child: (child.birth, child.pid), default=root)


def _last_command(argv: Sequence[str]) -> _Command | None:
    """Return the last command of `sh -c LINE`, or None for anything but a plain line."""
    is_shell = len(argv) >= 3 and os.path.basename(argv[0]) in _SHELLS
    if not is_shell or not re.fullmatch("-[a-z]*c[a-z]*", argv[1]):
        return None
    last, joint = None, ";"
    for token in _TOKEN.finditer(argv[2]):
        if token.lastgroup is None:
            return None
        if token.lastgroup == "joint":
            joint = joint or token[0]
        elif token.lastgroup == "word" and joint and not _ASSIGNMENT.match(token[0]):
            if _NOT_PLAIN.fullmatch(token[0]):
                return None
            last, joint = _Command(token[0], token.start(), joint == "|"), ""
    return last
