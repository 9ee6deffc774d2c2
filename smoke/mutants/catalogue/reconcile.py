"""Faults in `reconcile/`."""

from smoke.mutants.mutant import MANAGER, Mutant

APPLY = "smoke/features/apply/test_apply.py::test_"
CRASH_LADDER = "smoke/reconcile/test_crash_ladder.py::test_"
CREDENTIALS = "smoke/trust/test_credentials.py::test_"
DATA_LOSS = "smoke/features/backup/test_data_loss.py::test_"
EXCUSES = "smoke/simulation/test_excuses.py::test_"
HEALTH = "smoke/features/agents/test_health.py::test_"
HOSTS = "smoke/features/cluster/test_hosts.py::test_"
HOST_FAULTS = "smoke/reconcile/test_host_faults.py::test_"
LOST_DATA = "smoke/simulation/interleavings/test_lost_data.py::test_"
OLD_COPIES = "smoke/simulation/interleavings/test_old_copies.py::test_"
RETRIES = "smoke/simulation/interleavings/test_retries.py::test_"
REVOCATIONS = "smoke/simulation/interleavings/test_revocations.py::test_"
SILENT_KEEPER = "smoke/simulation/interleavings/test_silent_keeper.py::test_"
ORDERING = "smoke/features/apply/test_ordering.py::test_"
QUEUES = "smoke/features/jobs/test_queues.py::test_"
RECONCILIATION = "smoke/reconcile/test_reconciliation.py::test_"
REVOCATION_LIST = "smoke/trust/test_revocation_list.py::test_"
SIMULATION = "smoke/simulation/test_simulation.py::test_"
STOP_FENCE = "smoke/reconcile/test_stop_fence.py::test_"
SWEEP = "manager/tests/reconcile/test_sweep.py::test_"

