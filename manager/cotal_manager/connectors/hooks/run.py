"""Pass a hook's event to a tool's module, and write its reports to the agent's terminal.

The arguments are the module's name, and the pid of the process that ran the hook.
"""

from __future__ import annotations

import binascii
import json
import os
import sys

MAX_MESSAGE_BYTES = 2048
"""This is the status protocol's limit. A longer record would be dropped whole."""

_IN_A_SANDBOX = "/dev/console"


def sequence(report: dict[str, str]) -> bytes:
    if "session" in report:
        return f"\x1b]1337;SetUserVar=cotalSession={_encoded(report['session'])}\x07".encode()
    pairs = (f"{key}={_encoded(text) if key == 'msg' else text}" for key, text in report.items())
    return f"\x1b]7501;{':'.join(pairs)}\x1b\\".encode()


def _encoded(text: str) -> str:
    data = text.encode(errors="replace")
    if len(data) > MAX_MESSAGE_BYTES:
        data = (data[: MAX_MESSAGE_BYTES - 3].decode(errors="ignore") + "…").encode()
    return binascii.b2a_base64(data, newline=False).decode()


def _status(pid: str) -> list[str]:
    """Return the process's parent, group, session and terminal, and that one's foreground group."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].decode().split()[1:6]


def _is_in_foreground(pid: str, terminal: str) -> bool:
    """Return False for a copy of a tool that the agent runs, which inherits the variables.

    Tools start their commands in a process group, a session or a terminal of their own.
    """
    _, group, session, device, foreground = _status(pid)
    # A sandbox's own terminals are numbered from 0 again. But only the agent has a parent outside.
    if terminal == _IN_A_SANDBOX and _status(session)[0] != "0":
        return False
    return int(device) == os.stat(terminal).st_rdev and group == foreground


def main(module: str, tool_pid: str) -> None:
    # The tool may count it as a failure if its event is not read.
    event = json.load(sys.stdin.buffer)
    terminal = os.environ.get("COTAL_TTY")
    if terminal and _is_in_foreground(tool_pid, terminal):
        sys.path.append(os.path.dirname(__file__))
        reports = __import__(module).reports(event)
        # The kernel does not mix one blocking write with the tool's own.
        os.write(os.open(terminal, os.O_WRONLY | os.O_NOCTTY), b"".join(map(sequence, reports)))


if __name__ == "__main__":
    main(*sys.argv[1:3])
