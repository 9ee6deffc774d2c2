"""Converts one process of process-compose, or one of its replicas, to an agent."""

import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cotal.models import launch
from cotal_cli.commands.apply.importers import compose_text, env_files, late_values, schedules
from cotal_cli.commands.apply.importers import result as shared
from cotal_cli.commands.apply.importers.compose_probes import ProbeConverter
from cotal_cli.commands.apply.importers.compose_text import Variables
from cotal_cli.commands.apply.importers.env_files import EnvFiles
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult
from cotal_cli.commands.apply.importers.settings import Setting

REPLICA_NUMBER = "PC_REPLICA_NUM"

_OWN_NAME = "PC_PROC_NAME"
_TEMPLATES = ("command", "working_dir", "description", "environment")
_TEMPLATES_IN_PROBES = ("path", "host", "scheme", "port")
_RESTARTS = {
    "always": launch.Restart.ALWAYS,
    "on_failure": launch.Restart.ON_FAILURE,
    "exit_on_failure": launch.Restart.NEVER,
    "no": launch.Restart.NEVER,
}


@dataclass(frozen=True)
class Project:
    """What every process inherits from its project, and the import's state."""

    folder: Path
    shell: list[str]
    env: dict[str, str]
    fields: dict[str, str]
    """These are the project's `vars`, for templates."""
    exports: list[str]
    """These shell commands set the variables of `env_cmds`."""
    dot_env: EnvFiles
    variables: Variables
    environ: Mapping[str, str]
    result: ImportResult


def environment(owner: Setting) -> dict[str, str]:
    pairs = (item.as_text().partition("=") for item in owner["environment"].as_list())
    return {name: value for name, equals, value in pairs if equals}


