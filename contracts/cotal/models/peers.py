"""What managers ask each other. Every answer is only a hint, because the store's rows decide."""

from typing import Any, Literal

from cotal.models.agents import Usage
from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Launch
from cotal.models.library import Field
from cotal.models.status import Failure


class GlanceInput(Wire):
    aliases: list[Alias] | None = None
    wide: bool = False


class Measured(Wire):
    connected: bool | None = None
    connected_at: Time | None = None
    usage: Usage | None = None


class Disconnection(Wire):
    at: Time
    earliest_at: Time | None = None
    """If the loss was not observed, it came between this moment and `at`."""


class Connections(Wire):
    """What a host knows of its agents' connections to the broker, by their actors."""

    watched_since: Time
    connected: frozenset[str]
    lost: dict[str, Disconnection]


class Glance(Wire):
    seats: list[dict[str, Any]] | None = None
    """The seats are in the keeper's protocol. They are absent if the keeper does not answer."""
    failures: list[Failure]
    waiting: dict[str, str]
    """Each alias whose launch is delayed maps to what it is waiting for."""
    measured: dict[str, Measured] = Field(default_factory=dict)
    """The keys are lifecycle uids."""
    connections: Connections | None = None
    log_folder: str = ""
    free_memory_bytes: Count | None = None
    load_average: float | None = None


class OfferInput(Wire):
    launch: Launch
    aliases: list[Alias]
    for_job: bool = False


class Offer(Wire):
    objection: str | None = None
    """This says why the host cannot run the launch, however much room it has."""
    passing: bool | None = None
    """True if the objection is a fault that should pass, so that a launch waits for it."""
    agents: Count = 0
    max_agents: Count = 0
    holds: list[str] = Field(default_factory=list)
    """These are the requested aliases that have a live seat on this host."""


class OtherAlias(Wire):
    alias: Alias
    grant: Count | None = None


class DriveInput(Wire):
    alias: Alias
    until: Literal["triggered", "paused", "settled"]
    rearm: Literal["always", "if-unbound"] | None = None
    grant: Count | None = None
    """This host has been chosen to launch this run number of the spec."""
    others: list[OtherAlias] | None = None
    """These aliases are driven in the same way, side by side with the first."""


class Driven(Wire):
    errors: dict[str, dict[str, str]] | None = None
    """With `others`, the error of each alias that has failed or is not done yet."""


class Wanted(Wire):
    launch: Launch
    aliases: list[Alias]


class CompareInput(Wire):
    wanted: list[Wanted]


class Comparison(Wire):
    fields: list[str]
    """This has `cwd` and `envFile`, if they now lead to something else than the process got."""
    can_update: bool
    """False if the running process could not be given the new settings."""


class Compared(Wire):
    agents: dict[str, Comparison]
