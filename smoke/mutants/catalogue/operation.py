"""Faults in fleet files, homes, terminals and health."""

from smoke.mutants.mutant import MANAGER, Mutant

APPLY = "smoke/features/apply/test_apply.py::test_"
ORDERING = "smoke/features/apply/test_ordering.py::test_"
TERMINALS = "smoke/features/terminals/test_terminals.py::test_"
HEALTH = "smoke/features/agents/test_health.py::test_"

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
        "an-env-files-secrets-are-stored",
        f"{MANAGER}/reconcile/launch.py",
        "origin=slot.encode().decode(),",
        "origin=str(await self._ports.environment.agent(slot)),",
        APPLY + "an_env_files_secrets_reach_the_agent_and_nothing_else",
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
    Mutant(
        "after-does-not-wait-for-readiness",
        f"{MANAGER}/reconcile/launching/readiness.py",
        " and not self._unready[group]",
        "",
        ORDERING + "after_waits_for_readiness_also_after_a_reboot_and_stops_go_in_reverse",
    ),
    Mutant(
        "a-viewer-gets-every-sequence",
        f"{MANAGER}/features/terminals/viewing.py",
        "escapes.for_viewer(output)",
        "output",
        TERMINALS + "the_terminal_is_restored_however_attach_ends[rm]",
    ),
    Mutant(
        "an-earlier-keeper-ignores-a-ceiling",
        f"{MANAGER}/reconcile/launch.py",
        'if any(watched) and self._ports.seats.lacks("health"):',
        "if False:",
        HEALTH + "an_earlier_keeper_is_not_handed_what_it_would_ignore",
    ),
]
