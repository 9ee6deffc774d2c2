"""The keeper's reading of what a program says about itself."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal_keeper import status_reports, status_tracker
from smoke.rig.keepers import kill_one
from smoke.rig.processes import until
from smoke.rig.status import Terminal, osc

TITLES = [["^Ready", "idle", ""], ["^Action", "blocked", "permission"], ["", "clear", ""]]


def b64(text):
    return base64.b64encode(text.encode()).decode()


IDLE, WORKING = ("idle", None, None), ("working", None, None)
ASKS = f"state=blocked:kind=permission:msg={b64('Run é?')}"
ASKED = ("blocked", "permission", "Run é?")


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b"state=idle \x1b[1mplain\x1b]0;Ready\x07", None),
        (osc("state=done"), IDLE),
        (b"\x1b]7501;app=x:state=working:progress=5:new=1\x07", WORKING),
        (osc(ASKS.rstrip("=")), ASKED),
        (osc("state=blocked:kind=new"), ("blocked", None, None)),
        (osc("state=error:kind=auth"), ("error", "auth", None)),
        (osc(f"{ASKS}:id=startup/trust", "state=idle"), ASKED),
        (osc("state=idle", f"{ASKS}:id=a/b", "state=clear:id=a"), IDLE),
        (osc("state=idle", f"{ASKS}:id=ab", "state=clear:id=a"), ASKED),
        (osc("state=idle", "state=error:id=a", "state=working:id=b"), IDLE),
        (osc("state=working:id=a", "state=done:id=b"), WORKING),
        (osc("state=idle", f"{ASKS}:id=a", "state=clear"), None),
        (osc("state=idle") + b"\x1bc", None),
        (osc(ASKS) + b"\x1b]133;A\x07", None),
        (osc("state=done") + b"\x1b]133;A\x07", None),
        (osc("state=working", "state=new", "state=blocked:id=a b", "state=idle:msg=!"), WORKING),
        (osc("state=working", "state=idle:msg=" + "A" * 4096), WORKING),
    ],
)
def test_the_status_is_what_the_valid_reports_say(output, expected):
    assert Terminal().given(output) == expected


@given(st.lists(st.integers(0, 160)))
def test_reports_are_read_once_however_the_output_is_split(cuts):
    output = b"\x1b\x1b[m" + osc("state=working", ASKS) + b"\x1b]0;x\x1b[m" + osc("state=done")
    terminal, bounds = Terminal(), [0, *sorted(cuts), len(output)]
    for number, start in enumerate(bounds[:-1]):
        terminal.given(output[start : bounds[number + 1]])
    assert [status.state for status in terminal.heard] == ["working", "blocked", "idle"]


def test_a_sequence_without_an_end_is_not_held_for_ever():
    assert status_reports.scan(b"\x1b]7501;" + b"a" * 10_000) == ([], b"")


def test_each_question_has_its_own_id_and_begins_no_turn():
    terminal = Terminal()
    other, reworded = f"state=blocked:msg={b64('Other?')}", f"state=working:msg={b64('Busy')}"
    terminal.given(osc("state=working", reworded, ASKS, ASKS, other, "state=working", ASKS))
    terminal.given(osc("state=done", "state=working"))
    assert len({status.id for status in terminal.heard}) == len(terminal.heard) == 7
    assert [status.turns for status in terminal.heard] == [1, 1, 1, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        (["idle"], False),
        (["working", "idle"], True),
        (["working", "blocked", "done:id=part", "idle"], True),
        (["working", "done", "idle"], False),
        (["working", "idle", "working:id=turn:during=idle", "clear:id=turn"], False),
    ],
)
def test_a_turn_that_ends_without_done_was_interrupted(reports, expected):
    terminal = Terminal()
    assert terminal.given(osc(*(f"state={report}" for report in reports))) == IDLE
    assert terminal.tracker.is_interrupted == expected


def test_a_title_reports_by_its_rule_until_the_program_sends_a_report():
    terminal = Terminal(TITLES)
    assert terminal.given(b"\x1b]0;Ready\x07") == IDLE
    assert terminal.given(b"\x1b]2;Action Required\x07") == ("blocked", "permission", None)
    assert terminal.given(b"\x1b]2;vim\x07") is None
    assert terminal.given(osc(ASKS) + b"\x1b]0;Ready\x07") == ASKED


def test_a_session_id_that_could_pass_for_an_option_or_a_path_is_ignored():
    terminal = Terminal()
    for session in ("--yolo", "../x", "a b", "a" * 129, "ses_1-a"):
        terminal.given(f"\x1b]1337;SetUserVar=cotalSession={b64(session)}\x07".encode())
    assert terminal.sessions == ["ses_1-a"]


def test_a_flood_of_changes_is_thinned_and_its_last_one_is_announced(monkeypatch):
    monkeypatch.setattr(status_tracker.time, "monotonic", lambda: 1000.0)
    terminal = Terminal()
    assert terminal.given(osc("state=working", "state=idle") * 500 + osc(ASKS)) == ASKED
    assert len(terminal.heard) == status_tracker.ANNOUNCED_AT_ONCE + 1
    terminal.timers.pop()()
    assert terminal.heard[-1].state == "blocked"


def test_the_keeper_answers_the_query_and_the_next_keeper_knows_the_status(manager):
    script = r"""stty raw -echo; printf '\033]7501;?\033\\'; head -c 10 > answer
    printf '\033]7501;state=working\033\\\033]7501;sta'; head -c 1 > key
    printf 'te=done\007'; cat"""
    manager.start(script, tty=True)
    working = until(lambda: manager.seat().get("status"))
    assert (manager.home.root / "answer").read_bytes() == status_reports.SUPPORTED
    kill_one(manager.home, "keeper")
    assert manager.seat()["status"] == working
    manager.type(b"x", "key")()
    until(lambda: manager.seat()["status"]["state"] == "idle")
    assert [kind for kind, _ in manager.events("a")] == ["started", "working", "idle"]


def test_a_shell_is_not_idle_on_the_word_of_a_program_that_it_has_run(manager):
    (manager.home.root / "tool").write_text(r"printf '\033]7501;state=idle\007'; read line")
    manager.start(["env", "PS1=ready>", "bash", "--norc", "-i"], tty=True)
    manager.type(b"sh tool", "run", enter=True)()
    until(lambda: manager.seat().get("status"))
    kill_one(manager.home, "keeper")
    manager.type(b"", "quit", enter=True)()
    until(lambda: manager.output().count("ready>") == 2)
    assert "status" not in manager.seat()
