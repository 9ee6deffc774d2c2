"""Which session a new slot resumes."""

from datetime import UTC, datetime

import pytest

from cotal.models.launch import Launch
from cotal_keeper.protocol import Activity, Seat
from cotal_manager.connectors.catalog import BUILT_IN
from cotal_manager.lifecycle import intents, sessions
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.launching.command_lines import command_lines

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def launch(**options):
    return Launch(**{"command": [], "cwd": "/w", "connector": "codex", "tty": True} | options)


def retired(launch, reported=None, run=1, **fields):
    fields = {"session": "named", "cause": "lost", "created_at": NOW, "retired_at": NOW} | fields
    ids = {"alias": "a", "lifecycle_uid": "a" * 32, "actor": "U" + "A" * 55}
    slot = Slot(**ids, instance="me", host="h", phase="retired", launch=launch, run=run, **fields)
    seat = Seat("a", slot.lifecycle_uid, Activity.GONE, session=reported)
    return slot.model_copy(update={"last_session": sessions.of_seat(slot, seat)})


def launched(before, spec):
    """Return the new slot, and the arguments of its first process under an earlier keeper."""
    choice = sessions.choose(before, spec)
    slot = retired(spec.launch, run=spec.run, session=choice.name, last_session=choice.last)
    adapter = BUILT_IN[spec.launch.connector]
    commands = command_lines(adapter, slot, [])
    return slot, ((choice.resumes and commands.resume) or commands.start)[1:3]


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        ({"command": ["-m"], "user": "other", "on": "elsewhere"}, None),
        ({"cwd": "/other"}, "it gives up the session one, which belongs to /w"),
        ({"connector": "opencode"}, "it gives up the session one, which belongs to codex"),
    ],
)
def test_a_session_is_kept_unless_the_tool_or_the_directory_changes(changed, why):
    before = retired(launch(), "one")
    spec = intents.next_run("a", before, None, launch(keep_session=True, **changed), None)
    slot, arguments = launched(before, spec)
    assert (arguments, sessions.why_not_kept(slot)) == ([] if why else ["resume", "one"], why)
    assert sessions.would_resume(before, spec) == (None if why else "one")


@pytest.mark.parametrize(
    ("connector", "arguments"),
    [
        ("claude", ["--resume", "named"]),
        ("gemini", ["--resume", "named"]),
        ("codex", ["resume", "--last"]),
        ("opencode", []),
    ],
)
def test_an_earlier_keeper_resumes_no_session_of_another_directory(connector, arguments):
    before = retired(launch(connector=connector))
    slot, found = launched(before, intents.spec_of(before))
    assert (found, slot.session) == (arguments, "named")
    assert b"lastSession" not in slot.encode()


def test_a_spec_without_keep_session_has_no_key_that_an_earlier_release_would_refuse():
    before = retired(launch(), "one")
    spec = intents.next_run("a", before, intents.spec_of(before), launch(), None, new_session=True)
    assert b"session" not in spec.encode().lower()
    assert launched(before, spec)[1] == []


@pytest.mark.parametrize(("keep_session", "restarts"), [(None, True), (True, False)])
def test_a_new_first_prompt_cuts_no_turn_of_a_session_that_is_kept(keep_session, restarts):
    old, new = (launch(prompt=text, keep_session=keep_session) for text in ("Old", "New"))
    assert old.needs_new_process(new) == restarts
