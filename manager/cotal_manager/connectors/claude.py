"""Claude Code."""

from cotal.models.launch import Recipe
from cotal_manager.connectors.adapter import NODE_VARIABLES, Adapter

_VARIABLES = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL",
    "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR",
)  # fmt: skip

ADAPTER = Adapter(
    Recipe(
        command=["claude"],
        start=["--session-id", "{session}"],
        resume=["--resume", "{session}"],
        pass_env=[*_VARIABLES, *NODE_VARIABLES],
    ),
    unknown_session="No conversation found with session ID: {session}",
    headless=("-p", "--print"),
)
