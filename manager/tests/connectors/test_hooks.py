"""What a hook writes to its agent's terminal, and when it keeps quiet."""

import json
import os
import shlex
import subprocess
import types

import pytest

from cotal.home import Home
from cotal_keeper.status_reports import Report, Session, scan
from cotal_manager.connectors.folders import LaunchFolders


@pytest.fixture
def hook(tmp_path):
    """Return the shell line of a hook whose event is the list of its reports."""
    module = types.ModuleType("echoing")
    module.__file__ = tmp_path / "echoing.py"
    module.__file__.write_text("def reports(event): return event")
    folders = LaunchFolders(Home(tmp_path / "a home's $path"))
    return shlex.join(["sh", "-c", folders.create("a1", for_other_account=False).hook(module)])


def reported(line, event, *, told=True):
    """Run the line as a tool in a terminal would. Return what the keeper would find there."""
    ours, theirs = os.openpty()
    env = {"PATH": os.defpath} | ({"COTAL_TTY": os.ttyname(theirs)} if told else {})
    tool = f"printf %s {shlex.quote(event)} | {line}; echo exit $? >&0"
    done = subprocess.run(
        ["setsid", "--ctty", "sh", "-c", tool], stdin=theirs, env=env, capture_output=True
    )
    written = b""
    while not written.endswith(b"\n"):
        written += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert (done.stdout, done.stderr) == (b"", b"") and written.endswith(b"exit 0\r\n")
    return scan(written)[0]


def test_a_hook_reports_a_session_and_a_record(hook):
    text = "rm 'a:b'\x1b\\\x07 ü"
    event = [{"session": "s-1"}, {"state": "blocked", "id": "q", "kind": "auth", "msg": text}]
    found = reported(f"setsid {hook}", json.dumps(event))
    assert found == [Session("s-1"), Report("q", "blocked", "auth", text)]


def test_a_long_message_is_shortened_and_not_lost(hook):
    (found,) = reported(hook, json.dumps([{"state": "error", "msg": "ü" * 9000}]))
    assert found.message == "ü" * 1022 + "…"


def test_a_hook_is_silent_without_a_terminal_or_with_a_bad_event(hook):
    assert reported(hook, '[{"session": "s"}]', told=False) == []
    assert reported(hook, "not JSON") == []


@pytest.mark.parametrize("apart", ["setsid", "perl -e 'setpgrp; exec @ARGV'"])
def test_a_tool_that_the_agent_runs_reports_nothing(hook, apart):
    nested = shlex.join(["sh", "-c", f"{hook}; true"])
    assert reported(f"{apart} {nested}", '[{"session": "s"}]') == []
