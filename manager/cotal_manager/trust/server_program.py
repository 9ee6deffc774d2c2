"""Which nats-server a home last started, and whether a program is new enough for its store.

An older server does not refuse a newer one's files. It starts, and reads them as best it can, so
the check has to come first. `run_locked` imports this, so it stays light.
"""

import contextlib
import json
import os
import re
import subprocess
from typing import NamedTuple, Self

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home

_PATIENCE_S = 20
_NUMBERS = r"([0-9]+)\.([0-9]+)\.([0-9]+)"


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @classmethod
    def last_in(cls, text: str, after: str = "") -> Self | None:
        found = re.findall(after + _NUMBERS, text)
        return cls(*map(int, found[-1])) if found else None


OLDEST = Version(2, 9, 10)


def check(home: Home, program: str) -> Version:
    """Return the program's version, or raise if it is too old. It changes nothing."""
    version, writer = _ask_version(program), _writer_of_store(home)
    if version < OLDEST:
        raise too_old(f"{program} is version {version}, and {OLDEST} or later is needed", OLDEST)
    if writer is not None and version[:2] < writer[:2]:
        raise too_old(
            f"{program} is version {version}, and this home's store was written by {writer}",
            writer[:2],
        )
    return version


def too_old(what: str, needed: tuple[int, ...]) -> CotalError:
    return CotalError(Code.REFUSED, what, _name_another(needed))


def remember(home: Home, program: str, version: Version) -> None:
    """Record the program. Call this with the broker's lock, just before the program starts."""
    record = {"program": program, "version": str(version)}
    if record != _record(home):
        with contextlib.suppress(OSError):  # A full disk must not keep the broker down.
            files.replace(home.server_file, json.dumps(record).encode() + b"\n", durable=True)


def remembered(home: Home) -> str | None:
    """Return the program that the home last started, if that is still there."""
    program = _record(home).get("program", "")
    return program if os.path.isfile(program) else None


def _record(home: Home) -> dict[str, str]:
    try:
        return {name: str(v) for name, v in json.loads(home.server_file.read_bytes()).items()}
    except (OSError, ValueError, AttributeError):
        return {}


def _writer_of_store(home: Home) -> Version | None:
    if not (home.broker / "store").exists():
        return None
    if recorded := Version.last_in(_record(home).get("version", "")):
        return recorded
    # The first release kept no record, but a server logs its version at each start.
    with contextlib.suppress(OSError):
        log = home.own_log("broker").read_text(errors="replace")
        return Version.last_in(log, after=r"\[INF\] +Version: +")
    return None


def _ask_version(program: str) -> Version:
    try:
        done = subprocess.run(
            [program, "-v"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S
        )
    except OSError as error:
        what = f"cannot run {program}: {error.strerror}"
    except subprocess.TimeoutExpired:
        what = f"{program} does not say its version, and does not exit"
    else:
        said = done.stdout.decode(errors="replace")
        if version := Version.last_in(said, after=r"(?:: v|version )"):
            return version
        what = f"{program} exited with code {done.returncode}, and does not say its version"
    raise CotalError(Code.FAILED, what, _name_another(OLDEST))


def _name_another(needed: tuple[int, ...]) -> str:
    version = ".".join(map(str, needed))
    return f"name nats-server {version} or later with --nats-server or COTAL_NATS_SERVER"
