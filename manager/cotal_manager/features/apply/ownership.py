"""Which agents belong to a fleet file that has no `name`, and so is known by its path.

Links give one file several paths, and a `current` link gives one path a new file at each release.
An agent stores the path that its file was last applied by, so any of these may be found:

- The path as it is typed now.
- Another path that leads to the same file.
- The real path of an earlier release's copy. The first release stored only real paths.

The last is a guess, and a wrong one would hand a fleet to another file. So it needs all of these:
the typed path has a link, the two real paths differ in one folder behind that link, that folder
looks like a release, and the two fleets have an agent's name in common.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from cotal.models.fleet import Fleet
from cotal.paths import in_real_folder

_VERSION = re.compile(r"[0-9a-f]*[0-9][0-9a-f._-]*")
"""This matches a number, a version, a date or a commit's id."""


@dataclass(frozen=True)
class Owner:
    """A fleet's id, with the earlier ids that its agents may still have."""

    id: str
    earlier: frozenset[str] = frozenset()

    def owns(self, fleet: str) -> bool:
        return fleet == self.id or fleet in self.earlier


def identify(fleet: Fleet, known: Mapping[str, set[str]]) -> Owner:
    """`known` has the groups of each fleet in the store. This follows links, and so may block."""
    if not os.path.isabs(fleet.id):
        return Owner(fleet.id)
    # A program that builds its own `Fleet` gives no `real_id`.
    real = fleet.real_id or in_real_folder(fleet.id)
    names = {group.name for group in fleet.groups}
    others = {other: in_real_folder(other) for other in known if os.path.isabs(other)}
    same_file = sorted(other for other, its_real in others.items() if real in (other, its_real))
    releases = [
        other
        for other, its_real in others.items()
        if other == its_real and names & known[other] and is_another_release(other, fleet.id, real)
    ]
    # A path through a link outlasts the real one, so applying by the real one does not replace it.
    linked = [other for other in same_file if other != real and fleet.id == real]
    chosen = linked[0] if linked else fleet.id
    return Owner(chosen, frozenset({*same_file, *releases} - {chosen}))


def is_another_release(other: str, typed: str, real: str) -> bool:
    """Return True if a link in `typed`, which now leads to `real`, may have led to `other`."""
    link, target, theirs = (list(PurePath(path).parts) for path in (typed, real, other))
    while link and target and theirs and link[-1] == target[-1] == theirs[-1]:
        del link[-1], target[-1], theirs[-1]
    if len(target) != len(theirs) or not link:
        return False
    differing = [at for at, name in enumerate(target) if name != theirs[at]]
    if len(differing) != 1 or link[-1] == target[-1]:
        return False
    (at,) = differing
    numbered_alike = _VERSION.sub("0", target[at]) == _VERSION.sub("0", theirs[at])
    # Numbers alone prove nothing, since `site1` and `site2` may be two customers.
    is_release_link = link[-1] == "current" or target[at].startswith(link[-1])
    return target[at - 1] == "releases" or (numbered_alike and is_release_link)
