"""Variables whose values are left to the launch, so that they stay out of the fleet file.

While a file is converted, such a variable is marked in a text by a NUL on each side of its name.
No command or variable can hold a NUL. At the end, a mark becomes `${NAME}`: in `env` for
`expandEnv`, and in a command for the shell.
"""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence

from cotal.expansion import NAME

_MARK = re.compile(f"\0({NAME})\0")


def mark(name: str) -> str:
    return f"\0{name}\0"


def names_in(texts: Iterable[str]) -> list[str]:
    return sorted({name for text in texts for name in _MARK.findall(text)})


def filled_in(text: str, value_of: Callable[[str], str]) -> str:
    return _MARK.sub(lambda found: value_of(found[1]), text)


def for_expand_env(value: str) -> str:
    return _MARK.sub(r"${\1}", value.replace("$", "$$"))


def shell_word(word: str) -> str:
    if not _MARK.search(word):
        return shlex.quote(word)
    return '"' + _MARK.sub(r"${\1}", re.sub(r'[\\"$`]', r"\\\g<0>", word)) + '"'


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(shell_word, words))


def command(words: list[str], before: Sequence[str] = ()) -> str | list[str]:
    """Return the words, or a line for the shell if they have a mark or something runs `before`."""
    if not before and not names_in(words):
        return words
    return " && ".join([*before, f"exec {shell_line(words)}"])
