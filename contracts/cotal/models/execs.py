"""Models for running a command beside an agent. `cotal.execs` says how they are used together."""

import base64
from enum import StrEnum
from typing import Annotated, Literal, Self

from cotal.models.base import Count, Wire
from cotal.models.launch import MAX_LAUNCH_BYTES, Text, Word
from cotal.models.library import AfterValidator, Field, model_validator
from cotal.models.messages import Name
from cotal.models.terminals import Size, Token

MAX_CHUNK_BYTES = 256 * 1024
"""One request or reply carries at most this much of a stream."""
PATIENCE_S = 15.0
"""Caller and manager each give up when they have not heard from the other for this long."""
GRACE_S = 5.0
"""A command that is being ended gets SIGKILL this long after the first signal."""

EndingSignal = Literal["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGKILL"]


class EndCause(StrEnum):
    """Why a command was ended before it had finished."""

    INTERRUPTED = "interrupted"
    CALLER_LOST = "caller-lost"
    MANAGER_STOPPED = "manager-stopped"
    MANAGER_LOST = "manager-lost"
    SUPERVISOR_LOST = "supervisor-lost"


def _check_chunk(encoded: str) -> str:
    if len(base64.b64decode(encoded, validate=True)) > MAX_CHUNK_BYTES:
        raise ValueError(f"the data is longer than the limit of {MAX_CHUNK_BYTES // 1024} KiB")
    return encoded


class OpenInput(Name):
    command: Annotated[list[Text], Field(min_length=1)]
    terminal: Size | None = None
    """With this, the command gets a terminal of that size instead of pipes."""
    term: Word | None = None
    """This is the value of `TERM` on that terminal."""

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if not self.command[0]:
            raise ValueError("the program's name is empty")
        if sum(len(word.encode()) + 1 for word in self.command) > MAX_LAUNCH_BYTES:
            raise ValueError(f"the command exceeds the limit of {MAX_LAUNCH_BYTES // 1024} KiB")
        return self


class Opened(Wire):
    session: str
    """Whoever has this secret, and the admin role, can use the command's streams."""
    instance: str
    """Every further request goes to this manager."""
    name: str
    """This is the agent. For a replica set's name, it is the replica that was chosen."""
    host: str


class SessionInput(Wire):
    session: Token


class ReadInput(SessionInput):
    stdout_offset: Count = 0
    stderr_offset: Count = 0
    """Each offset counts the bytes that the caller has. The manager then forgets those."""


class Ending(Wire):
    code: int | None = None
    """For a process that a signal ended, this is 128 plus the signal's number."""
    signal: str | None = None
    cause: str | None = None
    """This is an `EndCause`, or one that a later release has added."""


class Output(Wire):
    """What follows the offsets, in base64. The manager waits some seconds if that is nothing."""

    stdout: str = ""
    stderr: str = ""
    ending: Ending | None = None
    """This is set if every process of the command is gone, and no more output follows."""


class WriteInput(SessionInput):
    offset: Count
    """This is the position of the data in the input. Bytes that the manager has are skipped."""
    base64: Annotated[str, AfterValidator(_check_chunk)] = ""
    last: bool = False
    """If true, the input ends after this data."""


class Written(Wire):
    taken: bool
    """False if the command has yet to read earlier input. Send the same request again."""
    wants_more: bool


class ControlInput(SessionInput):
    """Even with nothing else in it, this tells the manager that the caller is still there."""

    terminal: Size | None = None
    end_with: EndingSignal | None = None
    close: bool = False
    """If true, the answer comes when the command is gone, and the session is forgotten."""
