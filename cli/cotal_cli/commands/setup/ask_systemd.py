"""Reading the settings that systemd and logind are running with, whichever file they came from."""

import contextlib
import json
import math
import re
import subprocess
from typing import Any

_PATIENCE_S = 5
_UNIT_S = {
    "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800,
    "month": 2_629_800, "y": 31_557_600,
}  # fmt: skip


def stop_timeout_s(unit: str, *, user: bool) -> float | None:
    """Return how long a unit may take to stop, or None if no systemd has loaded it."""
    scope = ["--user"] if user else []
    lines = _lines_of("systemctl", *scope, "show", "--property=LoadState,TimeoutStopUSec", unit)
    shown = dict(line.partition("=")[::2] for line in lines)
    if shown.get("LoadState") != "loaded":
        return None
    span = shown.get("TimeoutStopUSec", "")
    parts = re.findall(rf"([\d.]+)({'|'.join(_UNIT_S)})\b", span)
    return sum(float(count) * _UNIT_S[name] for count, name in parts) or math.inf  # "infinity"


def version() -> int:
    """Return the version of the installed systemd, or 0 if there is none."""
    found = re.match(r"systemd (\d+)", "".join(_lines_of("systemctl", "--version")[:1]))
    return int(found[1]) if found else 0


def logind_properties(*names: str) -> list[Any] | None:
    """Return the values of these properties of logind, or None if it does not answer."""
    logind = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"]
    lines = _lines_of("busctl", "--json=short", "get-property", *logind, *names)
    with contextlib.suppress(ValueError, KeyError):
        return [json.loads(line)["data"] for line in lines] if len(lines) == len(names) else None
    return None


def _lines_of(*argv: str) -> list[str]:
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.decode(errors="replace").splitlines()
