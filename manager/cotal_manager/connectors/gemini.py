"""Gemini CLI."""

from cotal.models.launch import Recipe
from cotal_manager.connectors.adapter import NODE_VARIABLES, Adapter

_VARIABLES = (
    "GEMINI_API_KEY", "GEMINI_CLI_HOME", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GENAI_USE_VERTEXAI",
)  # fmt: skip

ADAPTER = Adapter(
    Recipe(
        command=["gemini"],
        start=["--session-id", "{session}"],
        resume=["--resume", "{session}"],
        pass_env=[*_VARIABLES, *NODE_VARIABLES],
    ),
)
