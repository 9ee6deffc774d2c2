"""Each command's input, and the outputs that are not an agent or the status."""

import signal
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Annotated, Any, Self

from cotal.models.agents import Agent
from cotal.models.base import Alias, Count, Wire
from cotal.models.launch import Launch, Text
from cotal.models.library import AfterValidator, Field, model_validator
from cotal.models.status import Reconciliation
from cotal.text import MAX_DURATION_S, MAX_PROGRESS_CHARACTERS, quoted

MAX_NAMES = 4096


def _check_lifecycle(uid: str) -> str:
    if len(uid) != 32 or uid.strip("0123456789abcdef"):
        raise ValueError(f"{quoted(uid)} is not a lifecycleUid, as `cotal ps --json` gives it")
    return uid


def _signal_name(text: str) -> str:
    name = f"SIG{text.upper().removeprefix('SIG')}"
    try:
        return (signal.Signals(int(text)) if text.isdecimal() else signal.Signals[name]).name
    except (KeyError, ValueError):
        raise ValueError(f"{quoted(text)} is not a signal, such as HUP or USR1") from None


Lifecycle = Annotated[str, AfterValidator(_check_lifecycle)]
"""A command that has this is refused unless the name still stands for that lifecycle."""


def _check_tie(names: list[str], lifecycle: str | None) -> None:
    if lifecycle is not None and len(names) != 1:
        raise ValueError("--lifecycle goes with exactly one name")


class Empty(Wire):
    pass


class Name(Wire):
    name: Alias


class Names(Wire):
    names: Annotated[list[Alias], Field(min_length=1, max_length=MAX_NAMES)]


class RemoveInput(Names):
    lifecycle: Lifecycle | None = None

    @model_validator(mode="after")
    def _one_name_if_tied(self) -> Self:
        _check_tie(self.names, self.lifecycle)
        return self


class SignalInput(Name):
    signal: Annotated[str, Field(max_length=20), AfterValidator(_signal_name)]
    """This is a name, with or without `SIG`, or a number."""
    lifecycle: Lifecycle | None = None


class Resolved(Wire):
    names: list[str]
    """Each replica set's name has been replaced by the names of its replicas."""


class SpawnInput(Name):
    launch: Launch


class Spawned(Agent):
    changed: bool
    """False if the agent already ran this spec."""


class Selection(Wire):
    names: Annotated[list[Alias], Field(max_length=MAX_NAMES)] = Field(default_factory=list)
    all: bool = False
    lifecycle: Lifecycle | None = None

    @model_validator(mode="after")
    def _names_or_all(self) -> Self:
        if self.all == bool(self.names):
            raise ValueError("give either names or --all")
        _check_tie(self.names, self.lifecycle)
        return self


class RestartInput(Selection):
    at_once: bool | None = None
    """If true, a replica set is not rolled: all of its replicas are restarted together."""
    new_session: bool | None = None
    """If true, an agent with `keepSession` begins a new session all the same."""


class Agents(Wire):
    agents: list[Agent]
    unconfirmed_servers: list[str] | None = None
    """These servers were silent, and may accept a retired agent's credential until they return."""


class PsInput(Wire):
    all: bool = False
    names: Annotated[list[Alias], Field(min_length=1, max_length=MAX_NAMES)] | None = None
    """List only these agents, in any state. A replica set's name stands for its replicas."""
    wide: bool = False
    """If true, also measure each process tree, and ask the broker who is connected."""


class Listing(Wire):
    complete: bool
    agents: list[Agent]
    host_count: Count | None = None
    """This is set only if the fleet has more than one host."""


class HoldInput(Name):
    reason: Annotated[Text, Field(max_length=500)] | None = None


class ReconcileInput(Wire):
    name: Alias | None = None
    skip_cleanup: bool = False
    discard_unreadable: bool = False

    @model_validator(mode="after")
    def _skipping_needs_a_name(self) -> Self:
        if self.name is None and self.skip_cleanup:
            raise ValueError("--skip-cleanup needs a name")
        return self


class Reconciled(Wire):
    static_reconciliation: Reconciliation


class LogsInput(Name):
    lines: Annotated[int, Field(ge=0, le=1_000_000)] = 100
    """Without a cursor, begin this many lines before the end."""
    cursor: Annotated[str, Field(pattern=r"^[0-9]{1,20}:[0-9]{1,15}$")] | None = None
    wait: bool = False
    """If true, the answer waits some seconds for new output."""
    since_ms: Annotated[int, Field(ge=0, le=MAX_DURATION_S * 1000)] | None = None
    """Also skip what is known to be older than this. The cursor `0:0` is the log's beginning."""
    timed: bool | None = None
    """If true, the answer has `times`."""
    last_bytes: Annotated[int, Field(ge=0, le=2**40)] | None = None
    """Without a cursor, begin this many bytes before the end, instead of by `lines`."""
    sized: bool | None = None
    """If true, the answer has `sizes`, provided that the agent has had a terminal."""

    def reading(self) -> dict[str, Any]:
        """Return the options that say what to read besides the bytes, and what to skip."""
        skipped = {"since_ms": self.since_ms, "last_bytes": self.last_bytes}
        return {"timed": bool(self.timed), "sized": bool(self.sized), **skipped}


class LogTime(Wire):
    """When the bytes from `offset` to the next offset were written."""

    offset: Count
    at_ms: int | None = None
    """This counts from 1970, in UTC. It is absent if no time was recorded."""


class LogSize(Wire):
    """The size of the terminal for what was written from this time on. Pipes are 0 by 0."""

    at_ms: int
    rows: Count
    columns: Count
    is_start: bool
    """True if a process started then, and False if its terminal was resized."""


class LogChunk(Wire):
    base64: str
    cursor: str
    remaining_bytes: Count
    skipped: bool | None = None
    """True if some output after the cursor may have been rotated away."""
    times: list[LogTime] | None = None
    sizes: list[LogSize] | None = None
    on_alternate_screen: bool | None = None
    """With `last_bytes`, true if the earlier output had switched to a terminal's other screen."""

    @classmethod
    def of(
        cls,
        data: bytes,
        cursor: str,
        remaining_bytes: int,
        skipped: bool,
        times: list[tuple[int, int | None]] | None,
        sizes: Sequence[tuple[int, int, int, bool]] | None = None,
        on_alternate_screen: bool = False,
    ) -> Self:
        return cls(
            base64=b64encode(data).decode(),
            cursor=cursor,
            remaining_bytes=remaining_bytes,
            skipped=skipped or None,
            times=[LogTime(offset=offset, at_ms=at) for offset, at in times] if times else None,
            sizes=[LogSize(at_ms=t, rows=r, columns=c, is_start=s) for t, r, c, s in sizes or ()]
            or None,
            on_alternate_screen=on_alternate_screen or None,
        )

    def data(self) -> bytes:
        return b64decode(self.base64)


class ProgressInput(Wire):
    text: Annotated[Text, Field(max_length=MAX_PROGRESS_CHARACTERS)] = ""
    age_ms: Annotated[int, Field(ge=0, le=MAX_DURATION_S * 1000)] = 0
    """This is the report's age, if an outage has delayed it."""