class ProcessConverter:
    def __init__(self, name: str, settings: Setting, number: int, project: Project) -> None:
        self._name = name
        self._project = project
        self._result = project.result
        self._number = number
        self._fields = project.fields | compose_text.read_at_launch(settings["vars"])
        self._fields[REPLICA_NUMBER] = str(number)
        self._mentioned: set[str] = set()
        """These are the variables of process-compose's own that the settings read so far use."""
        self.settings = settings.copy(self._expand)

    def agent(self) -> ImportedAgent:
        own = self.settings
        cwd = self._in_folder(own.text("working_dir") or "")
        ready, liveness = ProbeConverter(self._project.shell, self._in_folder, self._warn).convert(
            own
        )
        description = own.text("description")
        agent = ImportedAgent(
            self._name,
            own.location,
            self._command(),
            cwd,
            program=self._name,
            ready=ready,
            liveness=liveness,
            tty=own.switch("is_tty") | own.switch("is_interactive"),
            description=description and description[:500],
        )
        if own.switch("is_elevated"):
            self._warn(own["is_elevated"], "written as `user: root`, which needs a root manager")
            agent = replace(agent, user="root")
        agent = self._with_stop(self._with_restart(self._with_variables(agent)))
        return self._with_schedule(agent) if own.has("schedule") else agent

    def _expand(self, setting: Setting, text: str) -> str:
        text = self._project.variables.expand(setting, text)
        self._mentioned.update(name for name in (REPLICA_NUMBER, _OWN_NAME) if name in text)
        if setting.key == "command" and "\xa0" in text:
            self._warn(setting, "a no-break space does not separate words")
        is_template = setting.key in (*_TEMPLATES, *_TEMPLATES_IN_PROBES)
        if setting is self.settings.children.get("command"):
            is_template = not self.settings.switch("is_template_disabled")
        elif setting.key == "command":
            is_template = setting is not self.settings["shutdown"].children.get("command")
        if is_template:
            text = compose_text.render(setting, text, self._fields, self._result)
        return self._project.variables.fixed(setting, text)

    def _words(self) -> list[str]:
        own = self.settings
        line = own.text("command")
        if line is not None:
            return [*self._project.shell, line]
        return [word.as_text() for word in own["entrypoint"].as_list()]

    def _command(self) -> str | list[str]:
        own, words, exports = self.settings, self._words(), self._project.exports
        for name in late_values.names_in(words):
            if environment(own).get(name, late_values.mark(name)) != late_values.mark(name):
                self._warn(own["environment"], f"the command's ${{{name}}} now gets this value")
        stop = own["shutdown"].text("command")
        is_daemon = own.switch("is_daemon")
        if stop is None and not is_daemon:
            return late_values.command(words, exports)
        start = late_values.shell_line(words)
        steps = list(exports)
        if stop is not None:
            self._warn(own["shutdown"]["command"], "a shell stays as the main process, to run it")
            then = "exit" if is_daemon else "wait $!; exit"
            steps.append(f"stop() {{ {late_values.shell_line([*self._project.shell, stop])}; }}")
            steps.append(f"trap 'stop; {then}' TERM")
        if is_daemon:
            why = "only `liveness` can tell that the daemon has died; run it in the foreground"
            self._warn(own["is_daemon"], why)
            # When an agent's main process exits, the rest is ended. So one has to stay.
            return "; ".join([*steps, f"{start} || exit", "/bin/sleep infinity & wait $!"])
        return "; ".join([*steps, f"{start} & wait $!"])

    def _with_variables(self, agent: ImportedAgent) -> ImportedAgent:
        own, project = self.settings, self._project
        named = own.text("env_file")
        path = Path(agent.cwd, named or "")
        file = env_files.inspect([path] if named else [], self._result)
        if named and not file.paths:
            self._warn(own["env_file"], "the file is missing; `apply` is refused until it exists")
        env = {name: value for name, value in project.env.items() if name not in file.values}
        env |= environment(own)
        builtin = {REPLICA_NUMBER: str(self._number), _OWN_NAME: self._name}
        env |= {name: value for name, value in builtin.items() if name in self._mentioned}
        paths = [] if own.switch("is_dotenv_disabled") else project.dot_env.paths
        return replace(
            agent,
            env=env,
            env_files=[*paths, *[os.path.normpath(path)] * bool(named)],
            expand_env=file.need_expansion or (bool(paths) and project.dot_env.need_expansion),
        )

    def _with_restart(self, agent: ImportedAgent) -> ImportedAgent:
        policy = self.settings["availability"]
        typed = policy.text("restart") or "no"
        if typed not in _RESTARTS:
            raise policy["restart"].location.error(f"restart: must be {', '.join(_RESTARTS)}")
        if typed == "exit_on_failure":
            self._warn(policy["restart"], "if it fails, the other agents keep running")
        count, limit = policy.integer("max_restarts"), None
        if count and count > launch.MAX_COUNTED_RESTARTS:
            why = f"left out: `restartLimit` counts to {launch.MAX_COUNTED_RESTARTS}"
            self._warn(policy["max_restarts"], why)
        elif count:
            self._warn(policy["max_restarts"], "only the restarts of the last 24 hours count")
            limit = launch.RestartLimit(count=count, window_ms=launch.MAX_WAIT_MS)
        return replace(agent, restart=_RESTARTS[typed], restart_limit=limit)

    def _with_stop(self, agent: ImportedAgent) -> ImportedAgent:
        shutdown = self.settings["shutdown"]
        timeout_s = shutdown.integer("timeout_seconds")
        if timeout_s:
            location, setting = shutdown["timeout_seconds"].location, f"{self._name}.shutdown"
            agent = replace(
                agent, grace_ms=self._result.grace_ms(location, setting, timeout_s * 1000)
            )
        number = shutdown.integer("signal") or signal.SIGTERM
        parent_only = shutdown.switch("parent_only")
        if shutdown.text("command") is not None:
            return replace(agent, stop_scope=launch.StopScope.MAIN)
        stop_signal = next((s for s in launch.StopSignal if signal.Signals[s] == number), None)
        if stop_signal is None:
            self._warn(shutdown["signal"], f"{number} is no `stopSignal`; it gets SIGTERM")
        return replace(
            agent,
            stop_signal=stop_signal or launch.StopSignal.TERM,
            stop_scope=launch.StopScope.MAIN if parent_only else launch.StopScope.TREE,
        )

    def _with_schedule(self, agent: ImportedAgent) -> ImportedAgent:
        asked = self.settings["schedule"]
        key = "cron" if asked.has("cron") else "interval"
        typed = asked.text(key)
        if typed is None:
            return agent
        expression = schedules.of_cron(typed) if key == "cron" else schedules.of_interval(typed)
        if expression is None:
            self._warn(asked[key], f"no `schedule` says this, so it is {shared.NOT_STARTED}")
            return replace(agent, replicas=0)
        zone = asked.text("timezone")
        if key == "interval":
            self._warn(asked[key], "it runs by the clock, and not counted from its start")
        elif zone is None:
            zone, why = schedules.local_time_zone(self._project.environ)
            self._warn(asked[key], why)
        if asked.switch("run_on_start"):
            self._warn(asked["run_on_start"], "it waits for its first tick, or for `cotal start`")
        if (asked.integer("max_concurrent") or 1) > 1:
            self._warn(asked["max_concurrent"], "only one run is under way at a time")
        return replace(self._result.run_to_its_end(agent), schedule=expression, time_zone=zone)

    def _in_folder(self, directory: str) -> str:
        return os.path.normpath(self._project.folder / directory)

    def _warn(self, setting: Setting, reason: str) -> None:
        self._result.note(setting.location, f"{self._name}.{setting.key}", reason)
