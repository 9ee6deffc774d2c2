"""What this host's keeper can tell the command line while no manager answers."""

from dataclasses import replace

from cotal.errors import CotalError, ExitCode
from cotal.models.agents import Agent, ConditionKind
from cotal_cli.invocation import Invocation
from cotal_keeper import client
from cotal_keeper.protocol import BadFrame, Refused, Seat
from cotal_keeper.view import facts_of

PROBE_TIMEOUT_S = 3.0
KEEPER_ERRORS = (OSError, BadFrame, Refused, client.Incompatible)


def manager_is_silent(error: CotalError) -> bool:
    return error.exit_code is ExitCode.UNKNOWN


def agents(cli: Invocation) -> list[Agent] | None:
    """Return this host's agents, or None if no keeper answers or the fleet is remote."""
    if cli.remote:
        return None
    identity = cli.home.identity()
    try:
        hello = client.hello(cli.home, min(cli.timeout_s, PROBE_TIMEOUT_S))
    except KEEPER_ERRORS:
        return None
    found = (
        Agent(
            **facts_of(_without_screen_conditions(seat)), host=identity.host if identity else None
        )
        for seat in hello.seats
    )
    return sorted(found, key=lambda agent: agent.name)


def _without_screen_conditions(seat: Seat) -> Seat:
    """Drop the conditions read from screens, which only a manager keeps up to date."""
    own = {
        kind: fact
        for kind, fact in (seat.conditions or {}).items()
        if kind == ConditionKind.STALLED
    }
    return replace(seat, conditions=own)
