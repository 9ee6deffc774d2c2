"""The `cotal` command. It chooses what to import, so its own imports are inside its functions."""

import os
import sys
from typing import TYPE_CHECKING

from cotal import collector, light
from cotal_cli import tree

if TYPE_CHECKING:
    import typer


def build(first_word: str = "") -> "typer.Typer":
    """Build the one command or group that `first_word` names, or else all of them."""
    with collector.loading():
        from cotal_cli import full_parser

        return full_parser.build(tree.leaves(first_word))


def main() -> None:
    try:
        _load_and_run()
    except KeyboardInterrupt:
        sys.exit(130)  # Ctrl-C came while the command was still loading.


def _load_and_run() -> None:
    if sys.argv[1:2] == ["up"]:
        from cotal import head_start

        head_start.prepare(sys.argv[2:])
    from cotal import entry

    is_completing = bool(os.environ.get("_COTAL_COMPLETE"))
    common, words = tree.split_common(_complete_if_plain() if is_completing else sys.argv[1:])
    leaf = tree.find(words)
    if not is_completing and leaf is not None and leaf.is_light and light.choose():
        _run_if_plain(leaf, common + words[len(leaf.path) :])
    entry.run(build("".join(words[:1])), "cotal")


def _run_if_plain(leaf: tree.Leaf, words: list[str]) -> None:
    """Run the command and exit, or return, with nothing done, if its words need Typer."""
    with collector.loading():
        from cotal import entry
        from cotal_cli import quick_parser

        given = quick_parser.parse(leaf.load(), words)
    if given is not None:
        entry.run_function(lambda _: leaf.run(given, []), "cotal")


def _complete_if_plain() -> list[str]:
    """Complete the shell's line and exit. If that needs Typer, return the words that are known."""
    from cotal_cli import quick_completion

    quick_completion.drop_equals_signs()
    line = quick_completion.line_in_the_shell()
    if line is None:
        return []
    exit_code = quick_completion.complete(line)
    if exit_code is not None:
        sys.exit(exit_code)
    return line.finished
