"""What a declaration means to the server, and which changes to one are safe. No I/O."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from cotal.errors import Code, CotalError
from cotal.models import streams
from cotal.models.fleet import Fleet
from cotal.models.launch import Launch
from cotal.models.streams import BucketSpec, Kind, StreamSpec, WhenFull
from cotal.text import format_duration, format_size
from cotal_manager.trust import jetstream

Config = dict[str, Any]
"""A stream's configuration, in the server's own words."""

_NS_PER_MS = 1_000_000
_DUPLICATE_WINDOW_NS = 120_000 * _NS_PER_MS
_OVERHEAD_BYTES = 16 * 1024 * 1024
_UNLIMITED = -1
_COUNTS_BYTES_EXACTLY = (2, 10, 5)
_RECORD_BYTES = 256
"""Room for what the server stores beside an entry: its subject, and 34 bytes."""
_DEFAULT_ENTRY_BYTES = 4096
_KEYS = {
    "max_bytes": "maxSize",
    "max_msgs": "maxSize",
    "max_msg_size": "maxEntrySize",
    "max_age": "maxAge",
    "max_msgs_per_subject": "history",
    "discard": "whenFull",
    "retention": "retention",
    "subjects": "subjects",
}
"""The settings that `apply` compares, and what a fleet file calls each."""


class Name(NamedTuple):
    kind: Kind
    name: str

    @classmethod
    def of_stream(cls, stream: str) -> Self:
        bucket = stream.removeprefix(jetstream.BUCKET_PREFIX)
        return cls(Kind.STREAM if bucket == stream else Kind.BUCKET, bucket)

    @property
    def stream(self) -> str:
        return jetstream.stream_of(*self)

    @property
    def subjects(self) -> list[str]:
        return jetstream.subjects_of(*self)

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"


@dataclass(frozen=True)
class Existing:
    """A bucket or stream as the server reports it."""

    config: Config
    state: dict[str, Any]

    @property
    def owner(self) -> str:
        return str(self.config.get("description", ""))

    @property
    def size_bytes(self) -> int:
        return int(self.state["bytes"])


class Broker(NamedTuple):
    replicas: int
    version: tuple[int, int, int]


def declared_in(fleet: Fleet) -> dict[Name, BucketSpec | StreamSpec]:
    return {
        **{Name(Kind.BUCKET, name): spec for name, spec in (fleet.buckets or {}).items()},
        **{Name(Kind.STREAM, name): spec for name, spec in (fleet.streams or {}).items()},
    }


def named_by(launch: Launch) -> list[Name]:
    return [Name(*each) for each in jetstream.named_by(launch)]


def config_of(name: Name, spec: BucketSpec | StreamSpec, owner: str, broker: Broker) -> Config:
    max_age_ns = (spec.max_age_ms or 0) * _NS_PER_MS
    config = {
        "name": name.stream,
        "description": owner,
        "subjects": name.subjects,
        "storage": "file",
        "num_replicas": broker.replicas,
        "max_bytes": spec.max_size_bytes,
        **_entry_limits(spec, broker),
        "max_age": max_age_ns,
        "duplicate_window": min(max_age_ns or _DUPLICATE_WINDOW_NS, _DUPLICATE_WINDOW_NS),
        "max_consumers": streams.MAX_CONSUMERS,
        # The server sends its answer wherever the request's reply subject says, past the asker's
        # grants. A direct get would let an agent choose that answer's bytes too, and so write as
        # anybody. And a publish's acknowledgement happens to be a valid request to purge.
        "allow_direct": False,
        "deny_purge": True,
        "deny_delete": True,
    }
    if isinstance(spec, BucketSpec):
        return config | {
            "retention": "limits",
            "discard": "new",
            "max_msgs_per_subject": spec.history,
        }
    return config | {
        "retention": spec.retention.value,
        "discard": "new" if spec.when_full is WhenFull.REFUSE else "old",
        "max_msgs_per_subject": _UNLIMITED,
    }


def _entry_limits(spec: BucketSpec | StreamSpec, broker: Broker) -> Config:
    """Limit the number of entries too, on a server that cannot be trusted with their bytes.

    Before 2.10.5, it takes a write whose payload fits, and then drops the oldest entries to make
    room for the rest of the record. It does count entries exactly. So their number is limited to
    what cannot reach the size, and for that each entry needs a limit too.
    """
    largest = spec.max_entry_size_bytes
    may_drop = isinstance(spec, StreamSpec) and spec.when_full is WhenFull.DROP_OLDEST
    if broker.version >= _COUNTS_BYTES_EXACTLY or may_drop:
        return {"max_msgs": _UNLIMITED, "max_msg_size": largest or _UNLIMITED}
    largest = largest or _DEFAULT_ENTRY_BYTES
    return {"max_msgs": spec.max_size_bytes // (largest + _RECORD_BYTES), "max_msg_size": largest}


def most_entries(config: Config) -> int | None:
    return None if config["max_msgs"] == _UNLIMITED else int(config["max_msgs"])


def note_on(config: Config) -> str | None:
    """Say what `_entry_limits` has added to the declaration."""
    if (count := most_entries(config)) is None:
        return None
    largest = format_size(config["max_msg_size"])
    return f"before nats-server 2.10.5, it holds {count} entries of up to {largest} (maxEntrySize)"


def differences(existing: Existing, wanted: Config) -> list[str]:
    keys = (key for setting, key in _KEYS.items() if existing.config[setting] != wanted[setting])
    return list(dict.fromkeys(keys))


def _bound(config: Config, setting: str) -> float:
    return math.inf if config[setting] == _UNLIMITED else float(config[setting])


def tightens(existing: Existing, wanted: Config) -> bool:
    """True if a size or a count is lowered. Whether that is safe depends on what is stored."""
    limits = ("max_bytes", "max_msgs", "max_msg_size", "max_msgs_per_subject")
    return any(_bound(wanted, key) < _bound(existing.config, key) for key in limits)


def check_loses_nothing(name: Name, existing: Existing, wanted: Config, now: datetime) -> None:
    """Raise if the server could not make the change, or would drop data in making it."""
    delete = f"delete it with `cotal {name.kind} rm {name.name} --force`, and apply again"
    if wanted["retention"] != existing.config["retention"]:
        what = f"{name} has `retention: {existing.config['retention']}`, which cannot be changed"
        raise CotalError(Code.REFUSED, what, f"declare it under a new name, or {delete}")
    if loss := next(_losses(existing, wanted, now), None):
        what = f"{name} would lose data: {loss}"
        raise CotalError(Code.REFUSED, what, f"keep the limit until it holds less, or {delete}")


def _losses(existing: Existing, wanted: Config, now: datetime) -> Iterator[str]:
    config, state = existing.config, existing.state
    if not state["messages"]:
        return
    if wanted["max_bytes"] < min(existing.size_bytes, config["max_bytes"]):
        sizes = format_size(existing.size_bytes), format_size(wanted["max_bytes"])
        yield "it holds {}, and `maxSize` is {}".format(*sizes)
    if _bound(wanted, "max_msgs") < state["messages"]:
        yield f"it holds {state['messages']} entries, and could then hold {wanted['max_msgs']}"
    if wanted["max_msgs"] != _UNLIMITED and wanted["max_msg_size"] < _bound(config, "max_msg_size"):
        # The new count would leave no room for the larger entries that may be there.
        largest = format_size(wanted["max_msg_size"])
        yield f"it may hold entries over {largest} (`maxEntrySize`), which new ones could push out"
    history = wanted["max_msgs_per_subject"]
    # The server does not say how the earlier values are spread, so one key may have them all.
    earlier = state["messages"] - state.get("num_subjects", 0)
    if history < config["max_msgs_per_subject"] and earlier >= history:
        yield f"it holds {earlier} earlier values, and `history` is {history}"
    max_age_ns = wanted["max_age"]
    if max_age_ns and (not config["max_age"] or max_age_ns < config["max_age"]):
        age = now - datetime.fromisoformat(state["first_ts"])
        limit = timedelta(microseconds=max_age_ns // 1000)
        if age >= limit:
            ages = format_duration(age.total_seconds()), format_duration(limit.total_seconds())
            yield "its oldest entry is {} old, and `maxAge` is {}".format(*ages)


def check_totals(sizes: Collection[int]) -> None:
    remedy = "see `cotal bucket ls` and `cotal stream ls`, and delete or shrink some"
    if len(sizes) > streams.MAX_DECLARED:
        what = f"that makes {len(sizes)} buckets and streams; the limit is {streams.MAX_DECLARED}"
        raise CotalError(Code.TOO_LARGE, what, remedy)
    if sum(sizes) > streams.MAX_TOTAL_BYTES:
        total, most = format_size(sum(sizes)), format_size(streams.MAX_TOTAL_BYTES)
        what = f"the sizes of all buckets and streams would add up to {total}; the limit is {most}"
        raise CotalError(Code.TOO_LARGE, what, remedy)


def check_affordable(sizes: Collection[int], stored: int, free_bytes: Mapping[str, int]) -> None:
    """Raise unless, with all of them full, half of the room on each host's disk is still free.

    A stream's files can take twice its size, since the server rewrites a block only once half of
    it is removed. Its newest block and its consumers come on top of that.
    """
    needed = sum(2 * size + _OVERHEAD_BYTES for size in sizes)
    for host, free in sorted(free_bytes.items()):
        if needed > (free + stored) // 2:
            raise CotalError(
                Code.REFUSED,
                f"the disk of {host} cannot afford that: when full, the buckets and streams could "
                f"take {format_size(needed)}, and they may have half of its "
                f"{format_size(free + stored)} of room",
                "lower a `maxSize`, delete a bucket or stream, or make room on that disk",
            )
