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
    declared = _declared(command)
    try:
        given, positional = _options(declared, words)
        given |= _arguments(declared, positional)
    except (LookupError, ValueError):
        return None
    own = [name for name in declared if name not in COMMON_OPTIONS]
    required = own[: len(own) - len(command.__defaults__ or ())]
    return given if all(name in given for name in required) else None


def complete(command: Function, words: list[str], incomplete: str) -> list[str] | None:
    """Return what fits after `words`, if an argument comes there that knows how to complete."""
    declared = _declared(command)
    try:
        given, positional = _options(declared, words)
        *_, last = _arguments(declared, [*positional, incomplete])
        completer = declared[last][1].settings["autocompletion"]
    except (LookupError, ValueError):
        return None
    names: list[str] = completer(incomplete, given.get("home"), given.get("creds"))
    return names


def _declared(command: Function) -> dict[str, Any]:
    """Return each parameter's type, and its `Option` or `Argument`."""
    own = list(command.__annotations__.items())[1:]
    return {n: get_args(kind) for n, kind in [*own, *COMMON_OPTIONS.items()] if n != "return"}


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
