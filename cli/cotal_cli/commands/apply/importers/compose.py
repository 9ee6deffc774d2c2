"""Converts a process-compose project: its processes, their replicas and what they wait for."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cotal.expansion import NAME
from cotal.manifest.tree import MAX_VALUES
from cotal_cli.commands.apply.importers import (
    compose_file,
    compose_process,
    compose_text,
    env_files,
    late_values,
)
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.compose_process import (
    REPLICA_NUMBER,
    ProcessConverter,
    Project,
)
from cotal_cli.commands.apply.importers.compose_text import Variables
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult
from cotal_cli.commands.apply.importers.settings import Setting

_STARTED = "process_started"
_COMPLETED = ("process_completed", "process_completed_successfully")
_CONDITIONS = (_STARTED, "process_healthy", "process_log_ready", *_COMPLETED)
# These only say how the file is read, or ask for what a fleet always does.
_WITHOUT_EFFECT = ("version", "is_strict", "disable_env_expansion", "extends", "ordered_shutdown")
_NEVER_STARTED = ("disabled", "is_disabled", "is_foreground")
_LOG_KEYS = re.compile("log_.*|truncate_log|disable_ansi_colors")
_REASONS = {
    "name": "the fleet is known by its file's path, unless you give it a `name`",
    "namespace": "there are no namespaces, so name the agents to start or stop them together",
    "watch": shared.NO_WATCH,
    "backoff_seconds": shared.OWN_PAUSE,
    "success_exit_codes": "only exit code 0 counts as a success",
    "exit_on_end": "when it ends, the other agents keep running",
    "exit_on_skipped": "if it cannot start, the other agents keep running",
    "send_keys": "it is stopped by a signal, and gets no keys",
    "launch_timeout_seconds": "its command may take any time to start the daemon",
    "monitor_for": "you are not told of its silence, unless you set `stalledAfter`",
    "mcp_server": "no MCP server is run",
}


def read(path: Path, text: str, environ: Mapping[str, str], result: ImportResult) -> None:
    folder = shared.folder_of(path)
    dot_env = env_files.inspect([folder / ".env"], result)
    variables = Variables(folder, dot_env, environ, result)
    root = compose_file.project(path, text, variables).copy(variables.expand)
    shell = [
        root["shell"].text("shell_command") or "bash",
        root["shell"].text("shell_argument") or "-c",
    ]
    project = Project(
        folder=folder,
        shell=shell,
        env=compose_process.environment(root),
        fields=compose_text.read_at_launch(root["vars"]),
        exports=_exports(root["env_cmds"], shell, result),
        dot_env=dot_env,
        variables=variables,
        environ=environ,
        result=result,
    )
    _put_in_order(_add_processes(root.skip("processes"), project), result)
    _note_unread("", root, result)


def _exports(commands: Setting, shell: list[str], result: ImportResult) -> list[str]:
    exports = []
    for name, line in compose_text.read_at_launch(commands).items():
        if not re.fullmatch(NAME, name):
            raise commands[name].location.error("env_cmds: this is not a variable's name")
        exports.append(f'export {name}="$({late_values.shell_line([*shell, line])})"')
        why = "it is run at each start of each agent, in its folder, and probes do not get it"
        result.note(commands[name].location, f"env_cmds.{name}", why)
    return exports


def _add_processes(processes: Setting, project: Project) -> dict[str, dict[str, Setting]]:
    """Add each process's agents. Return each process's dependencies."""
    needs, values, result = {}, 0, project.result
    for name in processes.children:
        settings = compose_file.process(processes, name).copy(project.variables.expand)
        if not settings.has("command") and not settings["entrypoint"].as_list():
            result.note(settings.location, name, "left out: it has no `command` or `entrypoint`")
            continue
        count = settings.integer("replicas") or 1
        result.check_room(settings["replicas"].location, count)
        for agent in _agents(name, settings, count, project):
            values += settings.size
            if values > MAX_VALUES:
                what = f"with `extends` and `replicas`, it passes the limit of {MAX_VALUES} values"
                raise settings.location.too_large(what)
            result.add(_with_late_values(agent, project))
        needs[name] = settings["depends_on"].children
    return needs


def _agents(name: str, settings: Setting, count: int, project: Project) -> Iterator[ImportedAgent]:
    """Yield one agent or replica set, or an agent for each replica if they use their number."""
    first = ProcessConverter(name, settings, 0, project)
    agent = first.agent()
    stopped_by = [key for key in _NEVER_STARTED if first.settings.switch(key)]
    stopped_by += ["mcp"] if settings.has("mcp") else []
    for key in stopped_by:
        project.result.note(first.settings.skip(key).location, f"{name}.{key}", shared.NOT_STARTED)
    for key in ("replicas", "depends_on", "vars", "is_template_disabled"):
        first.settings.skip(key)
    _note_unread(f"{name}.", first.settings, project.result)
    if stopped_by or agent.replicas == 0:
        if agent.schedule is not None:
            project.result.note(settings["schedule"].location, f"{name}.schedule", "left out too")
        yield replace(agent, replicas=0, schedule=None, time_zone=None)
    elif count == 1:
        yield agent
    elif REPLICA_NUMBER not in agent.env:
        why = f"{REPLICA_NUMBER} is not set; COTAL_REPLICA is, and counts from 1"
        project.result.note(settings["replicas"].location, f"{name}.replicas", why)
        yield replace(agent, replicas=count)
    else:
        for number in range(count):
            each = ProcessConverter(name, settings, number, project).agent()
            yield replace(each, name=f"{name}-{number:0{len(str(count))}}")


def _condition(need: Setting) -> str:
    condition = need.text("condition") or _STARTED
    if condition not in _CONDITIONS:
        raise need["condition"].location.error(f"condition: must be {', '.join(_CONDITIONS)}")
    return condition


def _put_in_order(needs: dict[str, dict[str, Setting]], result: ImportResult) -> None:
    """Fill in `after`, and make a one-shot of each process whose end another waits for."""

    def program_of(need: Setting) -> str:
        # A dependency may also name one replica, as in `web-0`.
        return need.key if need.key in needs else re.sub("-[0-9]+$", "", need.key)

    every_need = (need for own in needs.values() for need in own.values())
    finish_first = {program_of(need) for need in every_need if _condition(need) in _COMPLETED}
    for index, agent in enumerate(result.agents):
        if agent.program in finish_first and agent.schedule is None:
            result.agents[index] = replace(result.run_to_its_end(agent), one_shot=True)
    agents = {agent.program: agent for agent in result.agents}
    order_only = {
        name: agents[name].schedule is None and all(_condition(n) == _STARTED for n in own.values())
        for name, own in needs.items()
    }
    after = {
        name: [
            program_of(need)
            for need in own.values()
            if _waits(name, need, agents.get(program_of(need)), order_only[name], result)
        ]
        for name, own in needs.items()
    }
    result.agents = [
        replace(agent, after=after[agent.program], order_only=order_only[agent.program])
        for agent in result.agents
    ]


def _waits(
    name: str, need: Setting, other: ImportedAgent | None, order_only: bool, result: ImportResult
) -> bool:
    """True if a dependency can be kept in `after`. Warn if the wait changes its meaning."""

    def warn(reason: str) -> None:
        result.note(need.location, f"{name}.depends_on.{need.key}", reason)

    condition = _condition(need)
    if other is None:
        warn("it does not wait, because this file has no such process")
        return False
    if other.replicas == 0 or other.schedule is not None:
        warn("it does not wait, because that agent is not kept running")
        return False
    if order_only:
        return True
    if other.one_shot and condition == "process_completed":
        warn("it is not started if that agent fails")
    elif other.one_shot and condition not in _COMPLETED:
        warn("it waits until that agent has finished, because another one does")
    elif other.ready is not None and condition == _STARTED:
        warn("it waits until that agent is ready, and not only until it has started")
    elif other.ready is None and condition not in (_STARTED, *_COMPLETED):
        warn("that agent has no `ready`, so this waits only until it has started")
    return True


def _with_late_values(agent: ImportedAgent, project: Project) -> ImportedAgent:
    """Give the agent `.env` if it uses a variable that is, or has to be put, there."""
    probes = [probe.target for probe in (agent.ready, agent.liveness) if probe is not None]
    lines = [text for text in (agent.command, *probes) if isinstance(text, str)]
    used = {*late_values.names_in(agent.env.values())}
    used.update(name for line in lines for name in re.findall(rf"\$\{{({NAME})\}}", line))
    dot_env = str(project.folder / ".env")
    is_needed = any(n in project.dot_env.values or n in project.variables.withheld for n in used)
    if not is_needed or dot_env in agent.env_files:
        return agent
    if project.dot_env.paths:
        why = "it gets all of .env, because its settings use a variable from there"
        project.result.note(agent.location, f"{agent.name}.is_dotenv_disabled", why)
    return replace(agent, env_files=[dot_env, *agent.env_files])


def _note_unread(owner: str, settings: Setting, result: ImportResult) -> None:
    for name, unread in settings.unread():
        if name not in _WITHOUT_EFFECT and unread.value != "false":
            other = shared.OWN_LOGS if _LOG_KEYS.fullmatch(name) else shared.NO_EQUIVALENT
            result.note(unread.location, owner + name, _REASONS.get(unread.key, other))
