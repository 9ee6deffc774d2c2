"""This host's seats, straight from the keeper, for when no manager answers."""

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
    """None if no keeper answers."""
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
    """Only a manager reads screens, so with none they may be out of date."""
    own = {
        kind: fact
        for kind, fact in (seat.conditions or {}).items()
        if kind == ConditionKind.STALLED
    }
    return replace(seat, conditions=own)
