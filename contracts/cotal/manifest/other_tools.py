"""Recognises the YAML and JSON files of other tools, so that an error can name them."""

from collections.abc import Collection
from enum import StrEnum
from pathlib import Path


class Tool(StrEnum):
    DOCKER_COMPOSE = "docker-compose"
    PROCESS_COMPOSE = "process-compose"
    PM2 = "pm2"


FOR_DOCKER_COMPOSE = (
    "cotal runs programs, not images. Write an agent for each service, or keep the containers "
    "running as one agent, with `command: docker compose up`"
)

_KEYS = {"processes": Tool.PROCESS_COMPOSE, "apps": Tool.PM2, "services": Tool.DOCKER_COMPOSE}


def tool_of(path: Path, keys: Collection[str]) -> Tool | None:
    """Return the tool that a file with these top-level keys belongs to, if it is no fleet file."""
    if "apiVersion" in keys or "agents" in keys:
        return None
    by_key = (tool for key, tool in _KEYS.items() if key in keys)
    by_name = (tool for tool in Tool if tool is not Tool.PM2 and path.name.startswith(tool))
    return next(by_key, None) or next(by_name, None)
