"""Faults in fleet files, homes, terminals and health."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

KEEPERS = "manager/tests/test_keeper.py::test_"
APPLY = "smoke/test_apply.py::test_"
ORDERING = "smoke/test_ordering.py::test_"
TERMINALS = "smoke/test_terminals.py::test_"
HEALTH = "smoke/test_health.py::test_"

MUTANTS = [
    Mutant(
        "prune-removes-another-files-agents",
        f"{MANAGER}/lifecycle/membership.py",
        " or spec.member.fleet != fleet:\n        return None",
        ":\n        return None",
        APPLY + "only_prune_removes_and_never_what_another_file_or_spawn_made",
    ),
    Mutant(
        "apply-starts-what-was-stopped-on-purpose",
        f"{MANAGER}/lifecycle/membership.py",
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
        f"{MANAGER}/service/rollout.py",
        "rolling=bool(stale)",
        "rolling=False",
        ORDERING + "a_roll_halts_at_a_replica_that_crashes_just_after_it_is_ready",
    ),
    Mutant(
        "a-repeated-roll-passes-a-failed-replica",
        f"{MANAGER}/service/rollout.py",
        "self._changes.each(current, ",
        "self._changes.each([] if stale else current, ",
        ORDERING + "a_roll_halts_at_the_first_failure_and_a_repeat_does_not_pass_it",
    ),
    Mutant(
        "after-does-not-wait-for-readiness",
        f"{MANAGER}/reconcile/readiness.py",
        " and not self._unready[group]",
        "",
        ORDERING + "after_waits_for_readiness_also_after_a_reboot_and_stops_go_in_reverse",
    ),
    Mutant(
        "a-copied-home-is-served",
        "contracts/cotal/home.py",
        "if identity is not None and identity.root != str(self.root):",
        "if False:",
        "smoke/test_host.py::test_a_copied_home_is_refused_while_the_original_serves_and_harms_no_agent",
    ),
    Mutant(
        "a-repeated-input-is-typed-again",
        f"{KEEPER}/terminals.py",
        "if key not in self._inputs:",
        "if True:",
        TERMINALS + "input_is_delivered_once_across_a_manager_crash[after]",
    ),
    Mutant(
        "a-repeated-input-reaches-a-later-process",
        f"{KEEPER}/terminals.py",
        'if frame.get("process") not in (None, console.process):',
        "if False:",
        TERMINALS + "a_repeat_never_reaches_a_later_process",
    ),
    Mutant(
        "unwritten-input-counts-as-delivered",
        f"{KEEPER}/typist.py",
        'late.finish("it is not reading its input")',
        "late.finish(None)",
        TERMINALS + "input_that_is_not_read_fails_and_is_not_delivered_later",
    ),
    Mutant(
        "a-question-is-answered-twice",
        f"{KEEPER}/console.py",
        " if offset > self._answered_to",
        "",
        KEEPERS + "a_question_is_answered_once_however_often_it_is_rendered",
    ),
    Mutant(
        "a-viewer-gets-every-sequence",
        f"{MANAGER}/terminals/viewing.py",
        "escapes.for_viewer(output)",
        "output",
        TERMINALS + "the_terminal_is_restored_however_attach_ends[rm]",
    ),
    Mutant(
        "a-process-that-was-put-down-counts-as-done",
        f"{KEEPER}/custody.py",
        " or last_exit.cause is not None",
        "",
        HEALTH + "failed_liveness_restarts_only_that_agent_even_with_no_manager",
    ),
    Mutant(
        "an-earlier-keeper-ignores-a-ceiling",
        f"{MANAGER}/reconcile/launch.py",
        'if any(watched) and self._ports.seats.lacks("health"):',
        "if False:",
        HEALTH + "an_earlier_keeper_is_not_handed_what_it_would_ignore",
    ),
]
