"""The rules by which a lane prompts its tool, and the words that it uses."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.models.lanes import MAX_CHECKS, Check
from cotal.models.prompts import Stage, check_prompt
from cotal.prompt_text import MAX_PROMPT_LINES
from cotal_keeper.protocol import ProgramStatus
from cotal_manager.features.lanes.briefing import rules, texts

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def seen(briefing, state, turns, stage=None, *, key="first", resumed=False, kind=None):
    process = rules.Process(key, resumed, ProgramStatus(state, 0, "id", turns, kind))
    return rules.observed(briefing, stage, process, NOW)


def in_first_turn():
    return seen(seen(rules.in_run(rules.first(), 0), "idle", 0), "working", 1, Stage.BEGUN)


def test_a_tool_has_finished_only_once_the_turn_of_the_brief_has_ended():
    ready = seen(rules.first(), "idle", 0)
    after_its_own_turn = seen(ready, "idle", 1, Stage.WAITING)
    assert ready.owed and after_its_own_turn.owed and not after_its_own_turn.briefed
    assert not rules.has_finished(seen(in_first_turn(), "blocked", 1))
    assert rules.has_finished(seen(in_first_turn(), "idle", 1))


@pytest.mark.parametrize("resumed", [True, False])
def test_only_a_new_session_is_owed_the_brief_again(resumed):
    after = seen(in_first_turn(), "idle", 0, key="second", resumed=resumed)
    assert after.owed and (after.briefed, after.attempt) == (resumed, 1)


def test_a_turn_that_ended_before_its_process_died_has_finished():
    for last_seen in (seen(rules.first(), "idle", 0), in_first_turn()):
        after = seen(last_seen, "idle", 0, Stage.ENDED, key="second", resumed=True)
        assert rules.has_finished(after)


def test_a_turn_that_failed_has_not_finished_though_the_tool_is_idle_by_now():
    assert seen(in_first_turn(), "idle", 1, Stage.FAILED).owed


@pytest.mark.parametrize(
    ("kind", "prompts", "least", "most"),
    [("auth", 0, 0, 0), (None, 6, 0.4, 0.6), ("rate-limit", 12, 6.4, 6.6)],
)
def test_errors_are_waited_out_for_a_bounded_time(kind, prompts, least, most):
    briefing, pauses = seen(in_first_turn(), "error", 1, kind=kind), []
    while briefing.owed and len(pauses) < 100:
        pauses.append(briefing.owed.not_before - NOW)
        briefing = seen(briefing, "error", briefing.turns + 1, Stage.FAILED, kind=kind)
    assert len(pauses) == prompts and briefing.halted and briefing.attempt == 1
    assert timedelta(hours=least) <= sum(pauses, timedelta()) <= timedelta(hours=most)
    assert rules.has_finished(seen(briefing, "idle", briefing.turns + 1))
    assert seen(rules.in_run(briefing, 1), "idle", 0, key="second").owed


def test_a_persons_prompt_replaces_one_that_was_put_off():
    put_off = seen(in_first_turn(), "error", 1, kind="rate-limit")
    assert rules.has_finished(seen(put_off, "idle", 2, Stage.WAITING))


def test_a_prompt_that_began_no_turn_is_owed_under_a_new_id():
    ready = seen(rules.first(), "idle", 0)
    after = seen(ready, "idle", 0, Stage.LOST)
    assert after.owed and after.prompts == ready.prompts + 1 and not after.briefed
    late = seen(after, "working", 1, Stage.WAITING)
    assert late.briefed and late.in_turn and not late.owed
    assert seen(after, "working", 1, Stage.WAITING, key="second").owed


def test_a_lane_that_has_had_its_verdict_owes_nothing():
    closed = in_first_turn().model_copy(update={"closed": True})
    assert rules.handed_back(closed, 3, "a fault", "Mend it.") is None
    assert seen(closed, "error", 1).owed is None


def test_a_checks_output_is_reduced_to_the_end_of_its_text():
    check = Check(command="make", commit="c", host="h", run="r", detail="code 2")
    noise = b"\x1b]0;title\x07\x1b[1;31m10%\r100%\x1b[0m\r\n\x1b[201~```\xff\x00\nthe end\n"
    said = texts.checks_failed([(check, b"early\n" + b"x" * 20_000 + b"\n" + noise)])
    assert said.endswith("x\n100%\n```\ufffd\nthe end\n````") and "early" not in said


def test_a_checks_output_names_no_file_for_the_tool_to_attach():
    check = Check(command="make", commit="c", host="h", run="r", detail="code 2")
    said = texts.checks_failed([(check, b'run@/a @~ @.env @"b c" @d/../../e @pytest.fixture @@')])
    assert r'run\@/a \@~ \@.env \@"b c" \@d/../../e @pytest.fixture @@' in said


def test_short_lines_in_a_brief_or_an_output_make_no_prompt_that_a_tool_refuses():
    check = Check(command="make", commit="c", host="h", run="r", detail="code 2")
    failed = texts.checks_failed([(check, b"x\n" * 500)] * MAX_CHECKS)
    for lines in (2000, 16_000):
        lane = SimpleNamespace(spec=SimpleNamespace(brief="x\n" * lines, checks=["make"]))
        prompt = texts.prompt(lane, Path("/brief.md"), failed, briefed=False)
        assert prompt.count("\n") < MAX_PROMPT_LINES


@given(st.text(), st.binary(), st.sampled_from([1, 100, 40_000]))
def test_any_brief_and_any_output_make_a_prompt_that_can_be_typed(text, output, times):
    command = f"{text}\U0001f680" * 4000
    check = Check(command=command[:4000], commit="c", host="h", run="r", detail="code 2")
    brief = (text * times)[:32_768]
    lane = SimpleNamespace(spec=SimpleNamespace(brief=brief, checks=[check.command] * MAX_CHECKS))
    failed = texts.checks_failed([(check, output[:50] * min(times, 100))] * MAX_CHECKS)
    for briefed in (True, False):
        check_prompt(texts.prompt(lane, Path("/brief.md"), failed, briefed=briefed))
