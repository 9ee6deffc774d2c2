"""opencode. Its status and session come from `plugins/opencode.mjs`. It asks for no trust."""

import json
import re
from typing import Any

from cotal.errors import Code, CotalError
from cotal.mcp_names import COMMAND_TOOLS, SERVER, UNASKED_TOOLS
from cotal.models.launch import Recipe
from cotal_manager.connectors import mcp_server, plugins
from cotal_manager.connectors.adapter import NODE_VARIABLES, Adapter, Additions, LaunchContext
from cotal_manager.connectors.keys import ESCAPE, Dialog, InputBox, Keys, Press
from cotal_manager.connectors.tool_homes.plan import Mirror, Places, ToolFiles

_VARIABLES = (
    "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT",
    "ANTHROPIC_API_KEY", "OPENAI_API_KEY",
)  # fmt: skip

_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT = re.compile(_STRING + r"|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(_STRING + r"|,(?=\s*[]}])", re.DOTALL)


def _prepare(context: LaunchContext) -> Additions:
    return Additions(env=_status_variables(context) | _mcp_variables(context))


def _status_variables(context: LaunchContext) -> dict[str, str]:
    """Name the plugin in a settings file, which opencode merges with the user's own `tui.json`."""
    if not context.launch.tty:
        return {}
    plugin = plugins.install(context.folder, "opencode.mjs").as_uri()
    if context.env.get("OPENCODE_TUI_CONFIG"):
        # There is room for one such file. The user's stays, and can name the plugin by this.
        return {"COTAL_OPENCODE_PLUGIN": plugin}
    settings = context.folder.write("tui.json", json.dumps({"plugin": [plugin]}))
    return {"OPENCODE_TUI_CONFIG": str(settings)}


def _mcp_variables(context: LaunchContext) -> dict[str, str]:
    """Add `plugins/opencode-mcp.mjs` to the settings that the user may have in the variable."""
    if (command := mcp_server.install(context)) is None:
        return {}
    plugin = plugins.install(context.folder, "opencode-mcp.mjs").as_uri()
    server = {"type": "local", "command": command, "timeout": mcp_server.START_S * 1000}
    wanted = {"name": SERVER, "server": server, "unasked": UNASKED_TOOLS, "commands": COMMAND_TOOLS}
    try:
        settings = _without_comments(context.env.get("OPENCODE_CONFIG_CONTENT") or "{}")
        added = {
            "plugin": [*settings.get("plugin", ()), [plugin, wanted]],
            # Where plugins are off, a user's server of this name must not stand in for ours.
            "mcp": settings.get("mcp", {}) | {SERVER: {"enabled": False}},
        }
    except (ValueError, TypeError, AttributeError, RecursionError):
        what = "the MCP server cannot be added to OPENCODE_CONFIG_CONTENT, which is no JSON object"
        remedy = "correct it, move it to a file that OPENCODE_CONFIG names, or set `mcp: false`"
        raise CotalError(Code.CANNOT_START, what, remedy) from None
    return {"OPENCODE_CONFIG_CONTENT": json.dumps(settings | added, ensure_ascii=False)}


def _without_comments(text: str) -> Any:
    """Parse JSON as opencode does, which allows comments and a comma after the last item."""
    return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text.lstrip("\ufeff"))))


def _files(places: Places) -> ToolFiles:
    config = places.chosen("XDG_CONFIG_HOME", ".config")
    data, own_data = places.chosen("XDG_DATA_HOME", ".local/share"), places.own / "data"
    state, own_state = places.chosen("XDG_STATE_HOME", ".local/state"), places.own / "state"
    mirrors = [
        Mirror(data / "opencode", own_data / "opencode", ["mcp-auth.json"], "auth.json"),
        Mirror(state / "opencode", own_state / "opencode", ["kv.json", "model.json"]),
        # The agent's commands get the variable too, and look there for what they have installed.
        Mirror(data, own_data, ["mise", "uv/python"]),
    ]
    variables = {
        "XDG_CONFIG_HOME": str(config if (config / "opencode").is_dir() else places.own / "config"),
        "XDG_DATA_HOME": str(own_data),
        "XDG_STATE_HOME": str(own_state),
        "OPENCODE_DISABLE_AUTOUPDATE": "true",
    }
    home = places.user_home
    settings = [config / "opencode", home / ".opencode", *places.named("OPENCODE_CONFIG_DIR")]
    readable = [*settings, home / ".agents", home / ".claude/CLAUDE.md", home / ".claude/skills"]
    readable += places.named("OPENCODE_CONFIG", "OPENCODE_TUI_CONFIG", "NODE_EXTRA_CA_CERTS")
    ignored = b"node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore"
    first_run = {folder / ".gitignore": ignored for folder in settings}
    return ToolFiles(data / "opencode", mirrors, variables, readable, first_run)


_KEYS = Keys(
    InputBox(first=" *┃  ", further=" *┃  ", placeholder="Ask anything"),
    dialogs=[
        Dialog("┃ +Allow once +Allow always", Press(enter=True, by_position=True), Press(ESCAPE)),
    ],
)

ADAPTER = Adapter(
    Recipe(
        command=["opencode"],
        resume=["--session", "{session}"],
        pass_env=[*_VARIABLES, *NODE_VARIABLES],
    ),
    prepare=_prepare,
    headless=("run",),
    unknown_session="Session not found: {session}",
    keys=_KEYS,
    files=_files,
)
