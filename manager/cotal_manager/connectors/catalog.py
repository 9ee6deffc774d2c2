"""Find a connector: a built-in one, or one that a home's connectors.toml adds or replaces."""

import os
import shlex
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from cotal.errors import CotalError
from cotal.models.base import problems
from cotal.models.launch import Launch, Recipe
from cotal.models.status import Connector
from cotal.text import pasting_hint, quoted, read_text
from cotal_manager.connectors import claude, codex, gemini, opencode
from cotal_manager.connectors.adapter import Adapter
from cotal_manager.lifecycle.start_errors import start_error

MAX_FILE_BYTES = 64 * 1024

BUILT_IN = {
    "claude": claude.ADAPTER,
    "codex": codex.ADAPTER,
    "gemini": gemini.ADAPTER,
    "opencode": opencode.ADAPTER,
}


def find(path: Path, launch: Launch) -> Adapter:
    """Return the adapter of a launch that has a connector."""
    name = str(launch.connector)
    if launch.recipe is None:
        adapter = _adapter_in(_entries(path), name, path)
    else:
        adapter = _adapter_for(launch.recipe, f"the connector {name}")
    if launch.trust_folder and adapter.recipe.adapter is None:
        raise start_error(
            f"`trustFolder` needs to know which tool the connector {name} runs: "
            f"give that connector an `adapter` ({', '.join(BUILT_IN)}), or leave `trustFolder` out"
        )
    return adapter


def survey(path: Path, environment: Mapping[str, str]) -> list[Connector]:
    try:
        entries = _entries(path)
    except CotalError as error:
        return [_unavailable(name, error.message, misconfigured=True) for name in BUILT_IN]
    found = []
    for name in sorted(entries):
        try:
            program = _adapter_in(entries, name, path).recipe.command[0]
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
        text = read_text(path, MAX_FILE_BYTES) if os.path.lexists(path) else ""
        own = tomllib.loads(text)
    except CotalError as error:
        raise start_error(error.message) from None
    except RecursionError:
        raise start_error(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise start_error(f"{path} is not TOML: {error}{pasting_hint(text)}") from None
    built_in = {
        name: {"adapter": name, "command": tool.recipe.command} for name, tool in BUILT_IN.items()
    }
    return {**built_in, **own}


def _adapter_in(entries: Mapping[str, object], name: str, path: Path) -> Adapter:
    if (entry := entries.get(name)) is None:
        raise start_error(
            f"there is no connector {name}; this host has {', '.join(sorted(entries))}"
        )
    try:
        if isinstance(entry, dict):
            entry = {
                key: shlex.split(value) if isinstance(value, str) and key != "adapter" else value
                for key, value in entry.items()
            }
        return _adapter_for(Recipe.model_validate(entry), f"{path}: [{name}]")
    except ValueError as error:
        why = problems(error) if isinstance(error, ValidationError) else error
        raise start_error(f"{path}: [{name}]: {why}") from None


def _adapter_for(recipe: Recipe, where: str) -> Adapter:
    """Return the built-in adapter that the recipe names, with what the recipe changes."""
    if recipe.adapter is None:
        return Adapter(recipe)
    if (tool := BUILT_IN.get(recipe.adapter)) is None:
        known = ", ".join(BUILT_IN)
        raise start_error(
            f"{where}: there is no adapter {quoted(recipe.adapter)}; use one of {known}"
        )
    changes = {
        "adapter": recipe.adapter,
        "command": recipe.command,
        "start": recipe.start or tool.recipe.start,
        "resume": tool.recipe.resume if recipe.resume is None else recipe.resume,
        "pass_env": [*tool.recipe.pass_env, *recipe.pass_env],
        "writable": recipe.writable,
        "readable": recipe.readable,
    }
    return replace(tool, recipe=tool.recipe.model_copy(update=changes))


def _unavailable(name: str, reason: str, *, misconfigured: bool | None = None) -> Connector:
    return Connector(
        agent=name, state="unavailable", binaries={}, reason=reason, misconfigured=misconfigured
    )
