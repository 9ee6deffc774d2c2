"""`cotal top`."""

from cotal_cli.invocation import Invocation


async def top(cli: Invocation) -> None:
    """Show a live dashboard of agents, their output and tasks.

    Example:
      cotal top
    """
    cli.require_terminal("top", "use `cotal ps --wide`")
    from cotal_cli.commands.monitoring.dashboard.app import (
        Dashboard,  # Textual is slow to load.
    )

    await Dashboard(cli.client).run_async()
