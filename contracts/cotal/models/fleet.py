"""A fleet as `apply` takes it, and what `apply` and `scale` answer."""

import difflib
from collections.abc import Iterable, Mapping
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal, Self

from cotal.addresses import canonical
from cotal.models.base import MAX_FLEET_BYTES as MAX_FLEET_BYTES  # Released under this name too.
from cotal.models.base import Alias, Count, Wire
from cotal.models.launch import MAX_ENV_FILES, MAX_GRACE_MS, Launch, Text
from cotal.models.library import Field, model_validator
from cotal.models.streams import MAX_DECLARED, BucketSpec, StreamChange, StreamName, StreamSpec
from cotal.text import is_alias

MAX_AGENTS = 4096
MAX_AFTER = 64

Replicas = Annotated[int, Field(ge=0, le=MAX_AGENTS)]


def aliases_of(name: str, replicas: int | None) -> list[str]:
    return [name] if replicas is None else [f"{name}-{n}" for n in range(1, replicas + 1)]


class RealPaths(Wire):
    """A launch's paths, with the links that lead to its fleet file followed by the caller."""

    cwd: Text
    env_files: Annotated[list[Text], Field(max_length=MAX_ENV_FILES)]


class Group(Wire):
    """One entry under a file's `agents`: a single agent or, with `replicas`, a replica set."""

    name: Alias
    launch: Launch
    replicas: Replicas | None = None
    after: Annotated[list[Alias], Field(max_length=MAX_AFTER)] = Field(default_factory=list)
    order_only: Literal[True] | None = None
    stagger_ms: Annotated[int, Field(ge=0, le=MAX_GRACE_MS)] = 0
    real: RealPaths | None = None
    """This is set if the launch's paths are relative to a file that was reached through a link."""

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.launch.schedule is not None and (self.replicas is not None or self.stagger_ms):
            key = "stagger" if self.replicas is None else "replicas"
            raise ValueError(f"each tick of a `schedule` runs one job, so leave out `{key}`")
        if self.launch.schedule is not None and self.order_only:
            raise ValueError(
                "a `schedule` has no place in the order of starts; leave out `orderOnly`"
            )
        return self

    @property
    def aliases(self) -> list[str]:
        return aliases_of(self.name, self.replicas)


class Fleet(Wire):
    id: Annotated[Text, Field(min_length=1, max_length=4096)]
    """The id is the file's `name`, or its path. A fleet touches only the agents with its id."""
    groups: Annotated[list[Group], Field(max_length=MAX_AGENTS)]
    real_id: Annotated[Text, Field(min_length=1, max_length=4096)] | None = None
    """If the id is a path through a link, this is where it leads on the caller's machine."""
    buckets: Annotated[dict[Alias, BucketSpec], Field(max_length=MAX_DECLARED)] | None = None
    streams: Annotated[dict[StreamName, StreamSpec], Field(max_length=MAX_DECLARED)] | None = None

    @property
    def has_links(self) -> bool:
        return self.real_id is not None or any(group.real for group in self.groups)

    def with_real_paths(self) -> "Fleet":
        """Return the fleet as the first release read it, for a manager that cannot follow links."""
        groups = []
        for group in self.groups:
            launch = Launch.model_validate(dict(group.launch) | dict(group.real or ()))
            groups.append(group.model_copy(update={"launch": launch, "real": None}))
        is_path = self.id.startswith("/")  # A program may have given a loaded fleet a name.
        real_id = self.real_id if self.real_id and is_path else self.id
        return Fleet(id=real_id, groups=groups, buckets=self.buckets, streams=self.streams)

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        replicas = {group.name: group.replicas for group in self.groups}
        if len(replicas) < len(self.groups):
            raise ValueError("two agents have the same name")
        after = {group.name: group.after for group in self.groups}
        if found := [
            *name_problems(replicas),
            *order_problems(after),
            *socket_problems(self.groups),
        ]:
            raise ValueError("; ".join(f"{name}: {problem}" for name, problem in found))
        return self


def name_problems(replicas: Mapping[str, int | None]) -> Iterable[tuple[str, str]]:
    total = 0
    for name, count in replicas.items():
        total += 1 if count is None else count
        if total > MAX_AGENTS:
            yield name, f"it takes the fleet over the limit of {MAX_AGENTS} agents"
            return
        if count is not None and is_alias(name) and not is_alias(f"{name}-{count}"):
            yield name, "with a replica's number, its name is longer than 63 characters"
        owner, _, number = name.rpartition("-")
        if replicas.get(owner) is not None and number.isdigit():
            yield name, f"that is the name of a replica of {owner}"


def socket_problems(groups: Iterable[Group]) -> Iterable[tuple[str, str]]:
    """Find two agents on one address. They would each get some of its connections."""
    owners: dict[object, str] = {}
    for group in groups:
        placement = group.launch.on, frozenset((group.launch.labels or {}).items())
        for address in group.launch.sockets or ():
            owner = owners.setdefault((canonical(address), placement), group.name)
            if owner != group.name:
                yield group.name, f"{owner} has the socket {address} too"


def order_problems(after: Mapping[str, list[str]]) -> Iterable[tuple[str, str]]:
    unknown = 0
    for name, others in after.items():
        for other in others:
            if other not in after:
                # Comparing with every name is slow, so only the first few get a suggestion.
                unknown += 1
                close = difflib.get_close_matches(other, after, n=1) if unknown < 10 else []
                hint = f"; did you mean {close[0]}?" if close else ""
                yield name, f"`after` names {other}, which is not in this fleet{hint}"
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield cycle[0], f"`after` forms a cycle: {' -> '.join(cycle)}"


class ApplyInput(Wire):
    fleet: Fleet
    dry_run: bool = False
    prune: bool = False
    adopt: bool = False


class ScaleInput(Wire):
    name: Alias
    replicas: Replicas


class Action(StrEnum):
    CREATE = "create"
    REPLACE = "replace"
    """The agent is stopped, and launched again with the changed settings."""
    UPDATE = "update"
    """The stored spec changes, and no process is touched."""
    STOP = "stop"
    REMOVE = "remove"
    KEEP = "keep"
    """The agent is no longer in the file, and is left alone without `--prune`."""
    UNCHANGED = "unchanged"


class Change(Wire):
    name: str
    group: str
    action: Action
    fields: list[str] = Field(default_factory=list)
    stopped: bool = False
    """True if the agent was stopped on purpose, and stays stopped."""


class Applied(Wire):
    fleet: str
    dry_run: bool
    changes: list[Change]
    streams: list[StreamChange] | None = None
    """These are the changes to buckets and streams, if the fleet has any."""


class Progress(Wire):
    """How far an `apply` or `scale` has got. The manager sends this while the caller waits."""

    done: Count
    total: Count
    waiting: str | None = None
