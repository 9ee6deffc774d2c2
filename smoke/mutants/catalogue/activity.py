"""Faults in reading and awaiting what a program says that it is doing, and in its log as text."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

STATUS = "manager/tests/keeper/test_status.py::test_"
ACTIVITY = "smoke/features/activity/test_activity.py::test_"

MUTANTS = [
    Mutant(
        "a-question-in-a-part-of-the-work-is-hidden",
        f"{KEEPER}/status_tracker.py",
        'return record.state == "blocked", not record.id,',
        "return False, not record.id,",
        STATUS + "the_status_is_what_the_valid_reports_say",
    ),
    Mutant(
        "a-new-question-keeps-the-last-ones-id",
        f"{KEEPER}/status_tracker.py",
        'if record is None or record.state in ("blocked", "error"):',
        "if record is None:",
        STATUS + "each_question_has_its_own_id_and_begins_no_turn",
    ),
    Mutant(
        "a-flood-of-statuses-reaches-the-history",
        f"{KEEPER}/status_tracker.py",
        "if due <= time.monotonic():",
        "if True:",
        STATUS + "a_flood_of_changes_is_thinned_and_its_last_one_is_announced",
    ),
    Mutant(
        "a-shell-keeps-the-status-of-its-last-job",
        f"{KEEPER}/status_tracker.py",
        "if self._kept.job in (None, job):",
        "if True:",
        STATUS + "a_shell_is_not_idle_on_the_word_of_a_program_that_it_has_run",
    ),
    Mutant(
        "the-next-program-ends-the-last-ones-turn",
        f"{KEEPER}/status_tracker.py",
        "self._listener.on_reset()",
        "pass",
        "manager/tests/keeper/test_prompts.py::"
        "test_a_turn_is_cut_short_if_its_program_returns_to_a_shell",
    ),
    Mutant(
        "a-session-id-may-be-an-option",
        f"{KEEPER}/status_reports.py",
        r"\w[\w.-]{0,127}",
        r"[\w.-]{1,128}",
        STATUS + "a_session_id_that_could_pass_for_an_option_or_a_path_is_ignored",
    ),
    Mutant(
        "wait-misses-a-brief-state",
        f"{MANAGER}/features/activity/commands.py",
        "return seat.status is not None and seat.status.state in request.until",
        'return seat.status is not None and seat.status.state == "idle"',
        ACTIVITY + "wait_sees_a_state_that_lasts_only_a_moment",
    ),
    Mutant(
        "wait-outlasts-the-agent",
        "contracts/cotal/activity.py",
        "if agent.state in ENDED:",
        "if False:",
        ACTIVITY + "wait_fails_at_once_if_the_agent_ends_for_good[exited]",
    ),
]
