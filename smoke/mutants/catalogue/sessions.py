"""Faults in resuming a tool's session, and in suspending and continuing a program."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

IN_KEEPER = "manager/tests/keeper/test_sessions.py::test_"
CHOICE = "manager/tests/lifecycle/test_session_choice.py::test_"
LIFECYCLES = "smoke/features/sessions/test_sessions.py::test_"
SUSPENSION = "manager/tests/keeper/test_suspension.py::test_"

MUTANTS = [
    Mutant(
        "any-failure-gives-a-session-up",
        f"{KEEPER}/next_start.py",
        "failed and self._says_unknown(config)",
        "failed",
        IN_KEEPER + "a_conversation_that_only_quotes_a_refusal_is_kept[another-id]",
    ),
    Mutant(
        "a-quoted-refusal-gives-a-session-up",
        f"{KEEPER}/next_start.py",
        "if status is not None and status.turns:",
        "if False:",
        IN_KEEPER + "a_conversation_that_only_quotes_a_refusal_is_kept[in-a-turn]",
    ),
    Mutant(
        "an-unknown-session-is-tried-for-ever",
        f"{KEEPER}/next_start.py",
        '(is_unknown or seat.session == "")',
        'seat.session == ""',
        IN_KEEPER + "a_session_that_the_tool_lacks_is_given_up_at_once[False]",
    ),
    Mutant(
        "a-refused-session-ends-the-agent",
        f"{KEEPER}/restarts.py",
        "        if self.is_excused:\n",
        "        if False:\n",
        IN_KEEPER + "a_refused_session_uses_up_no_restart[policy0]",
    ),
    Mutant(
        "a-session-is-only-in-memory",
        f"{KEEPER}/seat_supervisor.py",
        "        self._change(session=session)\n        self._save()\n",
        "        self._change(session=session)\n",
        IN_KEEPER + "a_lost_seat_tells_its_session_unless_that_is_no_id[one-one]",
    ),
    Mutant(
        "a-damaged-record-supplies-an-option",
        f"{KEEPER}/records.py",
        " and SESSION_ID.fullmatch(stored.session)",
        "",
        IN_KEEPER + "a_lost_seat_tells_its_session_unless_that_is_no_id[--help-None]",
    ),
    Mutant(
        "a-retirement-drops-the-session",
        f"{MANAGER}/reconcile/retire.py",
        "sessions.of_seat(slot, seat)",
        "slot.last_session",
        LIFECYCLES + "a_session_reported_with_no_manager_is_resumed_after_a_reboot",
    ),
    Mutant(
        "a-sessions-record-goes-before-its-row-is-on-disk",
        f"{MANAGER}/reconcile/retire.py",
        " or slot.last_session",
        "",
        LIFECYCLES + "a_session_is_on_the_disk_before_its_record_is_removed",
    ),
    Mutant(
        "a-failed-launch-drops-the-session",
        f"{MANAGER}/lifecycle/sessions.py",
        "slot.cause is Cause.CANNOT_START and",
        "False and",
        LIFECYCLES + "a_launch_that_cannot_start_loses_no_session",
    ),
    Mutant(
        "a-removed-agents-session-is-resumed",
        f"{MANAGER}/lifecycle/intents.py",
        "was_removed or new_session",
        "new_session",
        LIFECYCLES + "keep_session_lasts_until_the_user_asks_for_a_new_one_or_removes_the_agent",
    ),
    Mutant(
        "a-session-follows-a-change-of-directory",
        f"{MANAGER}/lifecycle/sessions.py",
        " and fits and ",
        " and ",
        CHOICE + "a_session_is_kept_unless_the_tool_or_the_directory_changes",
    ),
    Mutant(
        "ctrl-z-leaves-a-tool-in-line-mode",
        f"{KEEPER}/suspension.py",
        "kept.was_raw and not self._streams.is_raw()",
        "False",
        SUSPENSION + "a_program_is_continued_after_ctrl_z[byte]",
    ),
    Mutant(
        "an-operators-stop-is-undone",
        f"{KEEPER}/suspension.py",
        "            self._kept.after_key = False\n            self._watch()",
        "            self._watch()",
        SUSPENSION + "a_stop_just_after_ctrl_z_is_not_undone",
    ),
    Mutant(
        "a-suspended-agent-is-shown-as-working",
        f"{KEEPER}/console.py",
        "None if self.suspension.is_away else self.reports.status",
        "self.reports.status",
        SUSPENSION + "a_stop_from_outside_is_shown",
    ),
    Mutant(
        "a-stop-continues-only-the-main-process",
        f"{KEEPER}/seat_supervisor.py",
        "            self._monitor.lift_suspension()\n",
        "",
        SUSPENSION + "a_suspended_agent_ends_by_its_stop_signal[True]",
    ),
]
