"""Gives each imported agent a valid name that collides with no other."""

import re
import unicodedata
from collections import Counter

from cotal.text import is_alias, quoted
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult

# An alias has up to 63 characters. This leaves room for `_4096` and a replica's `-4096`.
_STEM_LENGTH = 53


def assign(result: ImportResult) -> dict[str, ImportedAgent]:
    """Return the agents by their new names, in the file's order.

    Names that are valid as typed are reserved first, so a corrected name never displaces one.
    """
    used = _UsedNames()
    aliases: dict[int, str] = {}
    for index, agent in enumerate(result.agents):
        if _is_valid(agent) and used.reserve(agent.name, agent):
            aliases[index] = agent.name
    tries: Counter[str] = Counter()
    for index, agent in enumerate(result.agents):
        if index in aliases:
            continue
        alias = stem = _stem(agent.name)
        while not used.reserve(alias, agent):
            tries[stem] += 1
            # The suffix is `_2`, because `-2` is how a replica is named.
            alias = f"{stem}_{tries[stem] + 1}"
        aliases[index] = alias
        why = (
            "is taken by another agent or its replicas" if _is_valid(agent) else "is not valid here"
        )
        result.note(
            agent.location, f"{agent.name}.name", f"{quoted(agent.name)} {why}; named {alias}"
        )
    return {aliases[index]: agent for index, agent in enumerate(result.agents)}


class _UsedNames:
    """The names given out so far. A replica set owns every NAME-N, since it can be scaled."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._sets: set[str] = set()
        self._numbered: set[str] = set()

    def reserve(self, alias: str, agent: ImportedAgent) -> bool:
        """Reserve `alias` for the agent, or return False if it collides with an earlier name."""
        owner, _, number = alias.rpartition("-")
        is_set = agent.replicas is not None
        if alias in self._names or (is_set and alias in self._numbered):
            return False
        if number.isdigit():
            if owner in self._sets:
                return False
            self._numbered.add(owner)
        self._names.add(alias)
        if is_set:
            self._sets.add(alias)
        return True


def _is_valid(agent: ImportedAgent) -> bool:
    longest = agent.name if agent.replicas is None else f"{agent.name}-{agent.replicas}"
    return is_alias(agent.name) and is_alias(longest)


def _stem(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).casefold()
    unaccented = "".join(c for c in letters if not unicodedata.combining(c))
    return re.sub(r"[^a-z0-9_-]+", "-", unaccented).strip("-_")[:_STEM_LENGTH] or "agent"
