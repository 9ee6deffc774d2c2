"""Faults in `features/history/`."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

HISTORY = "smoke/features/history/test_history.py::test_"
INCIDENTS = "smoke/features/history/test_incidents.py::test_"
INCIDENT_LADDER = "smoke/features/history/test_incident_ladder.py::test_"
JOURNAL = "smoke/features/history/test_journal.py::test_"
JOURNAL_LADDER = "smoke/features/history/test_journal_ladder.py::test_"
MESSAGE_SIZE = "smoke/store/test_message_size.py::test_"
SIMULATION = "smoke/simulation/test_simulation.py::test_"

MUTANTS = [
    Mutant(
        "batches-ignore-the-brokers-limit",
        f"{MANAGER}/features/history/stream.py",
        "min(await self._stream.link.room(), _MAX_BATCH_BYTES)",
        "_MAX_BATCH_BYTES",
        MESSAGE_SIZE + "the_history_is_delivered_in_batches_that_the_broker_carries",
    ),
    Mutant(
        "entries-go-to-a-history-that-cannot-be-read",
        f"{MANAGER}/features/history/journal.py",
        "if await self._history.is_unreadable(extent):",
        "if False:",
        JOURNAL + "entries_wait_while_the_broker_cannot_read_the_history",
    ),
    Mutant(
        "verify-ignores-drift",
        f"{MANAGER}/features/history/audit.py",
        "if why := trace.drift(kept_after):",
        "if why := None:",
        JOURNAL + "an_edit_from_outside_is_drift_and_stays_so_when_it_is_put_back",
    ),
    Mutant(
        "trimming-excuses-any-row",
        f"{MANAGER}/features/history/audit.py",
        "(await self.written_at(key) or edge) <= edge",
        "True",
        JOURNAL + "an_edit_shows_when_retention_has_left_no_event_to_date_it_by",
    ),
    Mutant(
        "a-restore-continues-the-lineage",
        f"{MANAGER}/features/history/commands.py",
        'await self.journal.bootstrap("as a backup was restored", asked.get())',
        "pass",
        JOURNAL + "a_restore_into_another_fleet_begins_a_lineage",
    ),
    Mutant(
        "a-replay-counts-as-a-delivery",
        f"{MANAGER}/features/history/drain.py",
        "self.replayed += len",
        "self.delivered += len",
        JOURNAL + "a_delivery_whose_receipt_was_lost_is_a_replay",
    ),
    Mutant(
        "a-drain-trusts-its-own-cursor",
        f"{MANAGER}/features/history/drain.py",
        "last.batch.cursor.is_past(self.bookmark.position.cursor)",
        "False",
        JOURNAL_LADDER + "drain[deliver-after-4-5]",
    ),
    Mutant(
        "a-drain-fills-the-brokers-disk",
        f"{MANAGER}/features/history/drain.py",
        "self.check_room()",
        "pass",
        JOURNAL + "nothing_is_delivered_onto_a_brokers_disk_that_is_nearly_full",
    ),
    Mutant(
        "an-overwritten-entry-is-guessed",
        f"{MANAGER}/features/history/entries.py",
        "return EntryState.UNPROVED, 0",
        "return EntryState.COMMITTED, 0",
        JOURNAL + "an_entry_whose_row_was_overwritten_is_unproved",
    ),
    Mutant(
        "status-hides-prepared-only-entries",
        f"{MANAGER}/features/history/journal.py",
        "prepared_only=states[EntryState.PREPARED]",
        "prepared_only=0",
        JOURNAL_LADDER + "capture_that_only_a_read_can_settle[write-hold-after-True]",
    ),
    Mutant(
        "any-revision-rolls-back",
        f"{MANAGER}/features/history/journal.py",
        "if revision != before.revision and",
        "if False and",
        JOURNAL + "a_rollback_archives_what_is_pending_and_the_fleet_keeps_working",
    ),
    Mutant(
        "a-write-id-passes-for-a-revision",
        f"{MANAGER}/features/history/entries.py",
        'mark.partition("@")',
        'mark.rpartition("@")',
        "manager/tests/features/history/test_entries.py::"
        "test_an_unproved_write_whose_id_is_all_digits_is_no_missing_row",
    ),
    Mutant(
        "bytes-put-back-pass-for-the-original",
        f"{MANAGER}/features/history/parity.py",
        "self._unlinked.pop(entries.split(mark)[0], None)",
        'self._unlinked.pop(next((k for k in self._unlinked if k[:16] == mark[:16]), ""), None)',
        JOURNAL + "an_edit_from_outside_is_drift_and_stays_so_when_it_is_put_back",
    ),
    Mutant(
        "a-write-destroys-an-entrys-proof",
        f"{MANAGER}/features/history/slot_writer.py",
        "self._commit_proven(alias, mark)\n",
        "pass\n",
        JOURNAL_LADDER
        + "capture_whose_row_is_written_again_before_any_drain[write-terminalizing-after]",
    ),
    Mutant(
        "an-unanswered-write-is-abandoned",
        f"{MANAGER}/features/history/slot_writer.py",
        "isinstance(error, Conflict | NoLease) and not isinstance(error, Overtaken)",
        "True",
        SIMULATION + "fifty_seeds_stay_safe_and_converge[0]",
    ),
    Mutant(
        "a-rewrite-leaves-an-entry",
        f"{MANAGER}/features/history/slot_writer.py",
        "if entries.changes_nothing(before, after):",
        "if False:",
        HISTORY + "a_retry_that_changes_nothing_leaves_no_entry_and_is_no_drift",
    ),
    Mutant(
        "a-failed-job-is-a-failed-agent",
        f"{MANAGER}/features/history/entries.py",
        "retired.job is not None or was_asked",
        "was_asked",
        INCIDENTS + "only_an_end_that_is_bad_unasked_and_final_is_a_failure",
    ),
    Mutant(
        "a-stop-is-a-failure",
        f"{MANAGER}/features/history/entries.py",
        "or was_asked or",
        "or",
        INCIDENTS + "only_an_end_that_is_bad_unasked_and_final_is_a_failure",
    ),
    Mutant(
        "an-oversized-event-blocks-the-rest",
        f"{MANAGER}/features/history/drain.py",
        "cut_to_fit(fields or _damage(), largest)",
        "cut_to_fit(fields or _damage(), 1 << 30)",
        MESSAGE_SIZE + "an_event_too_large_for_the_broker_is_cut_and_holds_up_no_other",
    ),
    Mutant(
        "a-cut-change-is-drift",
        f"{MANAGER}/features/history/parity.py",
        'self._folded.update(step.get("omitted", ()))',
        "pass",
        "manager/tests/features/history/test_entries.py"
        "::test_a_change_that_was_cut_from_an_entry_is_no_drift",
    ),
    Mutant(
        "a-new-manager-repeats-a-stuck-name",
        f"{MANAGER}/features/history/stuck_names.py",
        "_read_notes(self._folder)",
        "{}",
        INCIDENTS + "a_stuck_name_is_recorded_once_for_each_episode",
    ),
    Mutant(
        "a-repeat-gets-another-id",
        "contracts/cotal/chronicle.py",
        'fields["once"]))',
        'fields["at"]))',
        INCIDENT_LADDER + "a_stuck_name[record-stuck-after-2]",
    ),
    Mutant(
        "every-host-records-a-lost-one",
        f"{MANAGER}/features/history/lost_hosts.py",
        "isinstance(row, LostHostRow) and row.silence == silence",
        "False",
        INCIDENTS + "a_lost_host_is_recorded_once_in_the_fleet",
    ),
    Mutant(
        "a-host-that-was-shut-down-is-lost",
        f"{MANAGER}/features/history/lost_hosts.py",
        "lease is None or lease.released",
        "lease is None",
        INCIDENTS + "a_host_that_was_shut_down_is_not_lost",
    ),
    Mutant(
        "a-follower-is-not-woken",
        f"{MANAGER}/features/history/stream.py",
        "await nats.publish(subjects.history_has_grown(self._space))",
        "await nats.flush()",
        HISTORY + "a_follower_is_woken_by_a_delivery",
    ),
    Mutant(
        "each-crash-is-a-crash-loop",
        f"{KEEPER}/restarts.py",
        "self.crashes == LOOP_CRASHES",
        "self.crashes >= LOOP_CRASHES",
        INCIDENTS + "a_crash_loop_is_recorded_once_with_no_manager_and_across_keepers",
    ),
    Mutant(
        "each-restart-is-not-ready-anew",
        f"{KEEPER}/restarts.py",
        "self.was_overdue and not seat.ready",
        "False",
        INCIDENTS + "an_agent_that_is_never_ready_fails_once_whatever_its_restarts",
    ),
    Mutant(
        "a-first-idle-ends-a-turn",
        f"{KEEPER}/status_tracker.py",
        "kept.turns > kept.ended_turns",
        "kept.turns >= kept.ended_turns",
        INCIDENTS + "an_idle_event_says_whether_and_how_it_ends_a_turn",
    ),
    Mutant(
        "a-question-quotes-a-secret",
        f"{KEEPER}/event_recorder.py",
        "text and masked(text, config.program.env)",
        "text",
        INCIDENTS + "no_value_of_a_variable_reaches_the_history",
    ),
    Mutant(
        "a-cut-secret-is-shown",
        f"{KEEPER}/masking.py",
        "list(_pieces(text))",
        "[]",
        "manager/tests/keeper/test_masking.py::test_no_cut_leaves_a_long_part_of_a_value",
    ),
    Mutant(
        "a-question-waits-for-all-exits",
        f"{KEEPER}/leaders.py",
        "if time.monotonic() >= yield_at:",
        "if False:",
        "manager/tests/keeper/test_mass_exits.py::test_a_question_does_not_wait_for_all_the_exits",
    ),
    Mutant(
        "an-unreaped-exit-misses-its-deadline",
        f"{KEEPER}/seat_supervisor.py",
        "self._services.trees.leaders.awaits_reaping(self._mark)",
        "False",
        "manager/tests/keeper/test_mass_exits.py"
        "::test_an_exit_that_waits_to_be_reaped_has_missed_no_deadline",
    ),
    Mutant(
        "a-stuck-lane-quotes-a-secret",
        f"{MANAGER}/features/lanes/briefing/briefer.py",
        "record_giving_up(masked)",
        "record_giving_up(why)",
        "smoke/features/lanes/test_lane_tools.py"
        "::test_the_event_of_a_stuck_lane_has_no_variable_that_its_tool_quoted[claude]",
    ),
    Mutant(
        "a-stop-during-a-renewal-is-a-lost-host",
        f"{MANAGER}/store/lease.py",
        "elif self._was_cut_short:",
        "elif False:",
        "manager/tests/store/test_lease.py"
        "::test_a_stop_in_the_middle_of_a_renewal_still_releases_the_lease[True]",
    ),
]
