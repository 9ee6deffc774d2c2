"""Turn the command and options given to `spawn`, `run` or `add_lane` into a launch's fields."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from cotal import paths
from cotal.addresses import is_path
from cotal.models import launch


class LaunchOptions(TypedDict, total=False):
    """The fields of `cotal.models.launch.Launch`, with the defaults of `cotal spawn`."""

    cwd: str | os.PathLike[str]
    env: dict[str, str]
    env_files: list[str]
    expand_env: Literal[True] | None
    inherited_path: str | None
    tty: bool
    restart: launch.Restart | str
    restart_limit: launch.RestartLimit
    publish: list[str]
    subscribe: list[str]
    grace_ms: int
    stop_signal: launch.StopSignal | str
    cleanup: str | None
    ready: launch.Probe
    liveness: launch.Liveness | None
    max_memory_bytes: int | None
    stalled_after_ms: int | None
    waiting_when: list[str] | None
    blocked_when: list[str] | None
    connector: str | None
    recipe: launch.Recipe
    user: str | None
    on: str | None
    labels: dict[str, str] | None
    min_free_memory_bytes: int | None
    reschedule_after_ms: int | None
    queues: list[str] | None
    capabilities: list[str] | None
    description: str | None
    resumes: Literal[True] | None
    stop_scope: launch.StopScope | str | None
    sockets: list[str] | None
    port: int | None
    one_shot: Literal[True] | None
    schedule: str | None
    time_zone: str | None
    prompt: str | None
    trust_folder: Literal[True] | None
    keep_session: Literal[True] | None
    clipboard: Literal[True] | None
    empty_input: Literal[True] | None
    may_message: list[str] | None
    mcp: Literal[False] | None
    takes_tasks: Literal[True] | launch.TaskKind | str | None
    buckets: list[str] | None
    streams: list[str] | None
    sandbox: Literal[True] | None
    writable: list[str] | None
    readable: list[str] | None
    max_cpu: float | None
    max_processes: int | None


def _absolute(path: str | os.PathLike[str]) -> str:
    return str(paths.absolute(os.path.normpath(path)))


def granted_path(path: str, base: Path | None = None) -> str:
    """Return a path for `writable` or `readable`. A leading `~` is left for the agent's host."""
    path = os.path.normpath(path)
    return path if path.partition("/")[0] == "~" else str(paths.absolute(path, base))


def launch_fields(
    command: Sequence[str], search_path: str | None, options: LaunchOptions
) -> dict[str, Any]:
    """Return the fields of a `Launch`. A `command` that is one string runs under `sh -c`."""
    runs_to_its_end = options.get("one_shot") or options.get("schedule") is not None
    sockets = [_absolute(s) if is_path(s) else s for s in options.get("sockets") or ()]
    return {
        "command": ["/bin/sh", "-c", command] if isinstance(command, str) else command,
        "inherited_path": search_path,
        "tty": options.get("connector") is not None,
        **({"restart": launch.Restart.NEVER} if runs_to_its_end else {}),
        **options,
        "sockets": sockets or None,
        "writable": [granted_path(path) for path in options.get("writable") or ()] or None,
        "readable": [granted_path(path) for path in options.get("readable") or ()] or None,
        "cwd": _absolute(options.get("cwd", ".")),
    }
