"""opencode."""

from cotal.models.launch import Recipe
from cotal_manager.connectors.adapter import NODE_VARIABLES, Adapter

_VARIABLES = (
    "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT",
    "ANTHROPIC_API_KEY", "OPENAI_API_KEY",
)  # fmt: skip

ADAPTER = Adapter(
    Recipe(
        command=["opencode"],
        resume=["--continue"],
        pass_env=[*_VARIABLES, *NODE_VARIABLES],
    ),
)
