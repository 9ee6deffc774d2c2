"""Agents' buckets and streams: how they are declared, and what an operator sees of them."""

from enum import StrEnum
from typing import Annotated, Literal, Self

from cotal.models.base import Alias, Count, Wire
from cotal.models.library import AfterValidator, Field, model_validator
from cotal.subjects import check_grant
from cotal.text import MAX_DURATION_S

MAX_DECLARED = 64
"""The most buckets and streams, together, that a broker holds."""
MAX_NAMED = 16
"""The most buckets, and the most streams, that one agent names. Each lengthens its credential."""
MIN_SIZE_BYTES = 1024 * 1024
MAX_TOTAL_BYTES = 100 * 1024**3
"""The most that all of their sizes add up to."""
MAX_CONSUMERS = 4096
"""The most consumers of one stream. Each watch of a bucket is a consumer."""
MAX_HISTORY = 64
MIN_ENTRY_BYTES, MAX_ENTRY_BYTES = 256, 8 * 1024 * 1024
MIN_AGE_MS, MAX_AGE_MS = 1000, MAX_DURATION_S * 1000

StreamName = Annotated[Alias, AfterValidator(check_grant)]
"""A stream's name is also the first word of its subjects, so it cannot be a reserved one."""
Size = Annotated[int, Field(ge=MIN_SIZE_BYTES, le=MAX_TOTAL_BYTES)]
Age = Annotated[int, Field(ge=MIN_AGE_MS, le=MAX_AGE_MS)]


class Kind(StrEnum):
    BUCKET = "bucket"
    STREAM = "stream"


class Retention(StrEnum):
    LIMITS = "limits"
    """A message stays after it is read, and any number of consumers can read it."""
    WORK_QUEUE = "workqueue"
    """A message goes to one worker, and is removed once that worker acknowledges it."""


class WhenFull(StrEnum):
    REFUSE = "refuse"
    DROP_OLDEST = "drop-oldest"


class _Limits(Wire):
    max_size_bytes: Size
    max_entry_size_bytes: Annotated[int, Field(ge=MIN_ENTRY_BYTES, le=MAX_ENTRY_BYTES)] | None = (
        None
    )
    max_age_ms: Age | None = None

    @model_validator(mode="after")
    def _check_entry_fits(self) -> Self:
        if 2 * (self.max_entry_size_bytes or 0) > self.max_size_bytes:
            raise ValueError("`maxEntrySize` must be at most half of `maxSize`")
        return self


class BucketSpec(_Limits):
    history: Annotated[int, Field(ge=1, le=MAX_HISTORY)] = 1


class StreamSpec(_Limits):
    retention: Retention = Retention.LIMITS
    when_full: WhenFull = WhenFull.REFUSE

    @model_validator(mode="after")
    def _check_keeps_work(self) -> Self:
        if self.retention is Retention.WORK_QUEUE and self.when_full is not WhenFull.REFUSE:
            raise ValueError("a work queue never drops work, so leave out `whenFull`")
        return self


class StreamChange(Wire):
    """What `apply` does to one bucket or stream. It never removes one."""

    kind: Kind
    name: str
    action: Literal["create", "update", "unchanged", "keep"]
    fields: list[str] = Field(default_factory=list)
    note: str | None = None
    """This says which further limits the server's version has made necessary."""


class Stored(Wire):
    """A bucket or a stream on the broker, and how much of it is used."""

    kind: Kind
    name: str
    fleet: str
    """This is the id of the fleet file that may change its limits."""
    size_bytes: Count
    max_size_bytes: Count
    messages: Count
    """In a bucket, these are the values, the earlier values and the markers of deleted keys."""
    max_messages: Count | None = None
    """Before nats-server 2.10.5, it is full once it has this many, whatever their size."""
    consumers: Count
    agents: list[str]
    """These agents and replica sets name it."""


class StoredList(Wire):
    buckets: list[Stored]
    streams: list[Stored]


class RemoveInput(Wire):
    kind: Kind
    name: Alias
    force: bool = False


class DiskRoom(Wire):
    """The disk of one of the broker's servers."""

    free_bytes: Count
