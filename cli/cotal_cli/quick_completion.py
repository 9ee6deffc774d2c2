"""Complete a command's or an agent's name in a shell, without importing Typer.

Typer completes everything else, such as options, and any line that has quotes in it.
"""

import os
import textwrap
from pathlib import Path
from typing import NamedTuple

from cotal import light
from cotal_cli import tree

_SHELLS = ("bash", "zsh", "fish")
_HELP_WIDTH = 45

_Choices = dict[str, str]
"""Each word that fits has its help, which may be empty."""


class Line(NamedTuple):
    shell: str
    finished: list[str]
    """These are the words between the program's name and the one that is being typed."""
    incomplete: str


def drop_equals_signs() -> None:
    """Bash makes three words of `--home=DIR`. Make that `--home DIR`, for Typer as well."""
    words, dropped = os.environ.get("COMP_WORDS", "").split("\n"), []
    for index in range(len(words) - 1, 0, -1):
        if words[index] == "=" and words[index - 1].startswith("--"):
            dropped.append(index)
            del words[index]
    if dropped:
        position = int(os.environ["COMP_CWORD"])
        os.environ["COMP_CWORD"] = str(position - sum(index < position for index in dropped))
        os.environ["COMP_WORDS"] = "\n".join(words)


def line_in_the_shell() -> Line | None:
    """Read the variables that the scripts of `cotal completion` set."""
    shell = os.environ["_COTAL_COMPLETE"].removeprefix("complete_")
    text = os.environ.get("COMP_WORDS" if shell == "bash" else "_TYPER_COMPLETE_ARGS", "")
    if shell not in _SHELLS or any(mark in text for mark in "'\"\\"):
        return None
    words = text.split()
    position = len(words) if text.endswith(" ") else max(len(words) - 1, 1)
    if shell == "bash":
        position = int(os.environ["COMP_CWORD"])
    return Line(shell, words[1:position], "".join(words[position : position + 1]))


def complete(line: Line) -> int | None:
    """Print what fits, as the shell's script expects it, and return the exit code.

    Return None, with nothing printed, to leave the line to Typer.
    """
    choices = _choices(line) if line.incomplete[:1].isalnum() or not line.incomplete else None
    if choices is None:
        return None
    if line.shell == "bash":
        print("\n".join(choices))
    elif line.shell == "zsh":
        described = "\n".join(":".join(map(_for_zsh, filter(None, c))) for c in choices.items())
        print(f"_arguments '*: :(({described}))'" if choices else "_files")
    elif os.environ.get("_TYPER_COMPLETE_FISH_ACTION") == "is-args":
        return 0 if choices else 1
    else:
        print("\n".join("\t".join(filter(None, choice)) for choice in choices.items()))
    return 0


def _choices(line: Line) -> _Choices | None:
    common, words = tree.split_common(line.finished)
    if not words or (len(words) == 1 and words[0] in tree.GROUPS):
        lacks_a_value = "".join(line.finished[-1:]) in tree.COMMON_WITH_A_VALUE
        return None if lacks_a_value else _commands(words, line)
    leaf = tree.find(words)
    if leaf is None:
        return None
    light.choose()  # Any command can be imported like that, though not every one can run.
    from cotal_cli import quick_parser

    names = quick_parser.complete(leaf.load(), common + words[len(leaf.path) :], line.incomplete)
    return None if names is None else dict.fromkeys(names, "")


def _commands(before: list[str], line: Line) -> _Choices:
    found = {}
    for leaf in tree.leaves("".join(before)):
        word = leaf.path[len(before)]
        if word.startswith(line.incomplete) and word not in found:
            is_group = not before and leaf.group is not None
            about = (
                "" if line.shell == "bash" else tree.GROUPS[word][1] if is_group else _help(leaf)
            )
            found[word] = _first_sentence(about)
    return found


def _help(leaf: tree.Leaf) -> str:
    """Read a command's docstring from its source, which is much quicker than importing it."""
    file = Path(__file__).parent / "commands" / f"{leaf.module.replace('.', '/')}.py"
    source = file.read_text(encoding="utf-8")
    return source.partition(f"async def {leaf.function}(")[2].split('"""')[1]


def _first_sentence(text: str) -> str:
    sentence, stop, _ = f"{' '.join(text.split())} ".partition(". ")
    return textwrap.shorten(sentence + stop, _HELP_WIDTH, placeholder="...", break_on_hyphens=False)


def _for_zsh(text: str) -> str:
    escapes = {'"': '""', "'": "''", "$": r"\$", "`": r"\`", ":": r"\\:"}
    return '"' + "".join(escapes.get(character, character) for character in text) + '"'
