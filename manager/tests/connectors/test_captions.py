"""What the hooks of Claude Code and Codex add to the states that those tools report."""

import pytest

from cotal_manager.connectors.hooks import claude, codex
from cotal_manager.connectors.hooks.run import sequence
from smoke.rig.status import Terminal, osc

IDLE, WORKING, FAILED = osc("state=idle"), osc("state=working"), osc("state=error")
BLOCKED = osc("state=blocked:kind=permission")


def hook(name, tool=codex, **fields):
    event = {"hook_event_name": name, "session_id": "s", "turn_id": "t", **fields}
    return b"".join(map(sequence, tool.reports(event)))


def asks(command, event="PermissionRequest"):
    return hook(event, tool_name="Bash", tool_input={"command": command})


def status(*outputs):
    return Terminal().given(b"".join(outputs))


def test_a_hook_alone_never_makes_an_agent_blocked():
    assert status(WORKING, asks("rm a")) == ("working", None, None)
    assert status(asks("rm a")) is None


@pytest.mark.parametrize("before", [b"", WORKING], ids=["unreported", "reported"])
def test_a_turn_of_claude_counts_once_even_if_it_was_too_quick_to_be_reported(before):
    terminal = Terminal()
    terminal.given(IDLE + before + hook("Stop", claude))
    assert (terminal.status.state, terminal.status.turns) == ("working" if before else "idle", 1)


def test_a_question_gets_its_text_whichever_report_comes_first():
    expected = ("blocked", "permission", "approve Bash: rm a")
    assert status(WORKING, asks("rm a"), BLOCKED) == expected
    assert status(WORKING, BLOCKED, asks("rm a")) == expected


@pytest.mark.parametrize(
    "settled",
    [BLOCKED + WORKING, IDLE + WORKING, asks("rm a", "PostToolUse"), hook("PreModelRequest")],
    ids=["answered", "interrupted", "allowed by a hook", "denied by a hook"],
)
def test_a_question_never_has_the_text_of_an_earlier_one(settled):
    assert status(WORKING, asks("rm a"), settled, BLOCKED) == ("blocked", "permission", None)


def test_a_question_of_another_kind_does_not_take_the_text():
    assert status(asks("rm a"), osc("state=blocked:kind=question")) == ("blocked", "question", None)


def test_a_record_without_a_message_gets_the_adapters():
    terminal = Terminal(messages={"startup/trust": "trust?"})
    assert terminal.given(osc("state=blocked:id=startup/trust")) == ("blocked", None, "trust?")


def test_queued_questions_are_all_quoted():
    _, _, detail = status(WORKING, asks("rm a"), asks("rm b"), BLOCKED)
    assert detail == "one of 2: approve Bash: rm a | approve Bash: rm b"


def ids_after_answers(terminal, count, meanwhile=b""):
    for _ in range(count):
        terminal.tracker.note_answer()
        terminal.given(meanwhile)
        while terminal.timers:
            terminal.timers.pop()()
        yield terminal.status.id


@pytest.mark.parametrize("queued", [1, 3])
def test_there_is_one_id_for_each_queued_question_and_no_more(queued):
    terminal = Terminal()
    terminal.given(b"".join(asks(f"rm {number}") for number in range(queued)) + BLOCKED)
    assert len({terminal.status.id, *ids_after_answers(terminal, 4)}) == queued


def test_an_answer_that_ends_the_turn_leaves_no_next_question():
    terminal = Terminal()
    terminal.given(asks("rm a") + asks("rm b") + BLOCKED)
    list(ids_after_answers(terminal, 1, meanwhile=IDLE))
    assert [each.state for each in terminal.heard][-2:] == ["blocked", "idle"]


def test_a_rate_limit_blocks_between_attempts_and_is_the_cause_of_the_last_failure():
    terminal, error = Terminal(), "exceeded retry limit, last status: 429 Too Many Requests"
    failed = hook("PostModelRequest", error=error)
    assert terminal.given(WORKING + failed) == ("blocked", "rate-limit", error)
    assert terminal.given(hook("PreModelRequest")) == ("working", None, None)
    assert terminal.given(failed + FAILED) == ("error", "rate-limit", error)
    assert terminal.status.turns == 1
    assert terminal.given(WORKING) == ("working", None, None)


def test_claudes_rate_limit_is_named_whichever_report_comes_first():
    cause = hook("StopFailure", claude, error="rate_limit", last_assistant_message="Too many")
    expected = ("error", "rate-limit", "Too many")
    assert status(WORKING, cause, FAILED) == status(WORKING, FAILED, cause) == expected


def test_only_a_session_that_can_be_resumed_is_reported():
    assert b"cotalSession" in hook("UserPromptSubmit", transcript_path="/t")
    assert hook("UserPromptSubmit", transcript_path="/t", agent_id="helper") == b""
    assert hook("UserPromptSubmit", transcript_path=None) == b""
