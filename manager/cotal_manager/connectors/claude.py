"""Claude Code.

Its hooks come as a plugin for this launch. `--settings` could bring them too, but a user's own
`--settings` would replace that.
"""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from cotal.mcp_names import PING, SERVER, UNASKED_TOOLS
from cotal.models.launch import Recipe
from cotal.prompt_text import MAX_PROMPT_LINES
from cotal_manager.connectors import mcp_server, user_settings
from cotal_manager.connectors.adapter import NODE_VARIABLES, Adapter, Additions, LaunchContext
from cotal_manager.connectors.hooks import claude as hooks
from cotal_manager.connectors.keys import DOWN, ESCAPE, Dialog, InputBox, Keys, Press
from cotal_manager.connectors.tool_homes.files import AccountFiles
from cotal_manager.connectors.tool_homes.plan import SCRIPTS_AND_NOTES, Mirror, Places, ToolFiles

_VARIABLES = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL",
    "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CONFIG_DIR",
)  # fmt: skip


def _prepare(context: LaunchContext) -> Additions:
    if context.launch.trust_folder and context.launch.sandbox:
        _trust_in_sandbox(context)
    elif context.launch.trust_folder:
        keys = ["projects", str(_project(context)), "hasTrustDialogAccepted"]
        user_settings.record_trust(_settings_file(context), keys, True, context.ids)
    options = _mcp_options(context)
    # By default `-p` would begin without our tools after 5 s, and give the server up after 30.
    waits = ("MCP_CONNECT_TIMEOUT_MS", "MCP_TIMEOUT") if options else ()
    env = {name: context.env.get(name, str(mcp_server.START_S * 1000)) for name in waits}
    if not context.is_interactive:
        return Additions(options, env)
    folder = context.folder
    handlers = [{"hooks": [{"type": "command", "command": folder.hook(hooks), "timeout": 30}]}]
    events: dict[str, object] = dict.fromkeys(hooks.EVENTS, handlers)
    if options:
        # Its interface takes prompts before its servers have started, but waits for a hook's.
        ping = {"type": "mcp_tool", "server": SERVER, "tool": PING, "timeout": mcp_server.START_S}
        events["UserPromptSubmit"] = [{"hooks": [ping]}]
    plugin = {"name": "cotal-activity", "hooks": events}
    folder.write("plugin/.claude-plugin/plugin.json", json.dumps(plugin))
    return Additions([*options, f"--plugin-dir={folder.path / 'plugin'}"], env)


def _mcp_options(context: LaunchContext) -> list[str]:
    """Both options add to the user's own. Without `=`, they would take the next argument too."""
    if (command := mcp_server.install(context)) is None:
        return []
    # With `alwaysLoad`, the tools are not hidden behind a search.
    server = {"command": command[0], "args": command[1:], "alwaysLoad": True}
    file = context.folder.write("mcp.json", json.dumps({"mcpServers": {SERVER: server}}))
    allowed = ",".join(f"mcp__{SERVER}__{tool}" for tool in UNASKED_TOOLS)
    return [f"--mcp-config={file}", f"--allowedTools={allowed}"]


def _home(context: LaunchContext) -> Path:
    return Path(context.env.get("HOME") or Path.home())


def _settings_file(context: LaunchContext) -> Path:
    chosen = context.env.get("CLAUDE_CONFIG_DIR")
    return Path(context.launch.cwd, chosen or _home(context), ".claude.json")


def _project(context: LaunchContext) -> Path:
    """Return the folder that the trust dialog would record: a repository's main checkout.

    With only a subfolder or a worktree trusted, the dialog still shows if it has permission rules.
    """
    cwd, ids = Path(context.launch.cwd).resolve(), context.ids
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        found = subprocess.check_output(
            ["git", "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"],
            cwd=cwd,
            env=context.env,
            user=ids[0] if ids else None,
            group=ids[1] if ids else None,
            extra_groups=ids[2:] if ids else None,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=user_settings.PATIENCE_S,
        )
        project, own, shared = ((cwd / os.fsdecode(line)).resolve() for line in found.splitlines())
        # The setting `core.worktree` can name any folder as the top.
        if project != next((top for top in (cwd, *cwd.parents) if (top / ".git").exists()), None):
            return cwd
        if own != shared:  # This is a linked worktree, perhaps of a bare repository.
            project = shared.parent if shared.name == ".git" else shared
        # A home directory may be a repository of dotfiles, and trust covers all that is below it.
        if not _home(context).resolve().is_relative_to(project):
            return project
    return cwd


def _trust_in_sandbox(context: LaunchContext) -> None:
    """Record the trust in the tool's own copy. Git is not asked, as the agent could steer it."""
    account, cwd = AccountFiles(context.ids), Path(context.launch.cwd).resolve()
    top = next((top for top in (cwd, *cwd.parents) if os.path.lexists(top / ".git")), cwd)
    projects = [cwd, top]
    with contextlib.suppress(OSError):
        link = os.fsdecode(account.read(top / ".git", limit=1 << 20)[0])
        if found := re.match(r"gitdir: (.+?)(/\.git)?/worktrees/[^/]+$", link):
            projects.append(Path(os.path.normpath(top / found[1])))
    trust = [["projects", str(project), "hasTrustDialogAccepted"] for project in projects]
    user_settings.record_trust_in_copy(_settings_file(context), trust, account)


def _files(places: Places) -> ToolFiles:
    users, own = places.chosen("CLAUDE_CONFIG_DIR", ".claude"), places.own / "claude"
    settings = (
        "settings.json", "keybindings.json", ".config.json", *SCRIPTS_AND_NOTES, "agents",
        "commands", "output-styles", "rules", "skills", "themes", "workflows", "plugins/*.json",
        "plugins/cache", "plugins/marketplaces",
    )  # fmt: skip
    mirrors = [
        Mirror(users, own, settings, ".credentials.json", sessions=["projects/*/{id}.jsonl"]),
        Mirror(places.chosen("CLAUDE_CONFIG_DIR"), own, [".claude.json"]),
    ]
    # Without `IS_SANDBOX`, it refuses root the flag that turns its questions off.
    variables = {"CLAUDE_CONFIG_DIR": str(own), "DISABLE_AUTOUPDATER": "1", "IS_SANDBOX": "1"}
    return ToolFiles(users, mirrors, variables, places.named("NODE_EXTRA_CA_CERTS"))


_KEYS = Keys(
    InputBox(first=r"\u276f\s(?!\d\. )", further="  "),
    dialogs=[
        # To refuse trust is to exit, after which the tool would be restarted and ask again.
        Dialog(r"^ ?\u276f No, exit\n +Yes, I trust this folder$", Press(DOWN, enter=True), None),
        Dialog(r"^ ?\u276f Yes, I trust this folder$", Press(enter=True), None),
        Dialog(r"^ \u276f 1\. Yes$", Press(b"1"), Press(ESCAPE)),
        Dialog(r"^ [\u276f ] 1\. Yes\b", None, Press(ESCAPE)),
    ],
    # It hands a paste of several lines, or a long one, to the model as a quotation.
    pieces=lambda text: re.findall(r".{1,300}\n?|\n", text),
    expands_tabs=True,
    max_lines=MAX_PROMPT_LINES,
)

ADAPTER = Adapter(
    Recipe(
        command=["claude"],
        start=["--session-id", "{session}"],
        resume=["--resume", "{session}"],
        pass_env=[*_VARIABLES, *NODE_VARIABLES],
    ),
    _prepare,
    unknown_session="No conversation found with session ID: {session}",
    headless=("-p", "--print"),
    keys=_KEYS,
    files=_files,
)
