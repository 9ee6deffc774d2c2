"""The command itself, which imports the SDK only when it runs."""

from typing import Annotated

from cotal import collector
from cotal.access import Access
from cotal_cli.commands.mcp.patient_client import PatientClient
from cotal_cli.invocation import Invocation, as_agent, option, warn

_TIMEOUT_S = 20


@as_agent
async def mcp(
    cli: Invocation,
    always_agent: Annotated[
        bool,
        option("--as-agent", "Act as the agent that this runs in, whatever else is named or set."),
    ] = False,
) -> None:
    """Serve the fleet's tools to a model, over MCP.

    A coding tool starts this, and talks to it on standard input and output. Inside an agent it
    has that agent's tools: peers, mail, tasks and jobs. Otherwise it has an operator's, as far as
    the credential's role allows. A call waits 20 s for a manager, unless --timeout is given.

    Example:
      cotal mcp --creds ~/viewer.creds
    """
    with collector.loading():
        from cotal_cli.commands.mcp import server

    creds = None if always_agent else cli.client.creds_file
    if always_agent or cli.client.is_agent:
        client = PatientClient.of_agent()
        Access.of_agent()  # This refuses a process that is no agent.
    else:
        client = PatientClient(cli.home, creds=creds)
    client.patience_s = cli.given_timeout_s or _TIMEOUT_S
    client.on_warning = warn
    async with client:
        await server.build(client, Access.of_file(creds) if creds else None).run_stdio_async()
