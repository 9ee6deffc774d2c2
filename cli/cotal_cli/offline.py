"""What this host's keeper can tell the command line while no manager answers.

That is rare, so the keeper's modules are imported only when it happens.
"""

from typing import TYPE_CHECKING

from cotal.errors import CotalError, ExitCode
from cotal.models.agents import Agent, ConditionKind
from cotal_cli.invocation import Invocation

if TYPE_CHECKING:
    from cotal_keeper.protocol import Seat

PROBE_TIMEOUT_S = 3.0


def keeper_errors() -> tuple[type[Exception], ...]:
    from cotal_keeper.client import Incompatible
    from cotal_keeper.framing import BadFrame
    from cotal_keeper.protocol import Refused

    return OSError, BadFrame, Refused, Incompatible


def manager_is_silent(error: CotalError) -> bool:
    return error.exit_code is ExitCode.UNKNOWN


def agents(cli: Invocation) -> list[Agent] | None:
    """Return this host's agents, or None if no keeper answers or the fleet is remote."""
    from cotal_keeper import client
    from cotal_keeper.view import facts_of

    if cli.remote:
        return None
    identity = cli.home.identity()
    try:
        hello = client.hello(cli.home, min(cli.timeout_s, PROBE_TIMEOUT_S))
    except keeper_errors():
        return None
    found = (
        Agent(
            **facts_of(_without_screen_conditions(seat)), host=identity.host if identity else None
        )
        for seat in hello.seats
    )
    return sorted(found, key=lambda agent: agent.name)


def _without_screen_conditions(seat: "Seat") -> "Seat":
    """Drop the conditions read from screens, which only a manager keeps up to date."""
    from dataclasses import replace

    own = {
        kind: fact
        for kind, fact in (seat.conditions or {}).items()
        if kind == ConditionKind.STALLED
    }
    return replace(seat, conditions=own)
