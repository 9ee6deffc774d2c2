"""Connectors: how to start and resume each coding agent, and which variables it needs.

The built-in ones follow each tool's documentation. A home's connectors.toml adds and replaces some.
"""

import os
import shlex
import shutil
import tomllib
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from cotal.errors import Code, CotalError
from cotal.models.base import problems
from cotal.models.launch import Recipe
from cotal.models.status import Connector
from cotal.text import read_text

MAX_FILE_BYTES = 64 * 1024

_NETWORK = "HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy"
_NODE = "NODE_EXTRA_CA_CERTS"


def _recipe(program: str, start: str, resume: str, *variables: str) -> Recipe:
    return Recipe(
        command=[program],
        start=start.split(),
        resume=resume.split(),
        pass_env=" ".join([*variables, _NETWORK]).split(),
    )


def built_in() -> dict[str, Recipe]:
    named, by_name = "--session-id {session}", "--resume {session}"
    return {
        "claude": _recipe(
            "claude", named, by_name, _NODE,
            "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL ANTHROPIC_MODEL",
            "CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CONFIG_DIR",
        ),
        "codex": _recipe(
            "codex", "", "resume --last",
            "CODEX_HOME CODEX_SQLITE_HOME CODEX_ACCESS_TOKEN CODEX_API_KEY OPENAI_API_KEY",
        ),
        "gemini": _recipe(
            "gemini", named, by_name, _NODE,
            "GEMINI_API_KEY GEMINI_CLI_HOME GOOGLE_API_KEY GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_LOCATION GOOGLE_GENAI_USE_VERTEXAI",
        ),
        "opencode": _recipe(
            "opencode", "", "--continue", _NODE,
            "OPENCODE_CONFIG OPENCODE_CONFIG_DIR OPENCODE_CONFIG_CONTENT",
            "ANTHROPIC_API_KEY OPENAI_API_KEY",
        ),
    }  # fmt: skip


def find(path: Path, name: str) -> Recipe:
    return _recipe_in(_entries(path), name, path)


def survey(path: Path, environment: Mapping[str, str]) -> list[Connector]:
    try:
        entries = _entries(path)
    except CotalError as error:
        return [_unavailable(name, error.message, misconfigured=True) for name in built_in()]
    found = []
    for name in sorted(entries):
        try:
            program = _recipe_in(entries, name, path).command[0]
        except CotalError as error:
            found.append(_unavailable(name, error.message, misconfigured=True))
            continue
        if binary := shutil.which(program, path=environment.get("PATH")):
            found.append(Connector(agent=name, state="available", binaries={program: binary}))
        else:
            found.append(_unavailable(name, f"{program} is not on the manager's PATH"))
    return found


def _entries(path: Path) -> dict[str, object]:
    """Return all connectors unvalidated, so that one which is wrong spoils no other."""
    try:
        own = tomllib.loads(read_text(path, MAX_FILE_BYTES)) if os.path.lexists(path) else {}
    except CotalError as error:
        raise _cannot_start(error.message) from None
    except RecursionError:
        raise _cannot_start(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise _cannot_start(f"{path} is not TOML: {error}") from None
    return {**built_in(), **own}


def _recipe_in(entries: Mapping[str, object], name: str, path: Path) -> Recipe:
    if (entry := entries.get(name)) is None:
        raise _cannot_start(
            f"there is no connector {name}; this host has {', '.join(sorted(entries))}"
        )
    try:
        if isinstance(entry, dict):
            entry = {key: shlex.split(v) if isinstance(v, str) else v for key, v in entry.items()}
        return Recipe.model_validate(entry)
    except ValueError as error:
        why = problems(error) if isinstance(error, ValidationError) else error
        raise _cannot_start(f"{path}: [{name}]: {why}") from None


def _cannot_start(why: str) -> CotalError:
    return CotalError(Code.CANNOT_START, why, "correct that and try again")


def _unavailable(name: str, reason: str, *, misconfigured: bool | None = None) -> Connector:
    return Connector(
        agent=name, state="unavailable", binaries={}, reason=reason, misconfigured=misconfigured
    )
