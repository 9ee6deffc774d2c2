"""The keeper's guard on prompts and answers, and the receipts that it keeps."""

import os
import tty

import pytest

from cotal_keeper.input_writer import PASTE_END, PASTE_START, has_unread, rest_of_paste_marks
from cotal_keeper.protocol import Refused
from smoke.rig.coding.stand_in.program import status
from smoke.rig.keepers import kill_one, pair
from smoke.rig.processes import frozen, until
from smoke.rig.reporter import Reporter

TEXT = PASTE_START + b"No" + PASTE_END


def test_no_enter_follows_the_text_once_a_question_has_opened(manager):
    tool = Reporter(manager, "idle")
    tool.send("prompt", TEXT, prompt_id="one")()
    assert tool.stage() == "typing"
    tool.becomes("blocked")
    assert tool.all_keys() == TEXT
    assert tool.stage() is None


def test_no_byte_is_typed_while_a_question_may_be_in_the_unread_output(manager):
    tool = Reporter(manager, "idle")
    with frozen(pair(manager.home)["keeper"]):
        tool.prints("." * 8500 + status(state="blocked"))
        sent = tool.send("prompt", TEXT, prompt_id="one")
    sent()
    assert tool.all_keys() == b""


def test_an_error_that_the_first_key_dismisses_does_not_stop_a_prompt(manager):
    tool = Reporter(manager, "error")
    tool.send("prompt", TEXT, prompt_id="one")()
    assert tool.stage() == "typing"
    tool.becomes("idle")
    assert tool.all_keys() == TEXT + b"\r"


@pytest.mark.slow
def test_the_enter_waits_for_as_long_as_the_tool_needs(manager):
    tool = Reporter(manager, "idle")
    tool.reads()
    tool.send("prompt", TEXT, wait_s=4, pause_s=60, prompt_id="one")()
    until(lambda: tool.stage() is None)
    assert tool.all_keys() == TEXT


def test_a_paste_that_is_cut_short_is_closed():
    data = TEXT * 2
    for written in range(len(data) + 1):
        pastes = (data[:written] + rest_of_paste_marks(data, written)).split(PASTE_END)
        assert pastes.pop() == b""
        assert all(paste.startswith(PASTE_START) and TEXT.startswith(paste) for paste in pastes)
    assert rest_of_paste_marks(b"plain", 2) == b""


def test_a_prompt_that_was_never_read_leaves_no_receipt_and_no_second_copy(manager):
    tool = Reporter(manager, "idle")
    tool.send("prompt", TEXT, wait_s=0.05, prompt_id="one")()
    until(lambda: tool.stage() is None)
    assert (tool.look()["keyboard"]["unsent"], tool.look()["keyboard"]["settled"]) == (True, False)
    assert tool.all_keys() == TEXT


@pytest.mark.slow
def test_a_prompt_that_begins_no_turn_is_lost_and_frees_the_keyboard(manager):
    tool = Reporter(manager, "idle")
    tool.reads()
    tool.send("prompt", TEXT, wait_s=5, prompt_id="one")()
    until(lambda: tool.stage() != "typing")
    assert tool.look()["receipt"]["detail"] == "it began no turn in 5s"
    assert not tool.look()["keyboard"]["occupied"]


def test_one_prompt_is_followed_at_a_time_and_a_repeat_types_nothing(manager):
    tool = Reporter(manager, "idle")
    tool.reads()
    tool.send("prompt", TEXT, prompt_id="one")()
    tool.await_settled()
    kill_one(manager.home, "keeper")
    assert refusal_of(tool.send("prompt", TEXT, prompt_id="two")) == "busy"
    tool.becomes("working")
    tool.status_id = tool.becomes("idle")
    tool.send("prompt", TEXT, prompt_id="one")()
    assert (tool.stage(), tool.all_keys()) == ("ended", TEXT + b"\r")


def test_a_turn_is_cut_short_if_its_program_returns_to_a_shell(manager):
    tool = Reporter(manager, "idle")
    tool.send("prompt", TEXT, prompt_id="one")()
    tool.await_settled()
    tool.becomes("working")
    tool.prints("\x1b]133;A\x07")
    tool.becomes("idle")  # The program has been started again.
    assert tool.stage() == "died"


def test_a_question_takes_one_answer_however_slow_the_tool_is(manager):
    tool = Reporter(manager, "blocked")
    assert refusal_of(tool.send("prompt", TEXT, prompt_id="one")) == "overtaken"
    tool.send("answer", b"y", input_id="first", enter=False)()
    tool.await_settled()
    kill_one(manager.home, "keeper")
    assert tool.send("answer", b"y", input_id="first", enter=False)()["written"] == 1
    assert refusal_of(tool.send("answer", b"y", input_id="second", enter=False)) == "answered"
    assert tool.all_keys() == b"y"


@pytest.mark.parametrize(("op", "state"), [("prompt", "idle"), ("answer", "blocked")])
def test_nothing_is_typed_if_keys_were_pressed_since_the_manager_looked(manager, op, state):
    tool = Reporter(manager, state)
    manager.type(b"\x1b[C", "arrow")()
    tool.await_settled()
    fields = {"prompt_id": "one", "input_id": "one", "enter": True, "presses": 0}
    assert refusal_of(tool.send(op, b"", **fields)) == "overtaken"
    assert tool.all_keys() == b"\x1b[C"


def test_the_box_is_cleared_once_and_never_of_a_persons_text(manager):
    tool = Reporter(manager, "idle")
    for keys in (None, None, b"mine", b"\r"):
        if keys:
            manager.type(keys, keys.hex())()
        tool.await_settled()
        tool.send("clear", b"\x03")()
    assert tool.all_keys() == b"\x03mine\r"


def refusal_of(reply):
    try:
        reply()
    except Refused as refusal:
        return refusal.code
    return None


def test_a_key_counts_as_unread_from_the_moment_that_it_is_written():
    """A count of the unread bytes is often still 0 then."""
    keyboard, terminal = os.openpty()
    tty.setraw(terminal)
    for _ in range(1000):
        os.write(keyboard, b"x")
        assert has_unread(terminal)
        os.read(terminal, 1)
        assert not has_unread(terminal)
    os.close(keyboard)
    os.close(terminal)