MUTANTS = [
    Mutant(
        "a-host-rests-on-a-spec-that-another-changed",
        f"{MANAGER}/reconcile/executor.py",
        "hosts.alone and not hosts.rebuilding",
        "True",
        QUEUES + "a_cancellation_reaches_a_shard_that_another_host_is_launching",
    ),
    Mutant(
        "simulated-launch-on-a-halting-keeper",
        f"{MANAGER}/reconcile/executor.py",
        "        await self.ports.seats.wait_while_halting()\n",
        "",
        SILENT_KEEPER + "a_launch_waits_for_a_keeper_that_is_halting",
    ),
    Mutant(
        "a-name-stays-doubled",
        f"{MANAGER}/reconcile/executor.py",
        "plan = plans.EndOldCopy(plan.seat)",
        "pass",
        OLD_COPIES + "of_two_copies_the_one_without_the_slot_is_ended",
    ),
    Mutant(
        "an-env-files-secrets-are-stored",
        f"{MANAGER}/reconcile/launching/seat_config.py",
        "origin=slot.encode().decode(),",
        "origin=str(programs),",
        APPLY + "an_env_files_secrets_reach_the_agent_and_nothing_else",
    ),
    Mutant(
        "an-earlier-keeper-ignores-a-ceiling",
        f"{MANAGER}/reconcile/launch.py",
        "if self._ports.seats.lacks(feature):",
        "if False:",
        HEALTH + "an_earlier_keeper_is_not_handed_what_it_would_ignore",
    ),
    Mutant(
        "a-full-disk-ends-a-run",
        f"{MANAGER}/reconcile/launch.py",
        "if not_written or reason_of(error)",
        "if reason_of(error)",
        HOST_FAULTS + "an_agent_whose_seat_record_cannot_be_written_returns_once_it_can",
    ),
    Mutant(
        "a-full-list-refuses-a-return",
        f"{MANAGER}/reconcile/launch.py",
        "if not has_room and slot.job is not None:",
        "if not has_room:",
        REVOCATION_LIST + "a_full_list_refuses_new_work_and_lets_every_agent_return",
    ),
    Mutant(
        "a-full-list-admits-new-work",
        f"{MANAGER}/reconcile/launch.py",
        "if more and not self._list_has_room(more):",
        "if False:",
        REVOCATION_LIST + "a_full_list_refuses_new_work_and_lets_every_agent_return",
    ),
    Mutant(
        "after-does-not-wait-for-readiness",
        f"{MANAGER}/reconcile/launching/readiness.py",
        " and not self._unready[group]",
        "",
        ORDERING + "after_waits_for_readiness_also_after_a_reboot_and_stops_go_in_reverse",
    ),
    Mutant(
        "launches-go-on-after-a-loss",
        f"{MANAGER}/reconcile/multihost/placer.py",
        "if loss is None or not loss.awaiting or self._directory.hosts.alone:",
        "if True:",
        DATA_LOSS + "a_wiped_store_is_rebuilt_and_nothing_launches_until_every_host_has_spoken",
    ),
    Mutant(
        "a-full-disk-is-offered",
        f"{MANAGER}/reconcile/multihost/placer.py",
        "return ports.disk_problem() if ports.lease.held",
        "return None if ports.lease.held",
        HOST_FAULTS + "a_host_with_a_full_disk_gets_no_work_and_its_agents_return_with_the_room",
    ),
    Mutant(
        "simulated-second-copy-after-a-known-loss",
        f"{MANAGER}/reconcile/multihost/placer.py",
        "if loss is None or not loss.awaiting or self._directory.hosts.alone:",
        "if True:",
        EXCUSES + "no_second_copy_starts_while_a_loss_is_known_and_the_first_ones_host_is_awaited",
    ),
    Mutant(
        "a-host-is-rebuilt-under-a-retirement",
        f"{MANAGER}/reconcile/multihost/rebuilder.py",
        "if seat.fate is None and self.engine.is_in_flight(alias):",
        "if False:",
        OLD_COPIES + "a_host_is_not_rebuilt_while_a_lost_retirement_may_yet_show[answers]",
    ),
    Mutant(
        "a-host-is-rebuilt-without-its-keepers-word",
        f"{MANAGER}/reconcile/multihost/rebuilder.py",
        "if isinstance(seen.seat, NoAnswer):",
        "if False:",
        OLD_COPIES + "a_host_is_not_rebuilt_while_a_lost_retirement_may_yet_show[silent]",
    ),
    Mutant(
        "a-takeovers-revocation-expires",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "slot.actor, UNTIL_ITS_HOST_RETURNS,",
        "slot.actor, None,",
        HOSTS + "an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus",
    ),
    Mutant(
        "simulated-old-copy-skips-cleanup",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "if origin is not None and origin.launch.cleanup is not None and not skip_cleanup:",
        "if False:",
        SIMULATION + "eight_seeds_on_three_hosts_stay_safe_and_converge[0]",
    ),
    Mutant(
        "a-takeover-reruns-a-job",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "Cause.ABANDONED if unproven else slot.cause",
        "slot.cause",
        HOSTS + "a_job_that_may_have_started_is_not_run_again_by_a_takeover",
    ),
    Mutant(
        "simulated-takeover-on-an-old-look",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "    await ports.directory.refresh()\n",
        "",
        EXCUSES + "a_taker_looks_at_the_lease_again_after_it_has_read_the_slot",
    ),
    Mutant(
        "simulated-old-copy-keeps-its-file",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "    ports.issuer.withdraw(seat.uid)\n",
        "",
        EXCUSES + "a_copy_that_ran_and_lost_its_row_leaves_no_credential[file]",
    ),
    Mutant(
        "simulated-old-copy-is-not-revoked",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "await ports.revoker.revoke(seat.actor)",
        "pass",
        EXCUSES + "a_copy_that_ran_and_lost_its_row_leaves_no_credential[revocation]",
    ),
    Mutant(
        "a-copy-gives-way-to-one-that-is-gone",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "if seat is None or seat.uid != slot.lifecycle_uid or seat.fate is not None:",
        "if False:",
        OLD_COPIES + "a_copy_does_not_give_way_to_a_slot_that_is_out_of_date[gone]",
    ),
    Mutant(
        "a-copy-gives-way-to-one-that-is-revoked",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "await snapshot.ports.revoker.look_up(slot.actor) is None",
        "True",
        OLD_COPIES + "a_copy_does_not_give_way_to_a_slot_that_is_out_of_date[revoked]",
    ),
    Mutant(
        "a-return-refills-no-budget",
        f"{MANAGER}/reconcile/refill.py",
        "self.refill(dependency.reasons)",
        "pass",
        CREDENTIALS + "an_unverified_revocation_fails_the_attempt_and_keeps_the_name",
    ),
    Mutant(
        "simulated-cleanup-is-refilled",
        f"{MANAGER}/reconcile/refill.py",
        "KEEPER_REASONS = (",
        "KEEPER_REASONS = (Reason.CLEANUP_FAILED, ",
        RETRIES + "a_failing_cleanup_stays_exhausted_whatever_else_returns",
    ),
    Mutant(
        "a-brief-refusal-of-the-store-needs-an-operator",
        f"{MANAGER}/reconcile/refill.py",
        "elif trouble.reason == Reason.STORE_REFUSED and",
        "elif False and",
        RETRIES + "a_store_that_refused_every_attempt_but_takes_the_lease_gets_one_more_budget[4]",
    ),
    Mutant(
        "a-lasting-refusal-of-the-store-is-retried-for-ever",
        f"{MANAGER}/reconcile/refill.py",
        "self._refused_twice.add(trouble.key)",
        "pass",
        RETRIES
        + "a_store_that_refused_every_attempt_but_takes_the_lease_gets_one_more_budget[1000]",
    ),
    Mutant(
        "only-the-last-failure-can-refill-a-budget",
        f"{MANAGER}/reconcile/refill.py",
        ", *filter(is_refilled, trouble.earlier_reasons)}",
        "}",
        RETRIES
        + "a_budget_that_went_partly_on_lost_requests_is_refilled_unless_a_cleanup_ended_it[untyped]",
    ),
    Mutant(
        "a-lost-request-refills-a-failing-cleanup",
        f"{MANAGER}/reconcile/refill.py",
        " or trouble.reason == Reason.CLEANUP_FAILED:",
        ":",
        RETRIES
        + "a_budget_that_went_partly_on_lost_requests_is_refilled_unless_a_cleanup_ended_it[cleanup]",
    ),
    Mutant(
        "stale-rows-end-a-reused-name",
        f"{MANAGER}/reconcile/repair.py",
        "and _name_was_reused(snapshot.slot, slot)",
        "and False",
        DATA_LOSS + "rows_of_an_earlier_use_of_a_name_do_not_end_its_agent",
    ),
    Mutant(
        "the-seat-is-forgotten-before-the-row-has-its-exit",
        f"{MANAGER}/reconcile/retire.py",
        "        slot = await _end_and_revoke(snapshot, slot, alarms)\n",
        "        slot = await _end_and_revoke(snapshot, slot, alarms)\n        await forget_seat(snapshot, slot.lifecycle_uid)\n",
        CRASH_LADDER + "retirement[write-progress-before]",
    ),
    Mutant(
        "a-silent-keeper-keeps-an-agent-on-the-bus",
        f"{MANAGER}/reconcile/retire.py",
        "ports.revoker.begin(slot.actor, _withdraw(ports, slot))",
        "pass",
        REVOCATIONS
        + "an_agent_keeps_the_bus_for_its_grace_and_no_longer_though_its_end_takes_longer",
    ),
    Mutant(
        "a-finished-job-is-forgotten-before-its-row-is-on-disk",
        f"{MANAGER}/reconcile/retire.py",
        "await _sync_for(snapshot.ports, slot)",
        "pass",
        SIMULATION + "fifty_seeds_stay_safe_and_converge[0]",
    ),
    Mutant(
        "a-retry-is-refused-after-a-declared-loss",
        f"{MANAGER}/reconcile/retry_binding.py",
        "bound_to.last_loss != last_loss(snapshot.ports)",
        "False",
        RETRIES + "a_retry_goes_on_in_a_store_that_has_gone_back[noticed]",
    ),
    Mutant(
        "a-retry-is-refused-after-an-unseen-loss",
        f"{MANAGER}/reconcile/retry_binding.py",
        "_has_gone_back(trouble.about, snapshot)",
        "False",
        RETRIES + "a_retry_goes_on_in_a_store_that_has_gone_back[unnoticed]",
    ),
    Mutant(
        "a-retry-is-refused-after-a-takeover",
        f"{MANAGER}/reconcile/retry_binding.py",
        "snapshot.slot.instance in snapshot.ports.directory.hosts.peers",
        "False",
        RETRIES + "a_retry_gives_way_to_a_takeover",
    ),
    Mutant(
        "a-deleted-slot-is-taken-for-a-loss",
        f"{MANAGER}/reconcile/retry_binding.py",
        "0 < snapshot.slot_revision <",
        "snapshot.slot_revision <",
        RETRIES + "a_retry_is_refused_for_a_slot_that_an_outsider_has_changed[deleted]",
    ),
    Mutant(
        "simulated-agent-has-no-credential-file",
        f"{MANAGER}/reconcile/snapshot.py",
        "return Revoked.BY_ITS_HOST\n",
        "pass\n",
        EXCUSES + "a_retirement_that_is_known_to_be_lost_is_finished_once_it_has_removed_the_file",
    ),
    Mutant(
        "a-sweep-refills-the-budget",
        f"{MANAGER}/reconcile/sweep.py",
        "self.engine.trigger(trouble.key)",
        "self.engine.rearm(trouble.key)",
        RECONCILIATION + "a_permanent_failure_stops_at_four_until_it_is_given_a_fresh_budget",
    ),
    Mutant(
        "a-failure-is-counted-as-a-success",
        f"{MANAGER}/reconcile/sweep.py",
        "self.failed += 1",
        "self.succeeded += 1",
        RECONCILIATION + "three_orphans_the_middle_failing_once",
    ),
    Mutant(
        "the-fence-is-not-checked-between-aliases",
        f"{MANAGER}/reconcile/sweep.py",
        "        with self.gate.waiting():\n            for count, alias in enumerate(aliases, 1):\n",
        "        for alias in aliases:\n            async with self._permits:\n                await self.engine._attempts.run(alias, None)\n        with self.gate.waiting():\n            for count, alias in ():\n",
        STOP_FENCE + "stop_starts_no_later_retirement_and_refuses_sweeps_and_commands",
    ),
    Mutant(
        "an-adoption-during-the-first-sweep-gets-none",
        f"{MANAGER}/reconcile/sweep.py",
        "counts.kind)\n                self._startup_pending = False\n",
        "counts.kind)\n",
        SWEEP + "one_sweep_sees_the_seats_whenever_the_keeper_is_adopted[other-rows]",
    ),
    Mutant(
        "the-features-sweep-before-the-agents",
        f"{MANAGER}/reconcile/sweep.py",
        'start_task(others, "sweep a feature", sweep, listing)',
        "await sweep(listing)",
        SWEEP + "a_slow_feature_delays_no_agent",
    ),
    Mutant(
        "an-old-copy-is-known-only-by-its-revocation",
        f"{MANAGER}/reconcile/snapshot.py",
        "return origin is not None and origin.has_credential",
        "return False",
        OLD_COPIES
        + "an_old_copy_that_outlasts_its_revocation_does_not_get_the_name_back[finished-lost]",
    ),
    Mutant(
        "a-missing-file-and-row-end-an-agent",
        f"{MANAGER}/reconcile/snapshot.py",
        "if self.slot is None and seat.fate is None:",
        "if False:",
        OLD_COPIES
        + "a_seat_that_has_lost_its_credential_file_by_accident_gets_its_rows_back[running]",
    ),
    Mutant(
        "a-power-cut-makes-an-old-copy",
        f"{MANAGER}/reconcile/snapshot.py",
        "if seat.fate is EndReason.LOST and self.ports.directory.hosts.rebuilding:",
        "if False:",
        OLD_COPIES
        + "a_seat_that_has_lost_its_credential_file_by_accident_gets_its_rows_back[power-cut]",
    ),
    Mutant(
        "a-late-revocation-goes-unnoticed",
        f"{MANAGER}/reconcile/snapshot.py",
        "seat.actor in revoked_earlier or ",
        "",
        OLD_COPIES
        + "an_agent_is_replaced_if_a_takeover_that_the_store_has_lost_revokes_it_afterwards",
    ),
    Mutant(
        "a-sweep-passes-over-a-revoked-agent",
        f"{MANAGER}/reconcile/sweep.py",
        "if seat.actor in revoked}",
        "if False}",
        OLD_COPIES
        + "an_agent_is_replaced_if_a_takeover_that_the_store_has_lost_revokes_it_afterwards",
    ),
    Mutant(
        "an-update-takes-a-spec-for-another-process",
        f"{MANAGER}/lifecycle/planner.py",
        "if not slot_agrees and _is_for_another_process(spec, slot):",
        "if False:",
        LOST_DATA + "an_agent_does_not_take_the_settings_of_an_earlier_use_of_its_name[spec]",
    ),
    Mutant(
        "a-rebuilt-slot-takes-its-predecessors-spec",
        f"{MANAGER}/reconcile/repair.py",
        "and _spec_is_predecessors(snapshot, snapshot.slot, slot)",
        "and False",
        LOST_DATA + "an_agent_does_not_take_the_settings_of_an_earlier_use_of_its_name[both-rows]",
    ),
    Mutant(
        "a-lost-stop-succeeds",
        f"{MANAGER}/features/agents/stopping.py",
        " or _runs_without_its_row(seen):",
        ":",
        LOST_DATA + "a_stop_that_the_store_has_lost_fails_if_it_sees_that_the_agent_still_runs",
    ),
    Mutant(
        "a-pruned-takeover-counts-as-an-outsiders-change",
        f"{MANAGER}/reconcile/retry_binding.py",
        "if _was_taken_over(snapshot, trouble):",
        "if False:",
        RETRIES + "a_retry_gives_way_to_a_takeover_whose_name_has_been_pruned_since",
    ),
]
