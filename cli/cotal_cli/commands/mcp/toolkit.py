"""How a tool is declared, and how it words its result."""

import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, TypeVar

from pydantic import Field

from cotal.commands import Command
from cotal.models.base import Wire
from cotal_cli.commands.mcp.patient_client import PatientClient

MAX_WAIT_S = 30
MAX_LISTED = 100
MAX_OUTPUT_CHARACTERS = 8000

Wait = Annotated[
    int, Field(ge=0, le=MAX_WAIT_S, description="Seconds to wait. Call again to wait longer.")
]

_Method = TypeVar("_Method", bound=Callable[..., Awaitable[str]])


class Effect(Enum):
    LOOKS = auto()
    RECORDS = auto()
    """It changes only messages, tasks or reports."""
    STEERS = auto()
    """It starts or ends a process, or tells one what to do."""


@dataclass(frozen=True)
class Declaration:
    effect: Effect
    commands: Sequence[Command[Any, Any]]
    """The tool is offered only to a caller who may call all of these."""


DECLARED: dict[Callable[..., Any], Declaration] = {}


def tool(effect: Effect, *commands: Command[Any, Any]) -> Callable[[_Method], _Method]:
    """Make a method of a `Toolkit` a tool. The model reads its docstring."""

    def declare(method: _Method) -> _Method:
        DECLARED[method] = Declaration(effect, commands)
        return method

    return declare


class Toolkit:
    def __init__(self, client: PatientClient) -> None:
        self.client = client
        self.timeout_s = client.patience_s


def about(description: str) -> Any:
    return Field(description=description)


def line(value: Wire, *, only: str = "", without: str = "") -> str:
    """Return one line of JSON, with no empty field. Others' text in it stays inside its quotes."""
    kept, dropped = only.split(), without.split()
    fields = {
        name: field
        for name, field in value.model_dump(mode="json", by_alias=True, exclude_none=True).items()
        if field != [] and name not in dropped and (name in kept or not kept)
    }
    return json.dumps(fields, ensure_ascii=False)


def listing(lines: Iterable[str], *, if_empty: str, if_cut: str) -> str:
    found = list(lines)
    more = [f"Only the first {MAX_LISTED} are listed; {if_cut}."] * (len(found) > MAX_LISTED)
    return "\n".join([*found[:MAX_LISTED], *more]) or if_empty


def end_of(output: str) -> str:
    is_cut = len(output) > MAX_OUTPUT_CHARACTERS
    return "[earlier output is left out]\n" * is_cut + output[-MAX_OUTPUT_CHARACTERS:]
