"""`cotal who`."""

from cotal.errors import ExitCode
from cotal.models.roster import Roster
from cotal_cli.display import phrases, render
from cotal_cli.invocation import Invocation, as_agent, warn


@as_agent
async def who(cli: Invocation) -> int:
    """List who is in the fleet, and what each is for and is doing.

    Unlike `cotal ps`, it works inside an agent too.

    Example:
      cotal who
    """
    roster = await cli.client.who(timeout_s=cli.timeout_s)
    cli.show(roster.document(), lambda: _print(roster))
    if not roster.complete:
        warn("a host or its keeper does not answer, so the list may be out of date")
    return ExitCode.DONE if roster.complete else ExitCode.PARTIAL


def _print(roster: Roster) -> None:
    rows = [
        [
            f"{agent.name} (you)" if agent.name == roster.you else agent.name,
            agent.state,
            phrases.activity(agent) or "-",
            ",".join(agent.capabilities or "-"),
            agent.description or "",
        ]
        for agent in roster.agents
    ]
    render.table([["NAME", "STATE", "ACTIVITY", "CAPABILITIES", "DESCRIPTION"], *rows], 1)
