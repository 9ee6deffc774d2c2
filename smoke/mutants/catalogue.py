"""Each mutant replaces one piece of text, which must stand exactly once in its file."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

MANAGER = "manager/cotal_manager"
KEEPER = "manager/cotal_keeper"

ENGINE = "manager/tests/test_engine.py::test_"
KEEPERS = "manager/tests/test_keeper.py::test_"
RECONCILIATION = "smoke/test_reconciliation.py::test_"
FENCE = "smoke/test_stop_fence.py::test_"
CREDENTIALS = "smoke/test_credentials.py::test_"
CRASHES = "smoke/test_crashes.py::test_"
APPLY = "smoke/test_apply.py::test_"
ORDERING = "smoke/test_ordering.py::test_"
TERMINALS = "smoke/test_terminals.py::test_"
HEALTH = "smoke/test_health.py::test_"
HOSTS = "smoke/test_hosts.py::test_"
LOSS = "smoke/test_data_loss.py::test_"
ACCESS = "smoke/test_access.py::test_"
HISTORY = "smoke/test_history.py::test_"
JOURNAL = "smoke/test_journal.py::test_"
JOURNAL_LADDER = "smoke/test_journal_ladder.py::test_"
JOBS = "smoke/test_jobs.py::test_"
QUEUES = "smoke/test_queues.py::test_"
WORK = "manager/tests/test_work.py::test_"
TASKS = "smoke/test_tasks.py::test_"
TASK_LADDER = "smoke/test_task_ladder.py::test_"
MIGRATIONS = "smoke/test_migrations.py::test_"
SIMULATION = "smoke/test_simulation.py::test_fifty_seeds_stay_safe_and_converge[0]"
THREE_HOSTS = "smoke/test_simulation.py::test_eight_seeds_on_three_hosts_stay_safe_and_converge[0]"


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    old: str
    new: str
    check: str


MUTANTS = [
    Mutant(
        "no-fresh-read-before-a-retry",
        f"{MANAGER}/redrive/attempt.py",
        "finding = await self._examine(key)",
        "finding = self.last = (self._ledger.unresolved(key) and self.last) or await self._examine(key)",
        ENGINE + "a_retry_reads_afresh_and_does_nothing_if_the_work_is_done",
    ),
    Mutant(
        "a-retry-crosses-incarnations",
        f"{MANAGER}/redrive/attempt.py",
        "if bound and finding.incarnation != trouble.bound_to:",
        "if False:",
        RECONCILIATION + "a_row_changed_between_attempts_is_refused",
    ),
    Mutant(
        "no-single-flight",
        f"{MANAGER}/redrive/engine.py",
        "        elif flight is not None:\n",
        "        elif flight is not None:\n            self._tasks.start_soon(self._attempts.run, key)\n",
        RECONCILIATION + "simultaneous_triggers_cost_one_attempt",
    ),
    Mutant(
        "a-late-trigger-is-lost",
        f"{MANAGER}/redrive/engine.py",
        "flight.triggered = True",
        "pass",
        ENGINE + "a_trigger_after_the_read_began_earns_one_more_pass",
    ),
    Mutant(
        "a-sweep-refills-the-budget",
        f"{MANAGER}/reconcile/sweep.py",
        "self._engine.trigger(trouble.key)",
        "self._engine.rearm(trouble.key)",
        RECONCILIATION + "a_permanent_failure_stops_at_four_until_it_is_given_a_fresh_budget",
    ),
    Mutant(
        "a-failure-is-counted-as-a-success",
        f"{MANAGER}/reconcile/sweep.py",
        "tally.failed += 1",
        "tally.succeeded += 1",
        RECONCILIATION + "three_orphans_the_middle_failing_once",
    ),
    Mutant(
        "a-failed-cleanup-frees-the-name",
        f"{KEEPER}/errand.py",
        "if status.code else None",
        "if False else None",
        RECONCILIATION + "three_orphans_the_middle_failing_once",
    ),
    Mutant(
        "a-foreign-freeze-is-forced",
        f"{MANAGER}/lifecycle/planner.py",
        "if slot.foreign_freeze is not None:",
        "if False:",
        RECONCILIATION + "a_held_slot_is_refused_foreign_and_nothing_is_revoked",
    ),
    Mutant(
        "a-siblings-slot-is-retired",
        f"{MANAGER}/lifecycle/planner.py",
        "if slot.instance != self.instance:",
        "if False:",
        RECONCILIATION + "another_instances_slots_and_an_adopted_live_agent_are_untouched",
    ),
    Mutant(
        "a-missing-spec-justifies-a-kill",
        f"{MANAGER}/lifecycle/planner.py",
        "return RebuildSpec(slot)",
        "return _retire(slot, Cause.STOPPED)",
        CRASHES + "a_store_lost_under_a_running_manager_heals_and_undoes_no_revocation",
    ),
    Mutant(
        "a-silent-keeper-means-a-lost-seat",
        f"{MANAGER}/lifecycle/planner.py",
        "    if isinstance(seat, NoAnswer):\n        return CannotTell()",
        "    if isinstance(seat, NoAnswer):\n        seat = None",
        SIMULATION,
    ),
    Mutant(
        "eviction-is-not-verified",
        f"{MANAGER}/trust/revoker.py",
        "survey = await self._servers.survey(excused)",
        "survey = Survey(frozenset(listed.actors), frozenset())",
        CREDENTIALS + "an_unverified_revocation_fails_the_attempt_and_keeps_the_name",
    ),
    Mutant(
        "a-connection-that-survives-a-push-is-ignored",
        f"{MANAGER}/trust/revoker.py",
        "if not accepted and not connected:",
        "if not accepted:",
        SIMULATION,
    ),
    Mutant(
        "a-rolled-back-list-undoes-revocations",
        f"{MANAGER}/trust/revoker.py",
        "if row is None or row.issued_at < self._newest_seen:",
        "if row is None:",
        CRASHES + "a_revocation_list_that_was_rolled_back_undoes_no_revocation",
    ),
    Mutant(
        "a-forged-credential-is-renewed",
        f"{MANAGER}/trust/credentials.py",
        "if not self._keys.agents.has_signed(creds.jwt):",
        "if False:",
        CREDENTIALS + "a_credential_file_that_the_agent_has_widened_is_not_signed_again",
    ),
    Mutant(
        "the-service-may-publish-anywhere",
        f"{MANAGER}/trust/links.py",
        'Key(Kind.USER), inboxes, ">")',
        'Key(Kind.USER), ">", ">")',
        CREDENTIALS + "a_reply_subject_cannot_make_the_manager_overwrite_a_row",
    ),
    Mutant(
        "a-lost-acknowledgement-is-not-read-back",
        f"{MANAGER}/store/table.py",
        "if present.data == data:",
        "if False:",
        "smoke/test_broker_faults.py::test_a_lost_acknowledgement_of_any_write_costs_no_agent",
    ),
    Mutant(
        "the-seat-is-forgotten-before-the-row-has-its-exit",
        f"{MANAGER}/reconcile/retire.py",
        "        slot = await _end_and_revoke(case, slot)\n",
        "        slot = await _end_and_revoke(case, slot)\n        await forget_seat(case, slot.lifecycle_uid)\n",
        "smoke/test_crash_ladder.py::test_retirement[write-progress-before]",
    ),
    Mutant(
        "a-finished-job-is-forgotten-before-its-row-is-on-disk",
        f"{MANAGER}/reconcile/retire.py",
        "await case.ports.make_durable()",
        "pass",
        SIMULATION,
    ),
    Mutant(
        "a-seat-left-by-a-crash-is-never-released",
        f"{MANAGER}/lifecycle/planner.py",
        "return ReleaseSeat(seat) if",
        "return Leave() if",
        "smoke/test_crash_ladder.py::test_retirement[write-retired-after]",
    ),
    Mutant(
        "stop-does-not-drain",
        f"{MANAGER}/redrive/gate.py",
        "            await self._drained.wait()\n",
        "            return []\n",
        FENCE + "stop_waits_for_an_admitted_retirement",
    ),
    Mutant(
        "the-fence-is-not-checked-between-aliases",
        f"{MANAGER}/reconcile/sweep.py",
        "            with self._gate.waiting():\n                for alias in aliases or ():\n                    await self._places.acquire()\n                    flights.start_soon(self._drive, alias, tally)\n",
        "            for alias in aliases or ():\n                async with self._places:\n                    await self._engine._attempts.run(alias)\n",
        FENCE + "stop_starts_no_later_retirement_and_refuses_sweeps_and_commands",
    ),
    Mutant(
        "the-gate-admits-after-stop",
        f"{MANAGER}/redrive/gate.py",
        "        if self._closed:\n            raise Fenced\n",
        "",
        ENGINE + "the_drain_waits_for_an_admitted_attempt_and_admits_no_other",
    ),
    Mutant(
        "registration-after-stop",
        f"{MANAGER}/daemon.py",
        "                    work.cancel_scope.cancel()\n",
        "                    self._gate._closed = False\n                    late = Service(self._claim.identity, self._links.service, self._gate, work, [], None)\n                    work.start_soon(late.run)\n                    await late.registered.wait()\n                    work.cancel_scope.cancel()\n",
        FENCE + "start_up_cannot_register_after_stop",
    ),
    Mutant(
        "the-sweep-is-awaited-before-serving",
        f"{MANAGER}/daemon.py",
        "fleet.sweeper.start(SweepKind.STARTUP)",
        "await self._keeper.wait_until_adopted(); await fleet.sweeper.sweep_now()",
        RECONCILIATION + "status_answers_while_later_orphans_are_still_active",
    ),
    Mutant(
        "a-contract-changes-without-a-revision",
        "contracts/cotal/models/status.py",
        "    uptime_ms: Count\n",
        "    uptime_ms: float\n",
        "contracts/tests/test_revisions.py::test_the_models_match_the_newest_revision",
    ),
    Mutant(
        "a-late-start-lands",
        f"{KEEPER}/keeper.py",
        "if uid in self._ended:",
        "if False:",
        KEEPERS + "a_late_start_cannot_land_after_an_end",
    ),
    Mutant(
        "an-old-epoch-is-obeyed",
        f"{KEEPER}/keeper.py",
        "if epoch is None or epoch < self._epoch:",
        "if epoch is None:",
        KEEPERS + "an_older_epoch_is_refused_once_a_newer_one_has_spoken",
    ),
    Mutant(
        "a-reused-pid-is-signalled",
        f"{KEEPER}/procfs.py",
        " and present.birth == process.birth",
        "",
        KEEPERS + "a_process_that_merely_has_the_same_pid_is_not_signalled",
    ),
    Mutant(
        "descendants-without-the-mark-escape",
        f"{KEEPER}/trees.py",
        "if any(trees.values()):",
        "if False:",
        KEEPERS + "ending_a_seat_ends_every_kind_of_descendant_and_no_neighbour[False]",
    ),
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
    Mutant(
        "silence-alone-moves-an-agent",
        f"{MANAGER}/lifecycle/census.py",
        "if owner.evicted or slot.left_on is not None:",
        "if True:",
        HOSTS + "an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus",
    ),
    Mutant(
        "a-live-host-is-evicted",
        f"{MANAGER}/service/maintenance.py",
        "        await self._await_expiry(request.name, instance)\n",
        "",
        HOSTS + "silence_alone_moves_nothing_and_an_evicted_host_ends_its_copies",
    ),
    Mutant(
        "a-takeovers-revocation-expires",
        f"{MANAGER}/reconcile/takeover.py",
        "slot.actor, UNTIL_ITS_HOST_RETURNS,",
        "slot.actor, None,",
        HOSTS + "an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus",
    ),
    Mutant(
        "a-returning-host-keeps-its-copy",
        f"{MANAGER}/lifecycle/planner.py",
        "return None if revoked is None else Disown(seat)",
        "return None",
        HOSTS + "a_manager_that_wakes_after_a_takeover_has_its_write_refused",
    ),
    Mutant(
        "a-dead-evictor-is-waited-for",
        f"{MANAGER}/lifecycle/census.py",
        "if owner.evicted or slot.left_on is not None:",
        "if owner.evicted:",
        HOSTS + "an_evictor_that_dies_halfway_is_finished_by_another[write-takeover-after]",
    ),
    Mutant(
        "a-silent-server-counts-as-verified",
        f"{MANAGER}/trust/roster.py",
        "self._names - set(excused)",
        "frozenset()",
        "smoke/test_cluster.py::test_a_frozen_node_leaves_a_retirement_unverified_and_its_host_can_be_evicted",
    ),
    Mutant(
        "launches-go-on-after-a-loss",
        f"{MANAGER}/reconcile/placer.py",
        "if loss is None or not loss.awaiting or self._directory.census.alone:",
        "if True:",
        LOSS + "a_wiped_store_is_rebuilt_and_nothing_launches_until_every_host_has_spoken",
    ),
    Mutant(
        "a-rollback-goes-unnoticed",
        f"{MANAGER}/store/lease.py",
        "if ours and row.beat < last.beat",
        "if False",
        LOSS + "a_broker_restored_from_an_older_copy_kills_and_doubles_nothing[restart]",
    ),
    Mutant(
        "revocations-go-back-with-the-store",
        f"{MANAGER}/trust/revoker.py",
        "for actor, until in self.listed.items():",
        "for actor, until in {}.items():",
        LOSS + "a_broker_restored_from_an_older_copy_kills_and_doubles_nothing[stay]",
    ),
    Mutant(
        "a-read-only-operator-may-call-anything",
        f"{MANAGER}/service/trustees.py",
        "admin = request.role is Role.ADMIN",
        "admin = True",
        ACCESS + "the_broker_keeps_a_read_only_operator_from_changing_or_reading_secrets",
    ),
    Mutant(
        "a-replicated-store-on-2.9",
        f"{MANAGER}/trust/links.py",
        "if replicas > 1 and numbers < (2, 10):",
        "if False:",
        "smoke/test_cluster.py::test_a_replicated_store_needs_2_10",
    ),
    Mutant(
        "simulated-takeover-before-expiry",
        f"{MANAGER}/lifecycle/census.py",
        "if owner is None or not owner.expired:",
        "if owner is None:",
        THREE_HOSTS,
    ),
    Mutant(
        "simulated-takeover-for-silence-alone",
        f"{MANAGER}/lifecycle/census.py",
        "if owner.evicted or slot.left_on is not None:",
        "if True:",
        THREE_HOSTS,
    ),
    Mutant(
        "simulated-old-copy-skips-cleanup",
        f"{MANAGER}/reconcile/takeover.py",
        "if origin is not None and origin.launch.cleanup is not None and not skip_cleanup:",
        "if False:",
        THREE_HOSTS,
    ),
    Mutant(
        "a-takeover-reruns-a-job",
        f"{MANAGER}/reconcile/takeover.py",
        "Cause.ABANDONED if unproven else slot.cause",
        "slot.cause",
        HOSTS + "a_job_that_may_have_started_is_not_run_again_by_a_takeover",
    ),
    Mutant(
        "a-spent-eviction-holds-again",
        f"{MANAGER}/hosts/directory.py",
        "await self._clear_spent_evictions(registry)",
        "pass",
        LOSS + "a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed",
    ),
    Mutant(
        "a-removed-host-keeps-its-agents",
        f"{MANAGER}/lifecycle/planner.py",
        "and census.removed and",
        "and False and",
        LOSS + "a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed",
    ),
    Mutant(
        "stale-rows-end-a-reused-name",
        f"{MANAGER}/reconcile/repair.py",
        "and _name_was_reused(case.slot, slot)",
        "and False",
        LOSS + "rows_of_an_earlier_use_of_a_name_do_not_end_its_agent",
    ),
    Mutant(
        "a-drain-restarts-what-was-stopped",
        f"{MANAGER}/lifecycle/intents.py",
        "(spec.desired, spec.run) != (Desired.RUNNING, slot.run)",
        "False",
        HOSTS + "a_drain_starts_nothing_that_was_stopped_or_has_finished_meanwhile",
    ),
    Mutant(
        "a-listing-misses-a-purge",
        f"{MANAGER}/store/scan.py",
        "len(self._values) + self._new_in(written) != state.messages",
        "False",
        "smoke/test_stand_ins.py::test_each_scan_shows_every_change_since_the_last_and_needs_no_new_consumer",
    ),
    Mutant(
        "an-orphan-passes-for-a-leader",
        f"{KEEPER}/trees.py",
        " and children <= self._leaders.keys()",
        "",
        KEEPERS + "a_restart_waits_until_the_last_runs_leftovers_are_gone",
    ),
    Mutant(
        "status-hides-prepared-only-entries",
        f"{MANAGER}/journal/journal.py",
        "prepared_only=states[State.PREPARED]",
        "prepared_only=0",
        JOURNAL_LADDER + "capture_that_only_a_read_can_settle[write-hold-after-True]",
    ),
    Mutant(
        "verify-ignores-drift",
        f"{MANAGER}/journal/audit.py",
        "if why := trace.drift(kept_after):",
        "if why := None:",
        JOURNAL + "an_edit_from_outside_is_drift_and_stays_so_when_it_is_put_back",
    ),
    Mutant(
        "bytes-put-back-pass-for-the-original",
        f"{MANAGER}/journal/parity.py",
        "self._aside.pop(entries.split(mark)[0], None)",
        'self._aside.pop(next((k for k in self._aside if k[:16] == mark[:16]), ""), None)',
        JOURNAL + "an_edit_from_outside_is_drift_and_stays_so_when_it_is_put_back",
    ),
    Mutant(
        "trimming-excuses-any-row",
        f"{MANAGER}/journal/audit.py",
        "(await self.written_at(alias) or edge) <= edge",
        "True",
        JOURNAL + "parity_holds_after_retention_and_drift_still_shows[default]",
    ),
    Mutant(
        "a-replay-counts-as-a-delivery",
        f"{MANAGER}/journal/drain.py",
        "self.replayed += len",
        "self.delivered += len",
        JOURNAL + "a_delivery_whose_receipt_was_lost_is_a_replay",
    ),
    Mutant(
        "a-drain-trusts-its-own-cursor",
        f"{MANAGER}/journal/drain.py",
        "last.batch.cursor.is_past(self.bookmark.place.cursor)",
        "False",
        JOURNAL_LADDER + "drain[deliver-after-4-5]",
    ),
    Mutant(
        "an-overwritten-entry-is-guessed",
        f"{MANAGER}/journal/entries.py",
        "return State.UNPROVED, 0",
        "return State.COMMITTED, 0",
        JOURNAL + "an_entry_whose_row_was_overwritten_is_unproved",
    ),
    Mutant(
        "a-write-destroys-an-entrys-proof",
        f"{MANAGER}/journal/scribe.py",
        "self._learn(alias, mark)\n",
        "pass\n",
        JOURNAL_LADDER
        + "capture_whose_row_is_written_again_before_any_drain[write-terminalizing-after]",
    ),
    Mutant(
        "an-unanswered-write-is-abandoned",
        f"{MANAGER}/journal/scribe.py",
        "isinstance(error, Conflict) and not isinstance(error, Overtaken)",
        "True",
        SIMULATION,
    ),
    Mutant(
        "a-rewrite-leaves-an-entry",
        f"{MANAGER}/journal/scribe.py",
        "if entries.changes_nothing(before, after):",
        "if False:",
        HISTORY + "a_retry_that_changes_nothing_leaves_no_entry_and_is_no_drift",
    ),
    Mutant(
        "any-revision-rolls-back",
        f"{MANAGER}/journal/journal.py",
        "if revision != before.revision and",
        "if False and",
        JOURNAL + "a_rollback_archives_what_is_pending_and_the_fleet_keeps_working",
    ),
    Mutant(
        "a-restore-continues-the-lineage",
        f"{MANAGER}/service/backups.py",
        'await self._journal.bootstrap("as a backup was restored", asked.get())',
        "pass",
        JOURNAL + "a_restore_into_another_fleet_begins_a_lineage",
    ),
    Mutant(
        "a-full-disk-blocks-a-stop",
        f"{KEEPER}/outbox.py",
        "            return None\n\n    def prepare",
        "            raise\n\n    def prepare",
        HISTORY + "a_full_disk_blocks_no_stop_and_leaves_a_gap_also_across_a_crash",
    ),
    Mutant(
        "a-queue-admits-one-too-many",
        f"{MANAGER}/work/line.py",
        "< queue.limit",
        "<= queue.limit",
        QUEUES + "overlap_stays_within_the_limit_on_two_hosts_through_manager_kills",
    ),
    Mutant(
        "a-place-is-freed-before-retirement-ends",
        f"{MANAGER}/work/shards.py",
        "and not slot.taken and slot.cause is not Cause.INTERRUPTED",
        "and slot.cause is not None",
        QUEUES + "a_stuck_retirement_keeps_its_place_and_shows_its_remedy",
    ),
    Mutant(
        "the-sweep-leaves-runs-alone",
        f"{MANAGER}/work/dispatcher.py",
        "fleet.sweeper.also.append(self._sweep)",
        "pass",
        QUEUES
        + "a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep[write-retired-after]",
    ),
    Mutant(
        "a-cancellation-leaves-the-slot-open",
        f"{MANAGER}/work/docket.py",
        "await self.cases[index].write_slot(slot, self.ending.asked if self.ending else None)",
        "self.cases[index].slot = slot; await self._record([index], print); await self.queues.change(self.queue, lambda q: line.leave(q, self.id, [index], []))",
        QUEUES + "a_launch_that_is_under_way_cannot_land_after_its_cancellation",
    ),
    Mutant(
        "a-head-displaces-other-keys",
        f"{MANAGER}/work/line.py",
        " and old.key == new.key",
        "",
        JOBS + "a_new_head_cancels_only_its_own_keys_older_runs",
    ),
    Mutant(
        "one-success-opens-the-gate",
        f"{MANAGER}/work/shards.py",
        "if o is not Outcome.SUCCEEDED), Outcome.SUCCEEDED)",
        "), Outcome.SUCCEEDED)",
        WORK + "the_gate_opens_only_if_every_expected_shard_succeeded[succeeded-lost]",
    ),
    Mutant(
        "a-halted-job-runs-again",
        f"{MANAGER}/lifecycle/planner.py",
        "return slot.cause is Cause.INTERRUPTED",
        "return slot.cause in (Cause.INTERRUPTED, Cause.HALTED)",
        JOBS + "the_gate_names_each_shard_that_did_not_succeed",
    ),
    Mutant(
        "a-crash-ends-a-job-that-has-begun",
        f"{MANAGER}/lifecycle/planner.py",
        "(census.rebuilding or slot.job is not None)",
        "census.rebuilding",
        QUEUES
        + "a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep[write-active-before]",
    ),
    Mutant(
        "an-agent-gives-a-job-more-than-it-has",
        f"{MANAGER}/work/rights.py",
        "    if beyond:",
        "    if False:",
        JOBS + "an_agent_submits_as_itself_and_with_no_more_rights_than_it_has",
    ),
    Mutant(
        "a-drain-fills-the-brokers-disk",
        f"{MANAGER}/journal/drain.py",
        "self.check_room()",
        "pass",
        JOURNAL + "nothing_is_delivered_onto_a_brokers_disk_that_is_nearly_full",
    ),
    Mutant(
        "a-host-rests-on-a-spec-that-another-changed",
        f"{MANAGER}/reconcile/reconciler.py",
        "census.alone and not census.rebuilding",
        "True",
        QUEUES + "a_cancellation_reaches_a_shard_that_another_host_is_launching",
    ),
    Mutant(
        "overlapping-scopes-are-both-held",
        f"{MANAGER}/backlog/rules.py",
        "for other in held if task.scopes else ():",
        "for other in ():",
        TASKS + "racing_claims_over_two_hosts_have_one_winner",
    ),
    Mutant(
        "a-reservation-is-overlooked",
        f"{MANAGER}/backlog/claims.py",
        "        for reservation in pending:\n",
        "        for reservation in (pending := []):\n",
        TASK_LADDER + "a_retirement_or_a_rival_finishes_a_claim_that_was_only_reserved[rival]",
    ),
    Mutant(
        "an-earlier-epoch-completes",
        f"{MANAGER}/backlog/rules.py",
        "elif request.epoch not in (None, claim.epoch):",
        "elif False:",
        TASKS + "an_earlier_epoch_or_a_lapsed_lease_cannot_complete_or_renew",
    ),
    Mutant(
        "a-restart-keeps-its-claims",
        f"{MANAGER}/backlog/rules.py",
        "None if slot.launch.resumes else restarts",
        "None",
        TASKS + "a_crash_restart_releases_unless_the_agent_resumes[True-None]",
    ),
    Mutant(
        "retirement-releases-no-task",
        f"{MANAGER}/backlog/upkeep.py",
        "ports.releases.append(claims.release_lifecycle)",
        "pass",
        TASKS + "release_is_a_step_of_retirement_and_a_review_excludes_its_author",
    ),
    Mutant(
        "an-author-reviews-itself",
        f"{MANAGER}/backlog/rules.py",
        "if task.excludes == peer.alias:",
        "if False:",
        TASKS + "release_is_a_step_of_retirement_and_a_review_excludes_its_author",
    ),
    Mutant(
        "a-repeated-completion-is-refused",
        f"{MANAGER}/backlog/rules.py",
        "if task.state is State.DONE and has_given_up(task, peer, request):",
        "if False:",
        TASKS + "a_repeated_request_writes_nothing",
    ),
    Mutant(
        "a-crash-loses-a-successor",
        f"{MANAGER}/backlog/upkeep.py",
        "                await self.deliver(task)\n",
        "                pass\n",
        TASK_LADDER + "a_completion_makes_each_successor_once[write-done-after]",
    ),
    Mutant(
        "a-silent-peer-coordinates",
        f"{MANAGER}/service/tasks.py",
        "[peer.alias for peer in live if any(map(peer.made, claims))]",
        "[claim.alias for claim in claims]",
        TASKS + "a_silent_hosts_claims_stay_until_it_is_evicted",
    ),
    Mutant(
        "a-migration-runs-again",
        f"{MANAGER}/store/migrations.py",
        "(end := await store.migrations.read(migration.id)).row is None:",
        "(end := await store.migrations.read(migration.id)):",
        MIGRATIONS + "a_preview_writes_nothing_and_a_repeat_or_an_older_manager_reopens_nothing",
    ),
]
