"""The real coding tools, which `scripts/setup agents` installs."""

import os
import platform
import shutil
import socket
from pathlib import Path

from smoke.rig.outcomes import NotMeasured
from smoke.rig.tools import ROOT

_MODULES = ROOT / ".cache/agents/node_modules"


def programs():
    """Return each tool's command. They call their makers, so refuse wherever they could."""
    others = [name for _, name in socket.if_nameindex() if name != "lo"]
    if others:
        raise NotMeasured(
            f"the real tools run only where there is nothing but loopback, and here is {others[0]};"
            " use `make test-agents` or `scripts/offline`"
        )
    machine = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    paths = {
        "claude": _MODULES / f"@anthropic-ai/claude-code-linux-{machine}/claude",
        "codex": _MODULES / ".bin/codex",
        "gemini": _MODULES / ".bin/gemini",
        "opencode": _MODULES / f"opencode-linux-{machine}/bin/opencode",
    }
    for path in paths.values():
        if not path.exists():
            raise NotMeasured(f"{path} is missing; `scripts/setup agents` installs it")
    return {name: [path] for name, path in paths.items()}


def install_in(home, name):
    """Put a tool under a home directory as its installer would, and return its folder for PATH."""
    [program] = programs()[name]
    if name == "opencode":
        return _place(program, home / ".opencode/bin/opencode").parent
    if name == "claude":
        prefix = home / ".local"
        target = _place(program, prefix / "share/claude/versions/1.0.0")
    else:
        prefix = home / {"codex": ".npm-global", "gemini": ".nvm/versions/node/v20"}[name]
        modules = prefix / "lib/node_modules"
        for scope in ["@openai"] if name == "codex" else ["@google", "@lydell"]:
            shutil.copytree(_MODULES / scope, modules / scope, symlinks=True, copy_function=_place)
        target = modules / program.resolve().relative_to(_MODULES.resolve())
    if name == "gemini":
        _place(Path(shutil.which("node")).resolve(), prefix / "bin/node")
    (prefix / "bin").mkdir(exist_ok=True)
    (prefix / "bin" / name).symlink_to(os.path.relpath(target, prefix / "bin"))
    return prefix / "bin"


def _place(source, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, path)
    except OSError:
        shutil.copy(source, path)
    return path
