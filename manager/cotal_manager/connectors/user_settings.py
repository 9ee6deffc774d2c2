"""The one change that is made to a user's own settings: the folder trust that a launch asks for."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cotal.errors import Code, CotalError
from cotal.text import printable
from cotal_manager.connectors import settings_editor
from cotal_manager.connectors.tool_homes.files import AccountFiles

PATIENCE_S = 30


def record_trust(path: Path, keys: Sequence[str], value: object, ids: Sequence[int] | None) -> None:
    """Set the value under these nested keys of a JSON file, as the account that has these ids."""
    try:
        editor = subprocess.run(
            [sys.executable, "-I", "-S", settings_editor.__file__],
            input=json.dumps([str(path), keys, value, ids]),
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        raise _refusal(path, f"it was locked or did not answer for {PATIENCE_S} s") from None
    if editor.returncode != 0:
        raise _refusal(path, editor.stderr.strip().rpartition("\n")[2])


def record_trust_in_copy(path: Path, trust: Sequence[list[str]], account: AccountFiles) -> None:
    """Set each of these nested keys to true in a sandbox's copy, where a link may be a trap."""
    try:
        try:
            document = settings_editor.parse(account.read(path)[0])
        except (OSError, settings_editor.Unusable):
            document = {}  # The user has none, or the agent has left something else there.
        for keys in trust:
            settings_editor.section_of(document, keys)[keys[-1]] = True
        account.write(path, json.dumps(document).encode())
    except OSError as error:
        raise _refusal(path, str(error.strerror)) from None
    except settings_editor.Unusable as error:
        raise _refusal(path, str(error)) from None


def _refusal(path: Path, why: str) -> CotalError:
    what = printable(f"`trustFolder` cannot change {path}: {why}")
    return CotalError(Code.CANNOT_START, what, "repair that file, or leave `trustFolder` out")
