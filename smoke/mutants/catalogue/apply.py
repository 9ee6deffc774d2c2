"""Faults in `features/apply/`."""

from smoke.mutants.mutant import MANAGER, Mutant

APPLY = "smoke/features/apply/test_apply.py::test_"
ORDERING = "smoke/features/apply/test_ordering.py::test_"

MUTANTS = [
    Mutant(
        "prune-removes-another-files-agents",
        f"{MANAGER}/features/apply/membership.py",
        " or spec.member.fleet != fleet:\n        return None",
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
        f"{MANAGER}/features/apply/rollout.py",
        "rolling=bool(stale)",
        "rolling=False",
        ORDERING + "a_roll_halts_at_a_replica_that_crashes_just_after_it_is_ready",
    ),
    Mutant(
        "a-repeated-roll-passes-a-failed-replica",
        f"{MANAGER}/features/apply/rollout.py",
        "self._changes.each(current, ",
        "self._changes.each([] if stale else current, ",
        ORDERING + "a_roll_halts_at_the_first_failure_and_a_repeat_does_not_pass_it",
    ),
]
