"""What managers ask each other. Every answer is a hint: the rows decide."""

from typing import Any, Literal

from pydantic import Field

from cotal.models.agents import Usage
from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Launch
from cotal.models.status import Failure


class GlanceInput(Wire):
    aliases: list[Alias] | None = None
    wide: bool = False


class Measured(Wire):
    connected: bool | None = None
    connected_at: Time | None = None
    usage: Usage | None = None


class Glance(Wire):
    seats: list[dict[str, Any]] | None = None
    """In the keeper's protocol. Absent if the keeper does not answer."""
    failures: list[Failure]
    waiting: dict[str, str]
    """By alias: what its launch is put off for."""
    measured: dict[str, Measured] = Field(default_factory=dict)
    """By lifecycle."""
    log_folder: str = ""
    free_memory_bytes: Count | None = None
    load_average: float | None = None


class OfferInput(Wire):
    launch: Launch
    aliases: list[Alias]
    for_job: bool = False


class Offer(Wire):
    objection: str | None = None
    """Why this host cannot run it, however much room it has."""
    passing: bool | None = None
    """The objection is a fault that is expected to pass, so a launch waits for it."""
    agents: Count = 0
    max_agents: Count = 0
    holds: list[str] = Field(default_factory=list)
    """Of the aliases, those that have a live seat here."""


class DriveInput(Wire):
    alias: Alias
    until: Literal["triggered", "paused", "settled"]
    rearm: Literal["always", "if-unbound"] | None = None
    grant: Count | None = None
    """The run that this host has been chosen to launch."""
