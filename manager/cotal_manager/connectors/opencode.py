"""opencode. Its status and session come from `plugins/opencode.mjs`. It asks for no trust."""

import json

from cotal.models.launch import Recipe
from cotal_manager.connectors import plugins
from cotal_manager.connectors.adapter import NODE_VARIABLES, Adapter, Additions, LaunchContext
from cotal_manager.connectors.keys import ESCAPE, Dialog, InputBox, Keys, Press

_VARIABLES = (
    "OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "OPENCODE_CONFIG_CONTENT",
    "ANTHROPIC_API_KEY", "OPENAI_API_KEY",
)  # fmt: skip


def _prepare(context: LaunchContext) -> Additions:
    """Name the plugin in a settings file, which opencode merges with the user's own `tui.json`."""
    if not context.launch.tty:
        return Additions()
    plugin = plugins.install(context.folder, "opencode.mjs").as_uri()
    if context.env.get("OPENCODE_TUI_CONFIG"):
        # There is room for one such file. The user's stays, and can name the plugin by this.
        return Additions(env={"COTAL_OPENCODE_PLUGIN": plugin})
    settings = context.folder.write("tui.json", json.dumps({"plugin": [plugin]}))
    return Additions(env={"OPENCODE_TUI_CONFIG": str(settings)})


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
)
