"""Scopes that have a path in common must be found to; the usual ones that have none, not."""

from fnmatch import fnmatchcase
from itertools import product

import pytest

from cotal_manager.features.tasks.scopes import may_overlap

NAMES = ["a", "b", "ab", "ba", "aab"]
PATTERNS = {p: p for p in ("a", "b", "ab", "*", "a*", "*b", "a*b", "?", "?b", "[ab]", "[!a]a")}
PATTERNS |= {"{a,b}": "[ab]", "a{b,ab}": "a*b"}


def covers(scope, path):
    if not scope or scope[0] == "**":
        return not scope or any(covers(scope[1:], path[n:]) for n in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[0], PATTERNS[scope[0]]) and covers(scope[1:], path[1:])


def test_no_overlap_is_missed():
    paths = list(product(NAMES, repeat=3))
    scopes = [scope for n in (1, 2) for scope in product([*PATTERNS, "**"], repeat=n)]
    covered = {"/".join(s): {path for path in paths if covers(s, path)} for s in scopes}
    for a, b in product(covered, repeat=2):
        assert may_overlap(a, b) or not covered[a] & covered[b], (a, b)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("src/**", "docs/**", False),
        ("src/a.py", "src/b.py", False),
        ("src/*.py", "src/*.md", False),
        ("src/*.py", "src/lib/a.py", False),
        ("src/api*", "src/web*", False),
        ("src", "srcs", False),
        ("{src/a,docs}/x", "docs/x", True),
        ("/work/src", "src", True),
    ],
)
def test_everyday_scopes(a, b, expected):
    assert may_overlap(a, b) == may_overlap(b, a) == expected
