"""Converts pm2's apps to agents."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from cotal.manifest.tree import Node
from cotal.models import launch
from cotal.text import parse_size, quoted
from cotal_cli.commands.apply.importers import pm2_command, pm2_file
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.pm2_file import Pm2App
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult, Location

_KILL_TIMEOUT_MS = 1600
_MAX_RESTARTS = 16
_UNIT_MS = {"": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_LOG_KEYS = re.compile(r"(out|err|error|log)(_.*)?|output|time|.*_logs")
_REASONS = {
    **dict.fromkeys(("user", "uid", "gid"), shared.OWN_USER),
    **dict.fromkeys(("wait_ready", "listen_timeout"), "say how to tell that with `ready`"),
    **dict.fromkeys(("restart_delay", "exp_backoff_restart_delay"), "the manager paces restarts"),
}


def read(path: Path, text: str, env_name: str | None, result: ImportResult) -> None:
    apps = [Pm2App(path, n, result) for n in _apps(path, pm2_file.parse(path, text), result)]
    if env_name is not None and not any(app.has(f"env_{env_name}") for app in apps):
        raise Location(path, 1).error(f"no app has {quoted(f'env_{env_name}')}", "check --env")
    for app in apps:
        _add(app, str(shared.folder_of(path)), env_name, result)


def _apps(path: Path, root: Node, result: ImportResult) -> list[Node]:
    if isinstance(root.value, dict):
        if "apiVersion" in root.value and "agents" in root.value:
            raise Location(path, root.line).error("this is a fleet file", "run `cotal apply` on it")
        key = next((k for k in ("apps", "pm2") if k in root.value), None)
        if key is not None:
            for other in root.value.keys() - {key}:
                result.note(Location(path, root.key_lines[other]), other, "only the apps are read")
            root = root.value[key]
    return root.value if isinstance(root.value, list) else [root]


def _add(app: Pm2App, folder: str, env_name: str | None, result: ImportResult) -> None:
    script = app.text("script")
    if not script:
        raise app.location.error("this app has no `script`", "check that this is a pm2 file")
    if script == "serve":
        app.note("script", "the app is left out: `serve` is pm2's own file server")
        return
    cwd = os.path.normpath(os.path.join(folder, app.text("cwd") or ""))
    command, interpreter_env = pm2_command.command(app, script, cwd)
    env, name = app.variables("env") | interpreter_env, app.name
    port = app.text("port")
    if port is not None:
        env["PORT"] = port
    if env_name is not None:
        env |= app.variables(f"env_{env_name}")
    if app.switch("append_env_to_name", False) and env_name is not None:
        name += f"-{env_name}"
    grace_ms = app.integer("kill_timeout") or _KILL_TIMEOUT_MS
    agent = ImportedAgent(
        name,
        app.location,
        command,
        cwd,
        env=env,
        restart=_restart(app),
        restart_limit=_restart_limit(app),
        stop_signal=launch.StopSignal.INT,
        grace_ms=result.grace_ms(
            app.location_of("kill_timeout"), f"{app.name}.kill_timeout", grace_ms
        ),
        max_memory=_max_memory(app),
    )
    _add_instances(app, agent, result)
    for key in list(app.unread):
        if key.startswith("env_") and key != "env_file":
            app.note(key, f"taken only with --env {key.removeprefix('env_')}")
        else:
            other = shared.OWN_LOGS if _LOG_KEYS.fullmatch(key) else shared.NO_EQUIVALENT
            app.note(key, _REASONS.get(key, other))


def _add_instances(app: Pm2App, agent: ImportedAgent, result: ImportResult) -> None:
    count = _count(app)
    result.check_room(app.location_of("instances"), count)
    mode = app.text("exec_mode")
    on_node = os.path.basename(agent.command[0]) in ("node", "bun")
    if mode.startswith("cluster") if mode else count > 1 and on_node:
        key = "exec_mode" if mode else "instances"
        app.note(key, "there is no cluster mode: instances cannot share a listening port")
    starts = app.switch("autostart", True)
    if not starts:
        app.note("autostart", shared.NOT_STARTED)
    firsts = {}
    variable = app.text("instance_var")
    if variable:
        firsts[variable] = 0
    variable = app.text("increment_var")
    if variable:
        typed = agent.env.get(variable, "")
        firsts[variable] = int(typed) if re.fullmatch("[0-9]{1,12}", typed) else 0
    if not firsts:
        if count > 1:
            app.note("instances", "NODE_APP_INSTANCE is not set; COTAL_NAME is NAME-1 to NAME-N")
        result.add(replace(agent, replicas=0 if not starts else count if count > 1 else None))
        return
    for number in range(count):
        env = agent.env | {variable: str(first + number) for variable, first in firsts.items()}
        name = f"{agent.name}-{number + 1}" if count > 1 else agent.name
        result.add(replace(agent, name=name, env=env, replicas=None if starts else 0))


def _count(app: Pm2App) -> int:
    typed = app.text("instances") or "1"
    asked = (
        0
        if typed.lower() == "max"
        else app.location_of("instances").integer("instances", typed, -(10**12))
    )
    if asked > 0:
        return asked
    count = max(1, (os.cpu_count() or 1) + asked)
    app.note("instances", f"fixed at {count}, from the number of this host's processors")
    return count


def _restart(app: Pm2App) -> launch.Restart:
    codes = app.words("stop_exit_codes")
    if not app.switch("autorestart", True):
        return launch.Restart.NEVER
    if set(codes) - {"0"}:
        app.note("stop_exit_codes", "only exit code 0 can be made final")
    return launch.Restart.ON_FAILURE if "0" in codes else launch.Restart.ALWAYS


def _max_memory(app: Pm2App) -> str | None:
    text = app.text("max_memory_restart")
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if launch.MIN_MEMORY_BYTES <= parse_size(text) <= launch.MAX_MEMORY_BYTES:
            return text.strip()
    app.note("max_memory_restart", "it is no size of 1M or more")
    return None


def _restart_limit(app: Pm2App) -> launch.RestartLimit | None:
    if not app.has("max_restarts") and not app.has("min_uptime"):
        return None
    asked = app.integer("max_restarts")
    count = _MAX_RESTARTS if asked is None else asked
    uptime = re.fullmatch("([0-9]{1,12})([smh]?)", app.text("min_uptime") or "1s")
    if uptime is None:
        raise app.location_of("min_uptime").error(
            "min_uptime: must be milliseconds, or such as 5s, 2m or 1h"
        )
    key = "min_uptime" if asked is None else "max_restarts"
    if count > launch.MAX_COUNTED_RESTARTS:
        app.note(key, f"left out: `restartLimit` counts to {launch.MAX_COUNTED_RESTARTS}")
        return None
    app.note(key, "`restartLimit` counts every restart in its window; pm2, only the early exits")
    window_ms = int(uptime[1]) * _UNIT_MS[uptime[2]] * count
    return launch.RestartLimit(count=count, window_ms=min(max(window_ms, 1000), launch.MAX_WAIT_MS))
