"""Converts pm2's apps to agents."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cotal.addresses import MAX_PORT
from cotal.expansion import NAME
from cotal.manifest.tree import Node
from cotal.models import launch
from cotal.text import parse_size, quoted
from cotal_cli.commands.apply.importers import late_values, pm2_command, pm2_file, schedules
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.pm2_file import Pm2App
from cotal_cli.commands.apply.importers.result import (
    ImportedAgent,
    ImportedProbe,
    ImportResult,
    Location,
)

_KILL_TIMEOUT_MS = 1600
_MAX_RESTARTS = 16
_UNIT_MS = {"": 1, "s": 1000, "m": 60_000, "h": 3_600_000}
_LOG_KEYS = re.compile(r"(out|err|error|log)(_.*)?|output|time|.*_logs")
_NO_CHANNEL = "the app has no `process.send`, so check before it calls that"
_REASONS = {
    **dict.fromkeys(("restart_delay", "exp_backoff_restart_delay"), shared.OWN_PAUSE),
    **dict.fromkeys(("watch", "ignore_watch", "watch_options", "watch_delay"), shared.NO_WATCH),
    **dict.fromkeys(("pid_file", "pid"), "no pid file is written; `cotal ps` shows the pid"),
    "gid": "it runs with the groups of its `user`",
    "listen_timeout": "a restart waits for `ready`, which has a `timeout` of its own",
    "shutdown_with_message": "it gets SIGINT instead of a message, so it must handle that",
    "namespace": "there are no namespaces, so name the agents to start or stop them together",
    "source_map_support": "stack traces are not mapped, unless node gets --enable-source-maps",
}


@dataclass(frozen=True)
class Options:
    env_name: str | None
    environ: Mapping[str, str]
    home: Path
    """An agent that restarts another on a schedule sends its command to this home's manager."""


def read(path: Path, text: str, options: Options, result: ImportResult) -> None:
    apps = [Pm2App(path, n, result) for n in _apps(path, pm2_file.parse(path, text), result)]
    env_name = options.env_name
    if env_name is not None and not any(app.has(f"env_{env_name}") for app in apps):
        raise Location(path, 1).error(f"no app has {quoted(f'env_{env_name}')}", "check --env")
    for app in apps:
        _add(app, str(shared.folder_of(path)), options, result)


def _apps(path: Path, root: Node, result: ImportResult) -> list[Node]:
    if isinstance(root.value, dict):
        if "apiVersion" in root.value and "agents" in root.value:
            raise Location(path, root.line).error("this is a fleet file", "run `cotal apply` on it")
        key = next((k for k in ("apps", "pm2") if k in root.value), None)
        if key is not None:
            for other in root.value.keys() - {key}:
                result.note(
                    Location(path, root.key_lines[other]),
                    other,
                    "only the apps are read, so this has no effect",
                )
            root = root.value[key]
    return root.value if isinstance(root.value, list) else [root]


def _add(app: Pm2App, folder: str, options: Options, result: ImportResult) -> None:
    env_name = options.env_name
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
        user=result.account(app.location_of("uid"), f"{app.name}.uid", app.text("uid")),
        stop_signal=launch.StopSignal.INT,
        stop_scope=launch.StopScope.TREE if app.switch("treekill", True) else launch.StopScope.MAIN,
        grace_ms=result.grace_ms(
            app.location_of("kill_timeout"), f"{app.name}.kill_timeout", grace_ms
        ),
        max_memory=_max_memory(app),
    )
    agent = _with_instances(app, agent, command, result)
    _add_with_cron(app, replace(agent, ready=_ready(app, agent)), options, result)
    for key in list(app.unread):
        node = app.node(key)
        if node is not None and node.value == "false":
            continue  # What it turns off is not here in any case.
        if key.startswith("env_") and key != "env_file":
            app.note(key, f"taken only with --env {key.removeprefix('env_')}")
        else:
            other = shared.OWN_LOGS if _LOG_KEYS.fullmatch(key) else shared.NO_EQUIVALENT
            app.note(key, _REASONS.get(key, other))


