"""Codex. Its set-up is all in `-c` options, which add to the user's settings for one launch."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence

import rfc8785
from pydantic.alias_generators import to_snake

from cotal.access import AGENT_VARIABLES
from cotal.mcp_names import SERVER, UNASKED_TOOLS
from cotal.models.launch import Recipe
from cotal_manager.connectors import mcp_server
from cotal_manager.connectors.adapter import PROXY_VARIABLES, Adapter, Additions, LaunchContext
from cotal_manager.connectors.hooks import codex as hooks
from cotal_manager.connectors.keys import ESCAPE, Dialog, InputBox, Keys, Press
from cotal_manager.connectors.tool_homes.plan import SCRIPTS_AND_NOTES, Mirror, Places, ToolFiles
from cotal_manager.lifecycle.start_errors import start_error

_VARIABLES = (
    "CODEX_HOME", "CODEX_SQLITE_HOME", "CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY",
)  # fmt: skip

_NO_OWN_SANDBOX = re.compile(
    r"\S*danger-full-access\S?|--yolo|--dangerously-bypass-approvals-and-sandbox"
)
_SETS_HOOKS = re.compile(r"(?:-c=?|--config=)?\s*hooks(?:\.(\w+))?\s*=")


def _prepare(context: LaunchContext) -> Additions:
    given = [*context.adapter.recipe.command, *context.launch.command]
    _check_own_sandbox(context, given)
    settings = dict(_shell_settings(context)) | _mcp_settings(context)
    if context.launch.trust_folder:
        settings["projects"] = {os.path.realpath(context.launch.cwd): {"trust_level": "trusted"}}
    if context.is_interactive:
        settings |= _hook_settings(context.folder.hook(hooks), given)
    options = [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]
    # The shared daemon would run this agent's commands as the agent that started it. Codex refuses
    # the flag twice, with `--remote`, and after `exec`.
    has_chosen = any(word.partition("=")[0] in ("--no-daemon", "--remote") for word in given)
    if has_chosen or context.adapter.is_headless(()):
        return Additions(options)
    return Additions(["--no-daemon", *options])


def _check_own_sandbox(context: LaunchContext, given: Sequence[str]) -> None:
    """Root needs a capability to enter a user namespace as itself, and in a sandbox it has none."""
    is_root = (context.ids[0] if context.ids else os.geteuid()) == 0
    if context.launch.sandbox and is_root and not any(map(_NO_OWN_SANDBOX.fullmatch, given)):
        what = (
            "as root, Codex cannot make its own sandbox inside ours, so its commands would fail; "
            "give the agent a `user`, or the arguments `-s danger-full-access` to rely on ours"
        )
        raise start_error(what)


def _shell_settings(context: LaunchContext) -> Iterator[tuple[str, object]]:
    """Keep `cotal` working as this agent, whatever variables Codex's commands inherit.

    They run in a login shell, whose profile may set PATH anew. Bash reads `BASH_ENV` after that.
    It expands that variable's value first, as if it were in double quotes.
    """
    folder = shlex.quote(str(context.folder.bin))
    script = f'case ":$PATH:" in *:{folder}:*) ;; *) PATH=$PATH:{folder} ;; esac\n'
    if own := context.env.get("BASH_ENV"):
        expanded = '"' + own.replace('"', '\\"') + '"'
        script += f"[ ! -e {expanded} ] || . {expanded}\n"
    path = str(context.folder.write("bash_env", script))
    yield "shell_environment_policy.set.BASH_ENV", re.sub(r"[$`\\]", r"\\\g<0>", path)
    # In a sandbox without a network, a first-level bash believes that rshd has started it, and
    # skips that file.
    yield "shell_environment_policy.set.SHLVL", "1"
    for name in (*AGENT_VARIABLES, "COTAL_URLS", "NATS_CA"):
        if name in context.env:
            yield f"shell_environment_policy.set.{name}", context.env[name]


def _mcp_settings(context: LaunchContext) -> dict[str, object]:
    """Codex merges this with a user's server of the same name, so it sets all that matters."""
    if (command := mcp_server.install(context)) is None:
        return {}
    server = {
        "command": command[0],
        "args": command[1:],
        "env_vars": mcp_server.PROCESS_VARIABLES,
        "enabled": True,
        "startup_timeout_sec": mcp_server.START_S,
        "tools": {tool: {"approval_mode": "approve"} for tool in UNASKED_TOOLS},
    }
    # A turn would wait only a second for the server. With `required`, its failure would end Codex.
    return {f"mcp_servers.{SERVER}": server, "mcp_optional_startup_grace_ms": 0}


