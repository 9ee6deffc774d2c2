"""The `cotal` command. It chooses what to import, so its own imports are inside its functions."""

import os
import sys
from typing import TYPE_CHECKING

from cotal import collector, light
from cotal_cli import tree

if TYPE_CHECKING:
    import typer

_COMMON_WITH_A_VALUE = ("--home", "--creds", "--timeout")


def build(first_word: str = "") -> "typer.Typer":
    """Build the one command or group that `first_word` names, or else all of them."""
    with collector.loading():
        from cotal_cli import full_parser

        return full_parser.build(tree.leaves(first_word))


def main() -> None:
    if sys.argv[1:2] == ["up"]:
        from cotal import head_start

        head_start.prepare(sys.argv[2:])
    from cotal import entry

    if os.environ.get("_COTAL_COMPLETE"):
        entry.run(_build_for_completion(), "cotal")
    common, words = _split(sys.argv[1:])
    leaf = light_command(words)
    if leaf is not None and light.choose():
        _run_if_plain(leaf, common + words[len(leaf.path) :])
    entry.run(build("".join(words[:1])), "cotal")


def light_command(arguments: list[str]) -> tree.Leaf | None:
    """Return the command that the arguments name, if it is one that takes the light path."""
    words = _split(arguments)[1]
    named = (leaf for leaf in tree.leaves() if words[: len(leaf.path)] == leaf.path)
    return next((leaf for leaf in named if leaf.is_light), None)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Return the common options that stand before the command's name, and the rest."""
    count = 0
    while count < len(words):
        if words[count] in _COMMON_WITH_A_VALUE:
            count += 2
        elif words[count] == "--json" or words[count].partition("=")[0] in _COMMON_WITH_A_VALUE:
            count += 1
        else:
            break
    return words[:count], words[count:]


def _run_if_plain(leaf: tree.Leaf, words: list[str]) -> None:
    """Run the command and exit, or return, with nothing done, if its words need Typer."""
    with collector.loading():
        from cotal import entry
        from cotal_cli import quick_parser

        given = quick_parser.parse(leaf.load(), words)
    if given is not None:
        entry.run_function(lambda _: leaf.run(given, []), "cotal")


def _build_for_completion() -> "typer.Typer":
    """Build only the commands that the line in the shell can still be about."""
    if os.environ["_COTAL_COMPLETE"] == "complete_bash":
        line, position = os.environ.get("COMP_WORDS", ""), os.environ.get("COMP_CWORD", "")
        finished = line.split()[1 : int(position) if position.isdecimal() else None]
    else:
        line = os.environ.get("_TYPER_COMPLETE_ARGS", "")
        finished = line.split()[1 : None if line.endswith(" ") else -1]
    words = _split(finished)[1]
    leaves = tree.leaves("".join(words[:1]))
    if any(mark in line for mark in "'\"\\"):  # The shell's words may differ from these.
        return build()
    with collector.loading():
        if not words or all(leaf.is_light for leaf in leaves):
            light.choose()
        from cotal_cli import full_parser

        return full_parser.build(leaves, only_names=not words)
