"""Faults in `features/history/`."""

from smoke.mutants.mutant import MANAGER, Mutant

HISTORY = "smoke/features/history/test_history.py::test_"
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
]
