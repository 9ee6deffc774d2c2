"""Which aliases a command is about. A replica set's name stands for its replicas."""

import re
from collections.abc import Callable, Iterable

from cotal.errors import Code, CotalError
from cotal.models import messages
from cotal_manager.features.agents import views
from cotal_manager.lifecycle.planner import Observation
from cotal_manager.lifecycle.rows import Member, Spec
from cotal_manager.store.rows import Store

Skip = Callable[[Observation], bool]

_READS_PER_LISTING = 16
"""For more names than this, one listing of the sets is quicker than a read for each."""


def member_of(seen: Observation) -> Member | None:
    return seen.spec.member if isinstance(seen.spec, Spec) else None


def is_surplus_or_gone(seen: Observation) -> bool:
    member = member_of(seen)
    return views.is_gone(seen) or (member is not None and member.surplus and views.is_stopped(seen))


def is_stopped_on_purpose(seen: Observation) -> bool:
    """True if it is stopped, and not only set aside until its set's next roll."""
    member = member_of(seen)
    is_set_aside = member is not None and member.is_set_aside and not views.is_gone(seen)
    return views.is_stopped(seen) and not is_set_aside


def in_order(aliases: Iterable[str]) -> list[str]:
    """Sort the aliases so that `worker-2` comes before `worker-10`."""
    return sorted(aliases, key=lambda alias: re.sub("[0-9]+", lambda n: n[0].zfill(9), alias))


async def select(
    store: Store, request: messages.Selection, skip: Skip, *, refuse_empty: bool = False
) -> list[str]:
    if not request.all:
        return await expand(store, request.names, skip, refuse_empty=refuse_empty)
    return in_order(seen.alias for seen in await every_name(store) if not skip(seen))


async def every_name(store: Store) -> list[Observation]:
    """Observe every alias from its rows alone. Removed and retired ones may be left out."""
    listing = await store.listing()
    return listing.observe({}, None, listing.stopped)


async def expand(
    store: Store, names: list[str], skip: Skip, *, refuse_empty: bool = False
) -> list[str]:
    """Replace each set's name by its replicas. `skip` applies to those, never to a named alias."""
    replicas: dict[str, list[str]] = {name: [] for name in await sets_among(store, names)}
    if replicas:
        for seen in await every_name(store):
            member = member_of(seen)
            if member is not None and member.group in replicas and not skip(seen):
                replicas[member.group].append(seen.alias)
    empty = next((name for name, found in replicas.items() if not found), None)
    if refuse_empty and empty:
        remedy = f"see `cotal ps --all`, or run `cotal scale {empty} 1`"
        raise CotalError(Code.NOT_FOUND, f"the set {empty} has no replicas for that", remedy)
    return list(dict.fromkeys(a for name in names for a in in_order(replicas.get(name, [name]))))


async def sets_among(store: Store, names: list[str]) -> list[str]:
    if len(names) > _READS_PER_LISTING:
        return sorted((await store.sets.scan()).keys() & names)
    return [name for name in names if (await store.sets.read(name)).row is not None]
