"""Gemini CLI. Its status and session come from `plugins/gemini.mjs`, which Node loads into it."""

import json

from cotal.access import CREDS_ALIAS
from cotal.mcp_names import SERVER, UNASKED_TOOLS
from cotal.models.launch import Recipe
from cotal.prompt_text import MAX_PROMPT_LINES
from cotal_manager.connectors import mcp_server, plugins
from cotal_manager.connectors.adapter import (
    NODE_VARIABLES,
    Adapter,
    Additions,
    LaunchContext,
    TitleRule,
)
from cotal_manager.connectors.keys import ESCAPE, Dialog, InputBox, Keys, Press
from cotal_manager.connectors.tool_homes.plan import SCRIPTS_AND_NOTES, Mirror, Places, ToolFiles

_VARIABLES = (
    "GEMINI_API_KEY", "GEMINI_CLI_HOME", "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION", "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_GENAI_USE_VERTEXAI",
)  # fmt: skip

# These serve where the script cannot go, as in a container. "Ready" is no sign of `idle`, because
# the title also says that at the trust dialog, which takes Enter for a yes.
_TITLES = (
    TitleRule("^\N{RAISED HAND}", "blocked"),
    TitleRule("^[\N{BLACK FOUR POINTED STAR}\N{TIMER CLOCK}]", "working"),
    TitleRule("", "clear"),
)


def _prepare(context: LaunchContext) -> Additions:
    env = {}
    if context.launch.trust_folder:
        env["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    if creds := context.env.get("NATS_CREDS"):
        env[CREDS_ALIAS] = creds
    if command := mcp_server.install(context):
        server = {"command": command[0], "args": command[1:]}
        # Gemini warns of a rule for a tool that is not there.
        is_lane = "COTAL_LANE" in context.env
        unasked = [tool for tool in UNASKED_TOOLS if is_lane or tool != "show_lane"]
        wait_ms = mcp_server.START_S * 1000
        wanted = {"name": SERVER, "server": server, "unasked": unasked, "waitMs": wait_ms}
        context.folder.write("gemini-mcp.json", json.dumps(wanted))
    if context.launch.tty or command:
        plugins.install(context.folder, "gemini-mcp.mjs")
        script = plugins.install(context.folder, "gemini.mjs").as_uri()
        users_options = context.env.get("NODE_OPTIONS", "")
        env["NODE_OPTIONS"] = f"{users_options} --import={script}".lstrip()
        env["COTAL_NODE_OPTIONS"] = users_options  # The script puts these back.
    return Additions(env=env)


def _files(places: Places) -> ToolFiles:
    home = places.chosen("GEMINI_CLI_HOME")
    users = home / ".gemini"
    settings = (
        "settings.json", "keybindings.json", "projects.json", "state.json", "trustedFolders.json",
        "trusted_hooks.json", "google_accounts.json", "gemini-credentials.json", "mcp-*.json",
        ".env", "installation_id", *SCRIPTS_AND_NOTES, "acknowledgments/*", "agents", "commands",
        "extensions", "extension_integrity.json", "policies", "skills", "tmp/bin",
    )  # fmt: skip
    sessions = ["tmp/*/chats/session-*-{short}.json*"]
    mirrors = [
        Mirror(users, places.own / ".gemini", settings, "oauth_creds.json", sessions),
        Mirror(home, places.own, [".agents"]),
    ]
    readable = places.named("GOOGLE_APPLICATION_CREDENTIALS", "NODE_EXTRA_CA_CERTS")
    return ToolFiles(users, mirrors, {"GEMINI_CLI_HOME": str(places.own)}, readable)


_KEYS = Keys(
    InputBox(first="( |│ )[>*] ", further="( |│ )  ", placeholder="Type your|Press '(Esc|i)'"),
    dialogs=[
        # A refusal of trust would be saved for good.
        Dialog(r"│ [● ] 1\. Trust folder \(", Press(b"1"), None),
        Dialog(r"│ [● ] 1\. Allow once +│", Press(b"1"), Press(ESCAPE)),
        Dialog(r"│ [● ] \d\. No\b.* \(esc\)", None, Press(ESCAPE)),
    ],
    # It takes a paste of nothing but paths for dropped files, and puts `@` before each.
    pieces=lambda text: [text[:3], text[3:]] if "/" in text and len(text) > 3 else [text],
    # After a paste, Enter begins a line until a further frame has been made, which shows nothing.
    pause_s=2,
    max_lines=MAX_PROMPT_LINES,
)

ADAPTER = Adapter(
    Recipe(
        command=["gemini"],
        start=["--session-id", "{session}"],
        resume=["--resume", "{session}"],
        pass_env=[*_VARIABLES, *NODE_VARIABLES],
    ),
    prepare=_prepare,
    headless=("-p", "--prompt"),
    unknown_session=(
        'Error resuming session: (No previous sessions|Invalid session identifier "{session}")'
    ),
    titles=_TITLES,
    keys=_KEYS,
    files=_files,
)
