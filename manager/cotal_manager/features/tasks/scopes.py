"""Whether two scopes may have a path in common. In doubt they may. No I/O."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

_WILD = re.compile(r"[*?\[{\\].*[*?\]}]|[*?]|[\[{\\].*")
"""From a name's first special character to its last."""


def clash(ours: Iterable[str], theirs: Iterable[str]) -> tuple[str, str] | None:
    return next(((a, b) for a in ours for b in theirs if may_overlap(a, b)), None)


@lru_cache(maxsize=4096)
def may_overlap(a: str, b: str) -> bool:
    """Any name may be a folder's, so a scope also covers all that is under what it matches."""
    if a.startswith("/") != b.startswith("/"):
        return True  # Nothing says where the relative one starts.
    for x, y in zip(a.split("/"), b.split("/"), strict=False):
        if _spans_folders(x) or _spans_folders(y):
            return True
        if not _may_match(x, y):
            return False
    return True


def _spans_folders(name: str) -> bool:
    return "**" in name or name.count("{") != name.count("}")


def _may_match(x: str, y: str) -> bool:
    for pattern, other in ((x, y), (y, x)):
        if not _WILD.search(other) and not set(pattern) & set("{[\\"):
            return fnmatchcase(other, pattern)
    (x_start, x_end), (y_start, y_end) = _fixed_ends(x), _fixed_ends(y)
    starts = x_start.startswith(y_start) or y_start.startswith(x_start)
    return starts and (x_end.endswith(y_end) or y_end.endswith(x_end))


def _fixed_ends(name: str) -> tuple[str, str]:
    wild = _WILD.search(name)
    return (name[: wild.start()], name[wild.end() :]) if wild else (name, name)
