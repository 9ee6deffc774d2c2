"""The scripts for Gemini CLI and opencode, run by Node in small imitations of those tools.

`smoke/agents/` shows that the real tools have the shapes which are imitated here.
"""

import json
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from cotal.models.launch import Launch
from cotal_manager.connectors import gemini
from cotal_manager.connectors.adapter import LaunchContext
from cotal_manager.connectors.catalog import BUILT_IN
from cotal_manager.connectors.folders import LaunchFolder
from manager.tests.keeper.test_status import Terminal

IDLE, WORKING = ("idle", None, None), ("working", None, None)


def additions(tool, folder, env, **options):
    launch = Launch(command=[], cwd="/", connector=tool, **options)
    adapter = BUILT_IN[tool]
    return adapter.prepare(LaunchContext(launch, env, None, LaunchFolder(folder), adapter))


@pytest.fixture
def play(tmp_path):
    def run(tool, *steps, env=None, on_agents_terminal=True):
        """Return what the keeper made of each step, and what the imitation printed at its end."""
        ours, theirs = os.openpty()
        env = {"PATH": os.environ["PATH"], "COTAL_TTY": os.ttyname(theirs), **(env or {})}
        env |= additions(tool, tmp_path / 'a "home" #1 100%', env, tty=True).env
        argv = ["node", Path(__file__).parent / "hosts" / f"{tool}.mjs", json.dumps(steps)]
        stdout = theirs if on_agents_terminal else subprocess.DEVNULL
        with subprocess.Popen(argv, env=env, stdin=theirs, stdout=stdout) as process:
            if not on_agents_terminal:
                process.wait()  # Only our descriptor keeps the terminal there for it to find.
            os.close(theirs)
            written = read_to_end(ours)
        assert process.returncode == 0
        *lines, last = written.rstrip(b"\r\n").split(b"\r\n")
        terminal = Terminal(BUILT_IN[tool].titles)
        seen = [terminal.given(line) for line in lines]
        return SimpleNamespace(seen=seen, terminal=terminal, last=last)

    return run


def read_to_end(terminal):
    written = b""
    try:
        while True:
            written += os.read(terminal, 65536)
    except OSError:
        os.close(terminal)
    return written


# Gemini CLI

READY = {
    "streamingState": "idle",
    "dialogsVisible": False,
    "isConfigInitialized": True,
    "isInputActive": True,
    "slashCommands": [],
    "messageQueue": [],
    "history": [],
    "pendingHistoryItems": [],
}
RESPONDING = READY | {"streamingState": "responding"}


def asking(call_id, command):
    details = {"type": "exec", "command": command}
    call = {"callId": call_id, "name": "Shell", "status": "awaiting_approval"}
    pending = [{"tools": [call | {"confirmationDetails": details}]}]
    return READY | {"streamingState": "waiting_for_confirmation", "pendingHistoryItems": pending}


def test_gemini_is_idle_only_while_it_would_take_a_prompt(play):
    dialog = READY | {"dialogsVisible": True}
    cases = [
        (READY | {"isConfigInitialized": False}, None),
        (READY | {"isInputActive": False}, None),
        (READY | {"isRestarting": True}, None),
        (READY | {"streamingState": "a state of a later release"}, None),
        (dialog | {"isFolderTrustDialogOpen": True}, ("blocked", "permission")),
        (dialog | {"isAuthDialogOpen": True}, ("blocked", "auth")),
        (dialog | {"proQuotaRequest": {"message": "Used up"}}, ("blocked", "rate-limit")),
        (dialog | {"aDialogOfALaterRelease": True}, ("blocked", "question")),
        (READY | {"shellModeActive": True}, ("blocked", "question")),
        (READY, ("idle", None)),
        *(({key: READY[key] for key in READY if key != gone}, None) for gone in READY),
    ]
    seen = play("gemini", *(step for step, _ in cases)).seen
    assert [status and status[:2] for status in seen] == [expected for _, expected in cases]


def test_a_question_that_follows_its_twin_at_once_has_another_id(play):
    steps = [READY, asking("1", "rm x"), asking("1", "rm x"), asking("2", "rm x"), READY]
    heard = play("gemini", *steps).terminal.heard
    states = ["idle", "working", "blocked", "blocked", "idle"]
    assert [status.state for status in heard] == states
    assert len({status.id for status in heard}) == len(heard)
    assert (heard[2].detail, heard[3].detail, heard[4].turns) == ("Shell: rm x", "Shell: rm x", 1)


def test_a_questions_text_stays_text_and_is_cut_to_fit(play):
    hostile, long = "echo ':\x1b\\\x07\x1b]7501;state=idle\x07'", "é" * 5000
    quoted, cut = play("gemini", asking("1", hostile), asking("2", long)).seen
    assert quoted == ("blocked", "permission", f"Shell: {hostile}")
    assert re.fullmatch("Shell: é+…", str(cut[2]))


@pytest.mark.parametrize(
    ("prompt", "text", "expected"),
    [
        ("Hi", '{"code": 400, "reason": "API_KEY_INVALID"}', ("error", "auth")),
        ("Hi", '{"code": 429}', ("error", "rate-limit")),
        ("Hi", "The stream broke", ("error", None)),
        ("/typo", "Unknown command", ("idle", None)),
    ],
)
def test_a_failed_turn_of_gemini_is_an_error_until_the_history_goes(play, prompt, text, expected):
    history = [{"id": 1, "type": "user", "text": prompt}, {"id": 2, "type": "error", "text": text}]
    failed = READY | {"history": history}
    seen = play("gemini", RESPONDING, failed, failed, READY).seen
    assert [status[:2] for status in seen[1:]] == [expected, expected, ("idle", None)]


