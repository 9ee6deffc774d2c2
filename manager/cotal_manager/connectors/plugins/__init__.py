"""The scripts that run inside Gemini CLI and opencode, and report their status."""

from importlib import resources
from pathlib import Path

from cotal_manager.connectors.folders import LaunchFolder


def install(folder: LaunchFolder, name: str) -> Path:
    """Copy the script into a launch's folder, with the module that it needs. Return its path."""
    for each in ("reporter.mjs", name):
        path = folder.write(each, (resources.files(__name__) / each).read_text(encoding="utf-8"))
    return path
