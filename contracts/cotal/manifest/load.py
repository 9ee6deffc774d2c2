"""Load a fleet file as a `Fleet`. Every problem is reported at once, each with its line."""

import difflib
import functools
import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cotal import paths
from cotal.addresses import MAX_PORT, is_path
from cotal.errors import Code, CotalError
from cotal.launching import granted_path
from cotal.manifest import format, other_tools, tree
from cotal.manifest.defaults import runs_to_its_end, with_defaults
from cotal.models import fleet
from cotal.models.launch import Launch, Liveness, Probe, Recipe, Restart, RestartLimit
from cotal.models.streams import MAX_DECLARED, BucketSpec, StreamSpec
from cotal.subjects import check_grant
from cotal.text import check_alias, printable, quoted, read_text

MAX_FILE_BYTES = 1024 * 1024

M = TypeVar("M", bound=BaseModel)
Where = tuple[int | str, ...]

_MAX_PROBLEMS = 50
_NESTED: dict[object, type[format.Section]] = {
    "ready": format.Ready,
    "liveness": format.Liveness,
    "restartLimit": format.RestartLimit,
}
_OTHER_TOOLS_WORDS = {
    "environment": "env",
    "depends_on": "after",
    "dependsOn": "after",
    "directory": "cwd",
    "instances": "replicas",
    "numprocs": "replicas",
    "services": "agents",
    "port": "tcp",
    "interval": "every",
    "retries": "failures",
    "healthcheck": "liveness",
    "maxBytes": "maxSize",
    "max_bytes": "maxSize",
    "maxValueSize": "maxEntrySize",
    "maxMsgSize": "maxEntrySize",
    "ttl": "maxAge",
    "discard": "whenFull",
    "cpus": "maxCpu",
    "pids_limit": "maxProcesses",
    "volumes": "writable",
    "mem_limit": "maxMemory",
    "max_memory_restart": "maxMemory",
}
_WORDING = {
    "missing": "is missing",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "list_type": "must be a list",
    "string_type": "must be text; if it has brackets or ': ' in it, put it in quotes",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}


class InvalidFile(CotalError):
    """The fleet file is invalid. `problems` has each problem's line and text, in file order."""

    def __init__(self, message: str, remedy: str, problems: list[tree.Problem]) -> None:
        super().__init__(Code.INVALID_INPUT, message, remedy)
        self.problems = problems


def load(path: Path, inherited_path: str | None = None) -> fleet.Fleet:
    """Read a fleet file, or stdin for `-`. `inherited_path` is the `PATH` that its agents get."""
    source = Path("/dev/stdin") if str(path) == "-" else path
    return parse(read_text(source, MAX_FILE_BYTES), path, inherited_path)


def parse(text: str, path: Path, inherited_path: str | None = None) -> fleet.Fleet:
    try:
        root, problems = tree.parse(text)
    except tree.Unparsable as error:
        raise _refusal(path, [error.problem]) from None
    _refuse_another_tools_file(path, root)
    reader = _Reader(root, problems, paths.absolute(path), inherited_path)
    found = reader.read()
    if found is None or problems:
        raise _refusal(path, problems)
    return found


def _refuse_another_tools_file(path: Path, root: tree.Node) -> None:
    tool = other_tools.tool_of(path, root.key_lines)
    if tool is None:
        return
    what = f"this is a {tool} file, not a fleet file"
    remedy = "`cotal import` converts it"
    if tool is other_tools.Tool.DOCKER_COMPOSE:
        remedy = other_tools.FOR_DOCKER_COMPOSE
    raise InvalidFile(printable(f"{path}:1: {what}"), remedy, [(1, what)])


def _refusal(path: Path, problems: list[tree.Problem]) -> CotalError:
    problems = sorted(set(problems))
    lines = [printable(f"{path}:{line}: {what}") for line, what in problems]
    if (more := len(lines) - _MAX_PROBLEMS) > 0:
        lines[_MAX_PROBLEMS:] = [f"and {more} more"]
    remedy = "correct the file; nothing was changed"
    if path.suffix not in ("", ".yaml", ".yml", ".json") or path.name.startswith("Procfile"):
        remedy = "if this is another tool's file, `cotal import` converts it"
    return InvalidFile("\n".join(lines), remedy, problems)


