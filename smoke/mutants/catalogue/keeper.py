"""Faults in the keeper."""

from smoke.mutants.mutant import KEEPER, Mutant

EVENTS = "manager/tests/keeper/test_events.py::test_"
KEEPERS = "manager/tests/keeper/test_keeper.py::test_"
SHARED = "manager/tests/keeper/test_shared_work.py::test_"
SEEMS_ALONE = SHARED + "the_stop_signal_reaches_more_than_a_leader_that_only_seems_alone"
STANDBY = "manager/tests/keeper/test_standby.py::test_"

MUTANTS = [
    Mutant(
        "a-manager-catches-up-before-a-waiting-start",
        f"{KEEPER}/starts.py",
        "self._services.loop.after(0, request.answer)",
        "request.answer()",
        EVENTS + "catching_up_waits_for_a_start_that_was_asked_for_before",
    ),
    Mutant(
        "a-seat-that-the-keeper-dropped-still-has-events",
        f"{KEEPER}/keeper.py",
        "other.abandon()",
        "other.forget()",
        EVENTS + "of_two_records_for_one_name_only_the_seat_that_is_kept_has_events",
    ),
    Mutant(
        "a-new-standby-begins-without-the-pidfds",
        f"{KEEPER}/standby_link.py",
        "            self.before_fork()\n",
        "",
        STANDBY + "an_exit_keeps_its_status_if_a_new_standby_reaps_it_before_the_keeper_looks",
    ),
    Mutant(
        "a-time-out-overtakes-the-second-of-two-exits",
        f"{KEEPER}/hook_process.py",
        "leaders.awaits_reaping(self._mark)",
        "False",
        "manager/tests/keeper/test_mass_exits.py"
        "::test_a_cleanup_that_ended_in_time_behind_another_exit_has_not_timed_out",
    ),
    Mutant(
        "a-full-keeper-has-no-room-for-a-new-standbys-pidfds",
        f"{KEEPER}/spawn.py",
        "max(newest + leaders.own_count, _PER_PROCESS * len(leaders.by_pid))",
        "newest",
        STANDBY + "a_keeper_that_is_full_of_agents_can_still_replace_its_standby",
    ),
    Mutant(
        "the-next-keeper-forgets-the-console-of-a-pipe",
        f"{KEEPER}/process_monitor.py",
        " or state.has_inherited(process_key)",
        "",
        SHARED + "a_status_that_came_through_a_pipe_outlasts_the_keeper",
    ),
    Mutant(
        "a-leaders-child-gets-no-stop-signal",
        f"{KEEPER}/trees.py",
        " or not procfs.is_childless(process)",
        "",
        f"{SEEMS_ALONE}[child]",
    ),
    Mutant(
        "a-threads-child-gets-no-stop-signal",
        f"{KEEPER}/procfs.py",
        "process.threads == 1 and ",
        "",
        f"{SEEMS_ALONE}[thread]",
    ),
    Mutant(
        "a-live-leaders-orphan-gets-no-stop-signal",
        f"{KEEPER}/trees.py",
        " and mark not in self._endings",
        "",
        f"{SEEMS_ALONE}[orphan]",
    ),
    Mutant(
        "a-damaged-record-is-only-patched",
        f"{KEEPER}/records.py",
        "if os.pread(fd, len(rest) + 1, _SECTOR_BYTES) != rest:",
        "if False:",
        SHARED + "a_damaged_record_is_written_anew_as_a_whole",
    ),
    Mutant(
        "an-answer-overtakes-its-history",
        f"{KEEPER}/event_recorder.py",
        "self._state.after_commit(self._write)",
        "self._loop.after(0, self._write)",
        SHARED + "a_start_is_in_the_outbox_before_it_is_answered",
    ),
    Mutant(
        "an-orphan-passes-for-a-leader",
        f"{KEEPER}/trees.py",
        "found if self._holds_no_orphan() else None",
        "found",
        KEEPERS + "a_restart_waits_until_the_last_runs_leftovers_are_gone",
    ),
    Mutant(
        "descendants-without-the-mark-escape",
        f"{KEEPER}/trees.py",
        "if any(trees.values()):",
        "if False:",
        KEEPERS + "ending_a_seat_ends_every_kind_of_descendant_and_no_neighbour[nothing]",
    ),
    Mutant(
        "a-reused-pid-is-signalled",
        f"{KEEPER}/procfs.py",
        " and present.birth == process.birth",
        "",
        KEEPERS + "a_process_that_merely_has_the_same_pid_is_not_signalled",
    ),
    Mutant(
        "an-old-epoch-is-obeyed",
        f"{KEEPER}/keeper.py",
        "if epoch is None or epoch < self._standing.epoch:",
        "if epoch is None:",
        KEEPERS + "an_older_epoch_is_refused_once_a_newer_one_has_spoken",
    ),
    Mutant(
        "a-late-start-lands",
        f"{KEEPER}/keeper.py",
        "if uid in self._ended:",
        "if False:",
        KEEPERS + "a_late_start_cannot_land_after_an_end",
    ),
    Mutant(
        "a-failed-cleanup-frees-the-name",
        f"{KEEPER}/hook_process.py",
        "if status.code else None",
        "if False else None",
        "smoke/reconcile/test_reconciliation.py::test_three_orphans_the_middle_failing_once",
    ),
    Mutant(
        "a-full-disk-blocks-a-stop",
        f"{KEEPER}/outbox.py",
        "            return None\n\n    def holds",
        "            raise\n\n    def holds",
        "smoke/features/history/test_history.py::test_a_full_disk_blocks_no_stop_and_leaves_a_gap_also_across_a_crash",
    ),
    Mutant(
        "a-process-that-was-put-down-counts-as-done",
        f"{KEEPER}/restarts.py",
        " or last_exit.cause is not None",
        "",
        "smoke/features/agents/test_health.py::test_failed_liveness_restarts_only_that_agent_even_with_no_manager",
    ),
    Mutant(
        "a-question-is-answered-twice",
        f"{KEEPER}/queries.py",
        " if offset > questions.answered_to",
        "",
        KEEPERS + "a_question_is_answered_once_however_often_it_is_rendered",
    ),
    Mutant(
        "unwritten-input-counts-as-delivered",
        f"{KEEPER}/input_writer.py",
        'self._abandon(late, "it is not reading its input")',
        "self._finish(late, None)",
        "smoke/features/terminals/test_terminals.py::test_input_that_is_not_read_fails_and_is_not_delivered_later",
    ),
    Mutant(
        "a-repeated-input-reaches-a-later-process",
        f"{KEEPER}/terminals.py",
        'if frame.get("process") not in (None, io.process_key):',
        "if False:",
        "smoke/features/terminals/test_terminals.py::test_a_repeat_never_reaches_a_later_process",
    ),
    Mutant(
        "a-repeated-input-is-typed-again",
        f"{KEEPER}/terminals.py",
        "{request.frame['input_id']}",
        "{time.monotonic()}",
        "smoke/features/terminals/test_terminals.py::test_input_is_delivered_once_across_a_manager_crash[after]",
    ),
    Mutant(
        "a-halting-keeper-says-that-it-serves",
        f"{KEEPER}/keeper.py",
        "halting=self._standing.halting,",
        "halting=False,",
        "smoke/reconcile/test_host_faults.py::test_launches_wait_for_a_keeper_that_is_shutting_down",
    ),
]
