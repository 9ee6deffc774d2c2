"""The command with which a coding tool starts `cotal mcp` for one launch.

Each tool filters its servers' variables in its own way, and may mix in those of a user's server of
the same name. So the command is a script that names the agent itself. It holds no secret, only the
path of the credential.
"""

import shlex

from cotal.access import AGENT_VARIABLES
from cotal_manager.connectors.adapter import LaunchContext

START_S = 60
"""A tool waits this long for the server, which is slow to start on a crowded host."""

PROCESS_VARIABLES = ("COTAL_RESTARTS",)
"""The keeper sets these for each process, so the tool must pass them on."""


def install(context: LaunchContext) -> list[str] | None:
    """Return the server's command, or None if the launch has turned it off or has no identity."""
    env = context.env
    if context.launch.mcp is False or not all(name in env for name in AGENT_VARIABLES):
        return None
    lines = [
        f"export {name}={shlex.quote(env[name])}" if name in env else f"unset {name}"
        for name in (*AGENT_VARIABLES, "COTAL_URLS", "NATS_CA", "COTAL_LANE")
    ]
    # The agent's own Python settings are for its project, and could break ours.
    lines.append("unset PYTHONPATH PYTHONHOME")
    lines.append(shlex.join(["exec", str(context.folder.bin / "cotal"), "mcp", "--as-agent"]))
    return ["/bin/sh", str(context.folder.write("mcp.sh", "\n".join(lines) + "\n"))]