class _Reader:
    def __init__(
        self, root: tree.Node, problems: list[tree.Problem], path: Path, inherited_path: str | None
    ) -> None:
        self._root = root
        self._problems = problems
        self._path = path
        self._real_path = Path(paths.in_real_folder(path))
        self._inherited_path = inherited_path
        self._recipes: dict[str | None, Recipe] = {}
        # Most agents of a file have the same directory.
        self._resolve = functools.cache(functools.partial(_resolved, path.parent))
        self._in_real_folder = functools.cache(functools.partial(_joined, self._real_path.parent))

    def read(self) -> fleet.Fleet | None:
        document = self._root.plain()
        if not isinstance(document, dict):
            self._add((), "this is not a fleet file: `cotal import` converts those of other tools")
            return None
        if document.get("kind") == "Mesh":
            other = (
                "Mesh is another format, that of Cotal's TypeScript CLI; this reads `kind: Fleet`"
            )
            self._add(("kind",), other)
            return None
        entries = document.pop("agents", None)
        defaults = self._agent(document.pop("defaults", {}), ("defaults",))
        self._connectors(document.pop("connectors", {}))
        declared = {
            "buckets": self._declared(document, "buckets", format.Bucket, BucketSpec),
            "streams": self._declared(document, "streams", format.Stream, StreamSpec),
        }
        header = self._check(
            format.Header, {k: v for k, v in document.items() if k[:2] != "x-"}, ()
        )
        if not isinstance(entries, dict):
            self._add(("agents",), "must be a mapping of names to agents; `{}` if there are none")
            return None
        groups = self._groups(entries, defaults)
        if header is None or self._problems:
            return None
        is_linked = header.name is None and self._real_path != self._path
        real_id = str(self._real_path) if is_linked else None
        fields = {"id": header.name or str(self._path), "real_id": real_id, "groups": groups}
        return self._check(fleet.Fleet, fields | declared, ())

    def _connectors(self, entries: Any) -> None:
        if not isinstance(entries, dict | tree.Null):
            self._add(("connectors",), "must be a mapping of names to connectors")
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            if (found := self._check(format.Connector, entry, ("connectors", name))) is not None:
                granted = {
                    key: self._granted(getattr(found, key)) for key in ("writable", "readable")
                }
                self._recipes[name] = Recipe(**_present(dict(found) | granted))

    def _declared(
        self, document: dict[str, Any], key: str, section: type[format.Section], spec: type[M]
    ) -> dict[str, M | None] | None:
        """Take the file's `buckets` or `streams` out of the document, and parse them."""
        entries = document.pop(key, {})
        if not isinstance(entries, dict):
            if not isinstance(entries, tree.Null):
                self._add((key,), "must be a mapping of names to limits, as in `a: {maxSize: 64M}`")
            return None
        if len(entries) > MAX_DECLARED:
            self._add((key,), f"has more than the limit of {MAX_DECLARED}")
            return None
        declared = {}
        for name, entry in entries.items():
            where = (key, name)
            try:
                check_alias(name)
                if spec is StreamSpec:
                    check_grant(name)
            except ValueError as error:
                self._add(where, str(error), label=False)
            if spec is StreamSpec and isinstance(entry, dict) and entry.pop("subjects", None):
                self._add((*where, "subjects"), f"cannot be chosen: they are {name} and {name}.>")
            if (found := self._check(section, entry, where)) is not None:
                fields = dict(found)
                fields["max_size_bytes"] = fields.pop("max_size")
                fields["max_entry_size_bytes"] = fields.pop("max_entry_size")
                fields["max_age_ms"] = fields.pop("max_age")
                declared[name] = self._check(spec, _present(fields), where)
        return declared or None

    def _groups(self, entries: dict[str, Any], defaults: format.Agent | None) -> list[fleet.Group]:
        groups, size = [], 0
        replicas: dict[str, int | None] = dict.fromkeys(entries)
        after: dict[str, list[str]] = {name: [] for name in entries}
        for name, entry in list(entries.items())[: fleet.MAX_AGENTS]:
            where = ("agents", name)
            try:
                check_alias(name)
            except ValueError as error:
                self._add(where, str(error), label=False)
            if (agent := self._agent(entry, where)) is None or defaults is None:
                continue
            agent = with_defaults(name, agent, defaults)
            replicas[name], after[name] = agent.replicas, agent.after or []
            if (group := self._group(name, agent)) is not None:
                groups.append(group)
                if (size := size + len(group.encode())) > fleet.MAX_FLEET_BYTES - 8192:
                    self._add(where, f"it takes the fleet over {fleet.MAX_FLEET_BYTES >> 20} MiB")
                    return []
        for name, problem in fleet.name_problems(replicas):
            self._add(("agents", name), problem)
        for name, problem in fleet.socket_problems(groups):
            self._add(("agents", name, "sockets"), problem)
        for name, problem in fleet.order_problems(after):
            self._problems.append(
                (self._root.line_of(("agents", name, "after")), f"{name}: {problem}")
            )
        return groups

    def _agent(self, entry: Any, where: Where) -> format.Agent | None:
        """Parse an agent. Wrong keys are left out, so that the rest is checked in this pass."""
        agent = self._check(format.Agent, entry, where)
        if agent is not None or not isinstance(entry, dict):
            return agent
        sound = {key: value for key, value in entry.items() if _is_sound(key, value)}
        # The stand-in keeps a misspelt `command` from being reported a second time, as missing.
        stand_in = {} if "connector" in sound else {"command": "true"}
        return format.Agent.model_validate(stand_in | sound)

    def _group(self, name: str, agent: format.Agent) -> fleet.Group | None:
        where = ("agents", name)
        if problem := _program_problem(agent) or _port_problem(agent):
            self._add(where, problem)
            return None
        probe = limit = liveness = None
        if (ready := agent.ready) is not None:
            asked = {key: None if value is False else value for key, value in ready}
            asked["timeout_ms"] = asked.pop("timeout")
            asked["tcp"] = agent.port if ready.tcp == format.OWN_PORT else ready.tcp
            probe = self._check(Probe, _present(asked), (*where, "ready"))
        if agent.liveness is not None:
            asked = dict(agent.liveness)
            asked["every_ms"], asked["timeout_ms"] = asked.pop("every"), asked.pop("timeout")
            asked["tcp"] = agent.port if asked["tcp"] == format.OWN_PORT else asked["tcp"]
            liveness = self._check(Liveness, _present(asked), (*where, "liveness"))
        if agent.restart_limit is not None:
            limit = RestartLimit(
                count=agent.restart_limit.count, window_ms=agent.restart_limit.window
            )
        same = (
            "env", "stop_signal", "stop_scope", "cleanup", "publish", "subscribe", "connector",
            "port", "schedule", "time_zone", "max_cpu", "max_processes",
        )  # fmt: skip
        sockets = [
            self._socket_path(each) if is_path(each) else each for each in agent.sockets or ()
        ]
        fields = {field: getattr(agent, field) for field in same} | {
            "restart": agent.restart or (Restart.NEVER if runs_to_its_end(agent) else None),
            "sockets": sockets or None,
            "one_shot": agent.one_shot or None,
            "cwd": self._resolve(agent.cwd or "."),
            "env_files": [self._resolve(file) for file in agent.env_file or ()],
            "expand_env": agent.expand_env or None,
            "inherited_path": self._inherited_path,
            "grace_ms": agent.grace,
            "restart_limit": limit,
            "ready": probe,
            "liveness": liveness,
            "user": agent.user,
            "on": agent.on,
            "labels": agent.labels or None,
            "min_free_memory_bytes": agent.min_free_memory,
            "reschedule_after_ms": agent.reschedule_after,
            "buckets": agent.buckets or None,
            "streams": agent.streams or None,
            "queues": agent.queues or None,
            "capabilities": agent.capabilities or None,
            "description": agent.description,
            "resumes": agent.resumes or None,
            "prompt": agent.prompt or None,
            "trust_folder": agent.trust_folder or None,
            "keep_session": agent.keep_session or None,
            "may_message": agent.may_message or None,
            "mcp": False if agent.mcp is False else None,
            "takes_tasks": agent.takes_tasks or None,
            "clipboard": agent.clipboard or None,
            "empty_input": agent.empty_input or None,
            "sandbox": agent.sandbox or None,
            "writable": self._granted(agent.writable),
            "readable": self._granted(agent.readable),
            "max_memory_bytes": agent.max_memory,
            "stalled_after_ms": agent.stalled_after,
            "waiting_when": agent.waiting_when or None,
            "blocked_when": agent.blocked_when or None,
            "command": agent.command or agent.args or [],
            "recipe": self._recipes.get(agent.connector),
            "tty": agent.connector is not None if agent.tty is None else agent.tty,
        }
        launch = self._check(Launch, _present(fields), where)
        if launch is None or self._problems:
            return None
        real = fleet.RealPaths(
            cwd=self._in_real_folder(agent.cwd or "."),
            env_files=[self._in_real_folder(file) for file in agent.env_file or ()],
        )
        return fleet.Group(
            name=name,
            launch=launch,
            replicas=agent.replicas,
            after=sorted(set(agent.after or ())),
            order_only=agent.order_only or None,
            stagger_ms=agent.stagger or 0,
            real=None if (real.cwd, real.env_files) == (launch.cwd, launch.env_files) else real,
        )

    def _granted(self, given: list[str] | None) -> list[str] | None:
        return [granted_path(path, self._path.parent) for path in given or ()] or None

    def _socket_path(self, path: str) -> str:
        """Follow a relative path's links now, since a socket stays where it was first bound."""
        found = self._resolve(path)
        return found if os.path.isabs(os.path.expanduser(path)) else paths.in_real_folder(found)

    def _check(self, model: type[M], value: Any, where: Where) -> M | None:
        try:
            return model.model_validate(value)
        except ValidationError as error:
            for detail in error.errors(include_url=False, include_input=False):
                self._explain(model, detail, (*where, *detail["loc"]))
            return None

    def _explain(self, model: type[BaseModel], detail: ErrorDetails, where: Where) -> None:
        if detail["type"] != "extra_forbidden":
            plain = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
            self._add(where, _WORDING.get(detail["type"], plain))
            return
        key, parent = str(where[-1]), detail["loc"][-2:-1]
        section = _NESTED[parent[0]] if parent else format.File if model is format.Header else model
        known = [str(field.alias) for field in section.model_fields.values()]
        meant = _OTHER_TOOLS_WORDS.get(key, key)
        close = difflib.get_close_matches(meant[:100], known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(known)}"
        self._add(where, f"unknown key {quoted(key)}; {hint}", label=False)

    def _add(self, where: Where, what: str, *, label: bool = True) -> None:
        words = [step[:80] for step in where if isinstance(step, str) and step != "[key]"]
        name = ".".join(words[1:] if words[:1] == ["agents"] and words[1:] else words)
        self._problems.append(
            (self._root.line_of(where), f"{name}: {what}" if label and name else what)
        )


def _resolved(folder: Path, path: str) -> str:
    return str(paths.absolute(os.path.normpath(os.path.expanduser(path)), folder))


def _joined(folder: Path, path: str) -> str:
    return os.path.normpath(folder / os.path.expanduser(path))


def _program_problem(agent: format.Agent) -> str | None:
    if agent.connector is not None and agent.command is not None:
        return "has both `command` and `connector`; a connector's arguments go in `args`"
    if agent.connector is None and agent.command is None:
        return "has no `command`"
    if agent.connector is None and agent.args is not None:
        return "has `args`, which are for a `connector`; put them in `command`"
    return None


def _port_problem(agent: format.Agent) -> str | None:
    probed = [probe.tcp for probe in (agent.ready, agent.liveness) if probe is not None]
    if agent.port is None and format.OWN_PORT in probed:
        return "has a probe on $PORT, but no `port`"
    if agent.port is not None and agent.port + (agent.replicas or 1) - 1 > MAX_PORT:
        return f"has more replicas than there are ports from {agent.port} to {MAX_PORT}"
    return None


def _is_sound(key: str, value: Any) -> bool:
    try:
        format.Agent.model_validate({key: value})
    except ValidationError:
        return False
    return True


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
