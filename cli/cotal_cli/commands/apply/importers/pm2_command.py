"""The command line that pm2 makes of `script`, `interpreter`, `node_args` and `args`."""

import os
import shutil

from cotal_cli.commands.apply.importers.pm2_file import Pm2App

_INTERPRETERS = {
    **dict.fromkeys((".js", ".cjs", ".mjs"), "node"),
    **dict.fromkeys((".ts", ".tsx"), "bun"),
    ".sh": "bash",
    ".py": "python",
    ".rb": "ruby",
    ".php": "php",
    ".pl": "perl",
    ".coffee": "coffee",
    ".ls": "lsc",
}


def command(app: Pm2App, script: str, cwd: str) -> tuple[list[str], dict[str, str]]:
    """Return the app's command line, and the variables that pm2 sets for its interpreter."""
    if " " in script:
        for key in ("args", "interpreter", "node_args"):
            if app.has(key):
                app.note(key, "not used: pm2 runs a `script` with a space as a line for bash")
        return ["bash", "-c", script], {}
    path = os.path.join(cwd, script)
    interpreter = app.text("interpreter") or _interpreter(app, script, path)
    if interpreter == "none":
        if app.has("node_args"):
            app.note("node_args", "not used: the script runs without an interpreter")
        is_local = "/" not in script and os.path.isfile(path)
        return [f"./{script}" if is_local else script, *app.words("args")], {}
    if interpreter.startswith("node@"):
        app.note("interpreter", "the version is not chosen: it runs the `node` on PATH")
        interpreter = "node"
    if "/" not in script and not os.path.exists(path):
        # pm2 falls back on PATH, which an interpreter does not search.
        script = shutil.which(script) or script
    env = {"PYTHONUNBUFFERED": "1"} if "python" in interpreter else {}
    return [interpreter, *app.words("node_args"), script, *app.words("args")], env


def _interpreter(app: Pm2App, script: str, path: str) -> str:
    known = _INTERPRETERS.get(os.path.splitext(script)[1])
    if known:
        return "python3" if known == "python" and not shutil.which("python") else known
    if os.path.isdir(path) or os.path.isfile(f"{path}.js"):
        return "node" if "/" in script or not shutil.which(script) else "none"
    start = _first_bytes(path)
    if start is None:
        if "/" in script:
            app.note(
                "script", "not found, so taken as a program; put `node` before it if it is not"
            )
        return "none"
    names_another = start.startswith(b"#!") and b"node" not in start.partition(b"\n")[0]
    return "none" if b"\0" in start or names_another else "node"


def _first_bytes(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(512)
    except OSError:
        return None