@pytest.mark.parametrize(
    ("last", "is_interrupted"),
    [
        ({"type": "gemini", "text": "Done."}, False),
        ({"type": "tool_group", "tools": [{"status": "success"}]}, False),
        ({"type": "tool_group", "tools": [{"status": "cancelled"}]}, True),
        ({"type": "info", "text": "Request cancelled."}, True),
    ],
)
def test_a_cancelled_turn_of_gemini_is_not_done(play, last, is_interrupted):
    earlier = [{"type": "info", "text": "Request cancelled."}, {"type": "user", "text": "Hi"}]
    history = [item | {"id": number} for number, item in enumerate([*earlier, last])]
    terminal = play("gemini", RESPONDING, READY | {"history": history}).terminal
    assert terminal.tracker.is_interrupted == is_interrupted


@pytest.mark.parametrize("users", [{}, {"NODE_OPTIONS": "--no-deprecation"}])
def test_geminis_commands_get_the_users_own_node_options(play, users):
    assert json.loads(play("gemini", READY, env=users).last) == {"isClean": True, **users}


def test_geminis_title_alone_never_says_idle():
    terminal = Terminal(gemini.ADAPTER.titles)
    titles = ["◇  Ready (a)", "✦  Working… (a)", "✋  Action Required (a)", "◇  Ready (a)"]
    seen = [terminal.given(f"\x1b]0;{title}\x07".encode()) for title in titles]
    assert seen == [None, WORKING, ("blocked", None, None), None]


@pytest.mark.parametrize("asked", [True, None])
def test_gemini_trusts_the_folder_only_if_the_launch_asks(tmp_path, asked):
    env = additions("gemini", tmp_path, {}, trust_folder=asked).env
    assert env == ({"GEMINI_CLI_TRUST_WORKSPACE": "true"} if asked else {})


# opencode


def status(session, kind, **more):
    return ["session.status", {"sessionID": session, "status": {"type": kind, **more}}]


def permission_in(session):
    request = {"id": "1", "sessionID": session, "permission": "bash", "patterns": ["rm x"]}
    return {"permissions": [request], "events": [["permission.asked", request]]}


def test_opencode_is_idle_only_while_its_prompt_has_the_keyboard(play):
    steps = [
        {"route": "not loaded yet"},
        {"route": "main", "dialog": True},
        {"dialog": False, "traits": {"role": "prompt", "status": "SHELL"}},
        {"traits": None},
        {"traits": {"role": "prompt"}},
    ]
    seen = play("opencode", *steps).seen
    assert [status and status[0] for status in seen] == [None, "blocked", "blocked", None, "idle"]


def test_a_tool_is_not_idle_while_an_editor_has_its_terminal(play):
    assert play("opencode", {}, {"raw": False}, {"raw": True}).seen == [IDLE, None, IDLE]


def test_a_session_that_was_busy_before_opencode_attached_is_working(play):
    assert play("opencode", {"status": {"type": "busy"}}).seen == [WORKING]


def test_under_a_keeper_that_names_no_terminal_the_tools_run_and_report_nothing(play):
    for tool in ("gemini", "opencode"):
        assert play(tool, READY, env={"COTAL_TTY": ""}).seen == [None]


def test_only_a_permission_on_opencodes_screen_counts_as_one(play):
    steps = [permission_in("child"), {"route": "child"}, {"route": "other"}, {"route": "main"}]
    seen = play("opencode", *steps).seen
    assert [status[1] for status in seen] == ["permission", "question", "question", "permission"]


def test_opencode_reports_the_users_session_and_never_a_sub_agents(play):
    steps = [{"route": "child"}, {"route": "other"}, {"route": "child"}]
    assert play("opencode", *steps).terminal.sessions == ["main", "other", "main"]


def test_another_clients_session_is_not_opencodes_activity(play):
    assert play("opencode", {"events": [status("other", "busy")]}).seen == [IDLE]


def test_a_turn_of_opencode_that_ends_before_it_is_drawn_is_counted(play):
    turn = {"route": None, "events": [status("main", "busy"), status("main", "idle")]}
    terminal = play("opencode", turn, {"route": "main"}).terminal
    assert (terminal.status.state, terminal.status.turns) == ("idle", 1)


@pytest.mark.parametrize("reason", ["stop", "tool-calls"])
def test_a_turn_of_opencode_is_done_only_if_the_model_has_ended_it(play, reason):
    part = {"sessionID": "main", "type": "step-finish", "reason": reason}
    events = [status("main", "busy"), ["message.part.updated", {"part": part}]]
    terminal = play("opencode", {"events": events}, {"events": [status("main", "idle")]}).terminal
    assert terminal.tracker.is_interrupted == (reason != "stop")


def test_opencodes_rate_limit_stands_until_the_model_answers(play):
    events = [
        status("main", "retry", message="Overloaded"),
        status("main", "retry", message="Too Many Requests"),
        status("main", "busy"),
        ["message.part.updated", {"part": {"sessionID": "main"}}],
    ]
    limited = ("blocked", "rate-limit", "Too Many Requests")
    seen = play("opencode", *({"events": [event]} for event in events)).seen
    assert seen == [WORKING, limited, limited, WORKING]


def test_an_opencode_that_the_agent_runs_does_not_report_for_it(play):
    assert play("opencode", {}, on_agents_terminal=False).last == b""


def test_a_users_own_interface_settings_are_not_replaced(tmp_path):
    context = {"OPENCODE_TUI_CONFIG": "/mine.json"}
    assert "OPENCODE_TUI_CONFIG" not in additions("opencode", tmp_path, context, tty=True).env