def _with_instances(
    app: Pm2App, agent: ImportedAgent, words: list[str], result: ImportResult
) -> ImportedAgent:
    """Return the agent as a replica set, in which each replica counts as pm2's instance would."""
    count = _count(app)
    result.check_room(app.location_of("instances"), count)
    firsts = {}
    if app.has("instances") or app.has("instance_var"):
        firsts[app.text("instance_var") or "NODE_APP_INSTANCE"] = 0
    variable = app.text("increment_var")
    if variable:
        typed = agent.env.get(variable, "")
        firsts[variable] = int(typed) if re.fullmatch("[0-9]{1,12}", typed) else 0
    env = {name: value for name, value in agent.env.items() if name not in firsts}
    port = firsts.pop("PORT") if firsts.get("PORT") else None
    mode = app.text("exec_mode")
    on_node = os.path.basename(words[0]) in ("node", "bun")
    if count > 1 and port is None and (mode.startswith("cluster") if mode else on_node):
        key, why = (
            "exec_mode" if mode else "instances",
            "replicas cannot share a port as a cluster does",
        )
        if "PORT" in env:
            count = 1
            app.note(key, f"{why}, so one runs; for more, give each its own with `port`")
        else:
            app.note(key, f"{why}; if the app listens, all but one will fail")
    if count == 1:
        return replace(agent, port=port, env=env | {name: str(n) for name, n in firsts.items()})
    for name in firsts:
        if not re.fullmatch(NAME, name):
            raise app.location.error(f"{quoted(name)} is not a variable's name")
    counters = [f"export {name}=$((COTAL_REPLICA{n - 1:+}))" for name, n in firsts.items()]
    command = late_values.command(words, counters)
    return replace(agent, command=command, env=env, port=port, replicas=count)


def _ready(app: Pm2App, agent: ImportedAgent) -> ImportedProbe | None:
    if not app.switch("wait_ready", False):
        return None
    port = "$PORT" if agent.port else agent.env.get("PORT", "")
    if agent.port is None and not (port.isdecimal() and 0 < int(port[:6]) <= MAX_PORT):
        app.note("wait_ready", f"{_NO_CHANNEL}; it is ready once it runs, unless you set `ready`")
        return None
    app.note("wait_ready", f"{_NO_CHANNEL}; it is ready once it listens on PORT")
    return ImportedProbe("tcp", port)


def _add_with_cron(
    app: Pm2App, agent: ImportedAgent, options: Options, result: ImportResult
) -> None:
    """Add the agent, as a schedule if it only runs at `cron_restart`, or with one that does so."""
    starts = app.switch("autostart", True)
    typed = app.text("cron_restart") or "0"
    expression = None if typed == "0" else schedules.of_cron(typed)
    if expression is None and typed != "0":
        app.note("cron_restart", "`schedule` cannot say this, so nothing happens at these times")
    zone, about_zone = schedules.local_time_zone(options.environ)
    if expression is not None:
        app.note("cron_restart", about_zone)
    if expression is not None and agent.restart is launch.Restart.NEVER and not agent.replicas:
        why = "it runs only at these times, not at its start too, and a tick never ends a run"
        app.note("cron_restart", f"written as a `schedule`: {why}")
        result.add(replace(result.run_to_its_end(agent), schedule=expression, time_zone=zone))
        return
    if not starts:
        app.note("autostart", shared.NOT_STARTED)
    # Apps may share a name, so the agent is known by its place in the file.
    program = str(len(result.agents))
    result.add(replace(agent, program=program, replicas=agent.replicas if starts else 0))
    if expression is None:
        return
    if not starts:
        app.note("cron_restart", "left out: nothing starts the app at these times")
        return
    why = f"a scheduled agent runs `cotal restart` for it, on the fleet in {options.home}"
    app.note("cron_restart", f"{why}; correct its --home if you apply this to another")
    beside_python = Path(sys.executable).with_name("cotal")
    cotal = str(beside_python) if beside_python.is_file() else "cotal"
    result.add(
        ImportedAgent(
            f"{agent.name}-restart",
            app.location_of("cron_restart"),
            [cotal, "restart", "--home", str(options.home)],
            agent.cwd,
            restarts=program,
            restart=launch.Restart.NEVER,
            schedule=expression,
            time_zone=zone,
        )
    )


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
        app.note("stop_exit_codes", "it is restarted after these exit codes, except for 0")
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
