"""The real coding tools, which `scripts/setup agents` installs."""

import platform
import socket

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
