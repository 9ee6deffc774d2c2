"""Codex."""

from cotal.models.launch import Recipe
from cotal_manager.connectors.adapter import PROXY_VARIABLES, Adapter

_VARIABLES = (
    "CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY",
)  # fmt: skip

ADAPTER = Adapter(
    Recipe(
        command=["codex"],
        resume=["resume", "--last"],
        pass_env=[*_VARIABLES, *PROXY_VARIABLES],
    ),
    headless=("exec", "e", "review"),
)
