"""The keeper restarts a tool in the session that it last reported."""

import json
import uuid

import pytest

from cotal_keeper import client
from cotal_keeper.outbox import Outbox
from smoke.rig.keepers import Manager, kill_both, kill_one
from smoke.rig.processes import kill, until
from smoke.rig.resumable import Resumable


@pytest.fixture
def tool(manager):
    return Resumable(manager)


def events(home, kind):
    entries = (entry.fields() for entry in Outbox(home.outbox, "test").unsent())
    return [entry["detail"] for entry in entries if entry["kind"] == kind]


@pytest.mark.parametrize("named", [True, False])
def test_a_restart_resumes_the_session_that_was_reported_last(tool, manager, named):
    tool.start(named=named)
    assert "resumed" not in manager.seat()
    tool.move_to("one")
    tool.move_to("two")
    tool.crash()
    assert tool.starts(2) == ["begin first" if named else "begin", "resume two"]
    assert tool.running()["resumed"] is True
    assert events(manager.home, "session") == [*["first"] * named, "one", "two"]


def test_a_tool_that_has_reported_no_session_begins_one(tool):
    tool.start(named=False)
    tool.crash()
    assert tool.starts(2) == ["begin", "begin"]
    assert "resumed" not in tool.running()


@pytest.mark.parametrize("named", [True, False])
def test_a_tool_that_has_left_its_session_does_not_return_to_it(tool, named):
    tool.start(named=named)
    tool.move_to("one")
    tool.move_to("")
    tool.crash()
    verb, *name = tool.starts(2)[1].split()
    assert verb == "begin" and [uuid.UUID(each).version for each in name] == [4] * named


def test_a_report_just_before_an_exit_counts(tool):
    tool.start()
    tool.move_to("one")
    tool.run("touch saved.two; report two; exit 1")
    assert tool.starts(2)[1] == "resume two"


@pytest.mark.parametrize("victim", ["keeper", "standby"])
def test_the_next_keeper_resumes_the_same_session(tool, home, victim):
    tool.start()
    tool.move_to("one")
    kill_one(home, victim)
    tool.crash()
    assert tool.starts(2)[1] == "resume one"


@pytest.mark.parametrize(("stored", "found"), [("one", "one"), ("--help", None), (7, None)])
def test_a_lost_seat_tells_its_session_unless_that_is_no_id(tool, home, stored, found):
    tool.start()
    tool.move_to("one")
    kill_both(home)
    (record,) = home.seats.iterdir()
    record.write_text(record.read_text().replace('"one"', json.dumps(stored)))
    client.start(home)
    assert Manager(home).seat().get("session") == found


@pytest.mark.parametrize("named", [True, False])
def test_a_session_that_the_tool_lacks_is_given_up_at_once(tool, manager, home, named):
    tool.start(named=named)
    tool.move_to("one")
    (home.root / "saved.one").unlink()
    tool.crash()
    _, tried, begun, *more = tool.starts(3)
    assert (tried, begun.split()[0], more) == ("resume one", "begin", [])
    assert begun == f"begin {tool.running()['session']}".strip()
    assert not named or uuid.UUID(begun.split()[1])
    assert "resumed" not in manager.seat()
    assert events(home, "session-given-up") == ["the tool has no saved session one"]


@pytest.mark.parametrize("policy", [{"restart": "never"}, {"max_restarts": 0}])
def test_a_refused_session_uses_up_no_restart(tool, manager, policy):
    tool.begin(resumes=True, restart_window_s=60, **policy)
    until(lambda: manager.seat().get("restarts") or manager.seat().get("fate"))
    assert "fate" not in manager.seat()
    assert [start.split()[0] for start in tool.starts(2)] == ["resume", "begin"]
    tool.crash()
    manager.finished()


@pytest.mark.slow_except(named=False)
@pytest.mark.parametrize("named", [True, False])
def test_a_passing_fault_costs_no_session(tool, manager, home, named):
    tool.start(named=named)
    tool.move_to("one")
    (home.root / "broken").touch()
    tool.crash()
    assert set(tool.starts(4)[1:4]) == {"resume one"}
    until(lambda: "--new-session" in manager.seat().get("problem", ""))
    (home.root / "broken").unlink()
    until(lambda: manager.output().count("ready") == 2)
    assert (tool.starts(5)[-1], events(home, "session-given-up")) == ("resume one", [])


@pytest.mark.parametrize(
    "first",
    ["printf '\\033]7501;state=working\\007'", "more=one2"],
    ids=["in-a-turn", "another-id"],
)
def test_a_conversation_that_only_quotes_a_refusal_is_kept(tool, first):
    tool.start()
    tool.move_to("one")
    tool.crash()
    tool.starts(2)
    tool.run(f'{first}; echo "no session ${{more:-one}}."; exit 1')
    assert tool.starts(3)[2] == "resume one"


def test_reports_write_nothing_when_repeated_and_little_in_a_flood(tool, home):
    tool.start()
    tool.move_to("one")
    (record,) = home.seats.iterdir()
    written = record.stat().st_mtime_ns
    tool.run("report one; report one; echo repeated")
    until(lambda: "repeated" in tool.manager.output())
    assert record.stat().st_mtime_ns == written
    tool.run("for n in $(seq 200); do report id$n; done")
    until(lambda: tool.manager.seat()["session"] == "id200")
    assert len(events(home, "session")) < 50


def test_a_seat_from_an_earlier_manager_resumes_as_it_did(manager, home):
    script = 'echo "$0" >> starts; exec sleep 3600'
    manager.start(
        ["sh", "-c", script, "begin"], restart="always", resume_argv=["sh", "-c", script, "resume"]
    )
    until((home.root / "starts").exists)
    kill(manager.seat()["pid"])
    assert Resumable(manager).starts(2) == ["begin", "resume"]