def _hook_settings(command: str, given: Sequence[str]) -> dict[str, object]:
    """Return our hooks, each with the digest that tells Codex that it has been reviewed.

    The user's files add their hooks to these. But all `-c` options share one list for each event,
    so an event that the user sets in that way is left to them.
    """
    taken = {match[1] for word in given if (match := _SETS_HOOKS.match(word))}
    if taken & {None, "state"}:
        return {}
    settings: dict[str, object] = {}
    reviewed = {}
    handler: dict[str, str | int] = {"type": "command", "command": command, "timeout": 30}
    for event in (event for event in hooks.EVENTS if event not in taken):
        matcher = {"matcher": hooks.MATCHERS[event]} if event in hooks.MATCHERS else {}
        settings[f"hooks.{event}"] = [{**matcher, "hooks": [handler]}]
        name = to_snake(event)
        identity = rfc8785.dumps(
            {"event_name": name, **matcher, "hooks": [{**handler, "async": False}]}
        )
        digest = f"sha256:{hashlib.sha256(identity).hexdigest()}"
        reviewed[f"/<session-flags>/config.toml:{name}:0:0"] = {"trusted_hash": digest}
    return settings | {"hooks.state": reviewed}


def _toml(value: object) -> str:
    """Write a value on one line. TOML differs from JSON here only in its tables, and in DEL."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", "="))
    return text.replace("\x7f", "\\u007f")


def _files(places: Places) -> ToolFiles:
    users, own = places.chosen("CODEX_HOME", ".codex"), places.own / "codex"

    def keep_hooks_reviewed(name: str, data: bytes) -> bytes:
        """Codex notes each review of a hook under the path of the hook's file."""
        moved = os.fsencode(f"{own}/")
        folders = b"|".join(re.escape(os.fsencode(path)) for path in (users, users.resolve()))
        reviews = rb"(?:%s)/(?=(?:hooks\.json|config\.toml):)" % folders
        return re.sub(reviews, lambda _: moved, data) if name.endswith(".toml") else data

    settings = (
        "*.toml", "hooks.json", ".env", ".credentials.json", "version.json", *SCRIPTS_AND_NOTES,
        "agents", "prompts", "rules", "skills/*", "themes", "plugins/cache",
    )  # fmt: skip
    sessions = ["sessions/*/*/*/rollout-*-{id}.jsonl"]
    mirror = Mirror(users, own, settings, "auth.json", sessions, keep_hooks_reviewed)
    variables = {"CODEX_HOME": str(own), "CODEX_SQLITE_HOME": str(own)}
    return ToolFiles(users, [mirror], variables, [places.user_home / ".agents"])


_KEYS = Keys(
    InputBox(first=r"\u203a (?!\d\. )", further="  "),
    dialogs=[
        Dialog(r"^\u203a 1\. Trust and continue$", Press(enter=True), None),
        Dialog(r"^[\u203a ] 1\. Yes, (proceed|just this once) \(y\)$", Press(b"y"), Press(ESCAPE)),
        Dialog(r"^  [\u203a ] 1\. Allow +Run the tool and continue", Press(b"1"), Press(ESCAPE)),
        Dialog(r"^[\u203a ] \d\. No\b.* \(esc\)$", None, Press(ESCAPE)),
    ],
)

ADAPTER = Adapter(
    Recipe(
        command=["codex"],
        # If a link in `cwd` has moved, Codex would otherwise ask which directory to use.
        resume=["resume", "{session}", "-c", 'tui.resume_cwd="current"'],
        pass_env=[*_VARIABLES, *PROXY_VARIABLES],
    ),
    _prepare,
    messages={"startup/trust": "trust this folder"},
    # The later two are for a session that is in Codex's index, but whose file is gone or blank.
    unknown_session=(
        "No saved session found with ID {session}"
        r"|no rollout found for thread id {session}|{session}\.jsonl is empty"
    ),
    resume_without_id=["resume", "--last"],
    headless=("exec", "e", "review"),
    options_with_names=("-p", "--profile", "-m", "--model", "-C", "--cd", "--add-dir"),
    keys=_KEYS,
    files=_files,
)
