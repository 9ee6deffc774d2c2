"""Read a plainly written command line from a command's own signature, without importing Typer.

It refuses nothing. Whenever it is not sure, it returns None, and Typer reads the line instead.
Nothing has run by then.
"""

from typing import Any, get_args

from cotal_cli.invocation import COMMON_OPTIONS, Argument, Function, Option

_SINGLE = (str, str | None)
_NUMBER = (int, int | None)
_SEVERAL = (list[str], list[str] | None)


def parse(command: Function, words: list[str]) -> dict[str, Any] | None:
    """Return the parameters that `words` give. The others are left to their defaults."""
    own = {name: kind for name, kind in command.__annotations__.items() if get_args(kind)}
    own.pop("return", None)
    declared = {name: get_args(kind) for name, kind in (own | COMMON_OPTIONS).items()}
    try:
        given, positional = _options(declared, words)
        given |= _arguments(declared, positional)
    except (LookupError, ValueError):
        return None
    required = list(own)[: len(own) - len(command.__defaults__ or ())]
    return given if all(name in given for name in required) else None


def _options(declared: dict[str, Any], words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the options' values, and the words that are no part of an option."""
    by_flag = {
        flag: (name, kind)
        for name, (kind, how) in declared.items()
        if isinstance(how, Option)
        for flag in how.flags
    }
    given: dict[str, Any] = {}
    positional: list[str] = []
    left = list(words)
    while left:
        word = left.pop(0)
        if word == "--":
            return given, positional + left
        if word == "-" or not word.startswith("-"):
            positional.append(word)
            continue
        flag, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        name, kind = by_flag[flag]
        if kind is bool and not equals:
            given[name] = True
        elif kind in _SEVERAL:
            given.setdefault(name, []).append(value if equals else left.pop(0))
        else:
            given[name] = _converted(kind, value if equals else left.pop(0))
    return given, positional


def _arguments(declared: dict[str, Any], words: list[str]) -> dict[str, Any]:
    arguments = [(n, kind) for n, (kind, how) in declared.items() if isinstance(how, Argument)]
    given: dict[str, Any] = {}
    while words:
        name, kind = arguments.pop(0)
        if declared[name][1].settings.keys() - {"autocompletion"}:
            raise ValueError("Typer has more to check")
        if kind in _SEVERAL and not arguments:
            return given | {name: words}
        given[name], words = _converted(kind, words[0]), words[1:]
    return given


def _converted(kind: Any, word: str) -> str | int:
    if kind not in (*_SINGLE, *_NUMBER):
        raise ValueError("only Typer can convert this")
    return int(word) if kind in _NUMBER else word
