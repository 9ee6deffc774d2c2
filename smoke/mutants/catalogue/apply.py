"""Faults in `features/apply/`."""

from smoke.mutants.mutant import MANAGER, Mutant

APPLY = "smoke/features/apply/test_apply.py::test_"
ORDERING = "smoke/features/apply/test_ordering.py::test_"
RESTART = "smoke/features/apply/test_restart.py::test_"

MUTANTS = [
    Mutant(
        "prune-removes-another-files-agents",
        f"{MANAGER}/features/apply/membership.py",
        " or not goal.owner.owns(spec.member.fleet):\n        return None",
        ":\n        return None",
        APPLY + "only_prune_removes_and_never_what_another_file_or_spawn_made",
    ),
    Mutant(
        "apply-starts-what-was-stopped-on-purpose",
        f"{MANAGER}/features/apply/membership.py",
        "if stopped and old is not None and old.resumes:",
        "if stopped:",
        APPLY + "a_second_apply_writes_nothing_and_a_stopped_agent_stays_stopped",
    ),
    Mutant(
        "a-roll-trusts-an-instant-of-readiness",
        f"{MANAGER}/features/agents/roll.py",
        "rolling=bool(stale)",
        "rolling=False",
        ORDERING + "a_roll_halts_at_a_replica_that_crashes_just_after_it_is_ready",
    ),
    Mutant(
        "a-repeated-roll-passes-a-failed-replica",
        f"{MANAGER}/features/agents/roll.py",
        "self._changes.each(current, ",
        "self._changes.each([] if stale else current, ",
        ORDERING + "a_roll_halts_at_the_first_failure_and_a_repeat_does_not_pass_it",
    ),
    Mutant(
        "restart-ends-a-whole-set-at-once",
        f"{MANAGER}/features/agents/restart.py",
        "if not may_roll or not",
        "if may_roll or not",
        RESTART + "restart_rolls_a_set_after_what_it_depends_on_and_on_any_host",
    ),
    Mutant(
        "two-rolls-share-a-set",
        f"{MANAGER}/features/agents/restart.py",
        "self._turns.take(group, ",
        "RollTurns().take(group, ",
        RESTART + "two_restarts_of_one_set_take_turns",
    ),
    Mutant(
        "a-rolling-restart-starts-what-was-stopped",
        f"{MANAGER}/features/agents/restart.py",
        " or spec.desired not in (Desired.RUNNING, checked[alias].desired):",
        ":",
        RESTART + "a_restart_that_hangs_gives_way_to_an_apply_and_starts_nothing_that_was_stopped",
    ),
]
