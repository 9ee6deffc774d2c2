"""Codex."""

from cotal.models.launch import Recipe
from cotal_manager.connectors.adapter import PROXY_VARIABLES, Adapter

_VARIABLES = (
    "CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY",
)  # fmt: skip

ADAPTER = Adapter(
    Recipe(
        command=["codex"],
        # If a link in `cwd` has moved, Codex would otherwise ask which directory to use.
        resume=["resume", "{session}", "-c", 'tui.resume_cwd="current"'],
        pass_env=[*_VARIABLES, *PROXY_VARIABLES],
    ),
    unknown_session="No saved session found with ID {session}",
    headless=("exec", "e", "review"),
)
