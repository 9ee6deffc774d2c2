"""Faults in `features/apply/`."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

APPLY = "smoke/features/apply/test_apply.py::test_"
ORDERING = "smoke/features/apply/test_ordering.py::test_"
RESTART = "smoke/features/apply/test_restart.py::test_"
UPDATES = "smoke/features/apply/test_updates.py::test_"
LINKS = "smoke/features/apply/test_links.py::test_"
ONE_SHOTS = "smoke/features/apply/test_one_shots.py::test_"

MUTANTS = [
    Mutant(
        "prune-removes-another-files-agents",
        f"{MANAGER}/features/apply/membership.py",
        " and goal.owner.owns(spec.member.fleet):\n        return spec.member",
        ":\n        return spec.member",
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
        "if alias not in untouched]",
        "if not stale]",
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
    Mutant(
        "an-env-files-digest-has-no-key",
        f"{MANAGER}/features/apply/launch_records.py",
        'hmac.digest(self._own_key(), given, "sha256")',
        '__import__("hashlib").sha256(given).digest()',
        UPDATES + "an_edited_env_file_rolls_on_any_host_and_leaves_no_trace_of_its_values",
    ),
    Mutant(
        "a-launch-is-not-recorded",
        f"{MANAGER}/features/apply/comparison.py",
        "bool(launch.env_files) or may_end or",
        "bool(launch.env_files) or",
        LINKS + "an_agent_that_failed_in_one_release_is_tried_in_the_next",
    ),
    Mutant(
        "a-failed-launch-is-not-recorded",
        f"{MANAGER}/features/apply/comparison.py",
        "if slot.cause is Cause.CANNOT_START and",
        "if False and",
        LINKS + "an_agent_that_failed_in_one_release_is_tried_in_the_next",
    ),
    Mutant(
        "any-number-of-replicas-is-probed-on-one-socket",
        f"{MANAGER}/features/apply/planning.py",
        "> most and launch.probes_own_socket:",
        "> most and False:",
        "smoke/features/services/test_sockets.py::"
        "test_more_replicas_than_a_probe_can_tell_apart_are_refused",
    ),
    Mutant(
        "an-unrecorded-agent-is-replaced",
        f"{MANAGER}/features/apply/launch_records.py",
        "        return resolved\n",
        '        return Resolved(directory="")\n',
        UPDATES + "a_record_that_is_damaged_ends_no_process_and_goes_with_its_name",
    ),
    Mutant(
        "an-unready-agent-is-given-a-log-probe-in-place",
        f"{MANAGER}/features/apply/comparison.py",
        "if needs_a_start and not is_ready:",
        "if False:",
        UPDATES + "a_changed_probe_is_passed_anew_and_only_a_start_can_pass_a_log_probe",
    ),
    Mutant(
        "a-link-takes-over-a-fleet-with-other-agents",
        f"{MANAGER}/features/apply/ownership.py",
        " and names & known[other]",
        "",
        LINKS + "another_fleet_beside_the_releases_is_left_alone",
    ),
    Mutant(
        "a-probe-follows-a-moved-link",
        f"{KEEPER}/seat_supervisor.py",
        "cwd=directory or config.program.cwd",
        "cwd=config.program.cwd",
        LINKS + "probes_and_the_cleanup_stay_in_the_release_that_the_process_runs_in",
    ),
    Mutant(
        "a-cleanup-follows-a-moved-link",
        f"{KEEPER}/keeper.py",
        "replace(program, cwd=supervisor.seat.directory)",
        "program",
        LINKS + "probes_and_the_cleanup_stay_in_the_release_that_the_process_runs_in",
    ),
    Mutant(
        "a-running-one-shot-counts-as-ready",
        f"{MANAGER}/reconcile/launching/readiness.py",
        "(serves and not wanted.one_shot)",
        "serves",
        ONE_SHOTS + "it_is_ready_only_once_it_has_exited_0_also_to_another_host",
    ),
    Mutant(
        "rows-are-written-behind-an-unfinished-one-shot",
        f"{MANAGER}/features/apply/rollout.py",
        "group.halted = bool(group.target.launch.one_shot)",
        "group.halted = False",
        ONE_SHOTS + "a_new_step_that_fails_keeps_even_new_agents_from_being_written",
    ),
    Mutant(
        "agents-are-pruned-behind-a-failed-one-shot",
        f"{MANAGER}/features/apply/rollout.py",
        "gate.leavers if gate else at_once",
        "at_once",
        ONE_SHOTS + "a_failure_leaves_what_comes_after_it_alone_and_the_next_apply_tries_again",
    ),
    Mutant(
        "apply-ends-a-running-one-shot",
        f"{MANAGER}/features/apply/rollout.py",
        "await self.roller.let_finish(alias)",
        "pass",
        ONE_SHOTS + "a_changed_step_lets_the_running_one_finish",
    ),
    Mutant(
        "apply-ends-a-one-shot-that-it-let-start",
        f"{MANAGER}/features/apply/rollout.py",
        "isinstance(spec, Spec) and spec.launch.one_shot:",
        "intents.is_taken(self._plan.seen[alias].slot) and spec.launch.one_shot:",
        ONE_SHOTS + "a_step_that_begins_during_the_apply_that_changes_it_is_not_cut_short",
    ),
    Mutant(
        "a-roll-forgets-the-replicas-that-it-has-passed",
        f"{MANAGER}/features/agents/roll.py",
        "filterfalse(self._is_ready, passed)",
        "[]",
        RESTART + "a_roll_takes_no_more_replicas_while_one_that_it_has_passed_is_down",
    ),
    Mutant(
        "an-untried-liveness-probe-ends-a-whole-set",
        f"{KEEPER}/liveness.py",
        "if self._on_trial:",
        "if False:",
        UPDATES + "a_new_liveness_probe_ends_nothing_until_it_has_passed_and_apply_waits_for_that",
    ),
    Mutant(
        "a-low-ceiling-ends-a-whole-set",
        f"{MANAGER}/features/apply/comparison.py",
        "alias not in too_large",
        "True",
        UPDATES + "a_memory_ceiling_that_a_replica_is_over_rolls_and_so_costs_only_one",
    ),
    Mutant(
        "a-link-takes-over-a-numbered-neighbour",
        f"{MANAGER}/features/apply/ownership.py",
        "(numbered_alike and is_release_link)",
        "numbered_alike",
        LINKS + "a_neighbour_with_an_agent_of_the_same_name_is_no_release",
    ),
    Mutant(
        "a-link-that-a-host-lacks-counts-as-a-move",
        f"{MANAGER}/features/apply/planning.py",
        "if _a_host_lacks_the_link(fleet, seen, compared):",
        "if False:",
        LINKS + "a_link_that_only_the_caller_has_leaves_a_fleet_on_its_real_paths",
    ),
    Mutant(
        "a-program-is-checked-for-one-path-only",
        f"{MANAGER}/reconcile/launch.py",
        'program.cwd, program.env.get("PATH")',
        "program.cwd",
        APPLY + "agents_that_share_a_program_are_each_checked_for_what_differs",
    ),
    Mutant(
        "a-first-spec-overwrites-a-name-that-was-taken",
        f"{MANAGER}/service/changes.py",
        "unused, None, 0, 0)",
        "unused, None, *(await self.read(alias)).revisions)",
        APPLY + "a_name_that_is_taken_after_the_plan_is_not_overwritten",
    ),
    Mutant(
        "a-launch-waits-for-an-earlier-read",
        f"{MANAGER}/reconcile/launching/thread_batches.py",
        "self._open.pop(kind, None)",
        "pass",
        "manager/tests/reconcile/test_thread_batches.py::"
        "test_a_read_neither_joins_nor_waits_for_one_that_has_begun",
    ),
]
