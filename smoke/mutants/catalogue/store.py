"""Faults in `store/` and `nats_client.py`."""

from smoke.mutants.mutant import MANAGER, Mutant

BROKER_FAULTS = "smoke/reconcile/test_broker_faults.py::test_"
DELETED_STREAMS = "smoke/store/test_deleted_streams.py::test_"
DRAINING = "manager/tests/test_draining.py::test_"
FULL_DISK = "smoke/trust/test_full_disk.py::test_"
LOST_DATA = "smoke/simulation/interleavings/test_lost_data.py::test_"
LEASE_ROWS = "smoke/store/test_lease_rows.py::test_"
MESSAGE_SIZE = "smoke/store/test_message_size.py::test_"
MIGRATIONS = "smoke/store/test_migrations.py::test_"
NEWEST_SERVER = "smoke/features/cluster/test_newest_server.py::test_"
SHARED_READS = "smoke/store/test_shared_reads.py::test_"
STAND_INS = "smoke/simulation/test_stand_ins.py::test_"
TABLE = "manager/tests/store/test_table.py::test_"
TORN_STORE = "smoke/store/test_torn_store.py::test_"

MUTANTS = [
    Mutant(
        "a-drain-trusts-one-ping",
        "contracts/cotal/nats_client.py",
        "for _ in range(2):",
        "for _ in range(1):",
        DRAINING + "a_connection_that_is_drained_drops_no_message",
    ),
    Mutant(
        "a-tap-drains-as-the-stock-client-does",
        "contracts/cotal/caller.py",
        "return FlushingClient()",
        "return FlushingClient.__base__()",
        DRAINING + "a_connection_that_is_drained_drops_no_message",
    ),
    Mutant(
        "an-agent-drains-as-the-stock-client-does",
        "contracts/cotal/agent.py",
        "class Connection(FlushingClient):",
        "class Connection(FlushingClient.__base__):",
        DRAINING + "a_connection_that_is_drained_drops_no_message",
    ),
    Mutant(
        "headers-take-no-room",
        f"{MANAGER}/nats_client.py",
        "len(payload) + _size_of(headers)",
        "len(payload)",
        MESSAGE_SIZE + "a_write_that_its_headers_make_too_large_is_refused_and_costs_no_connection",
    ),
    Mutant(
        "a-repair-drops-what-follows-a-hole",
        f"{MANAGER}/store/blocks.py",
        "offset = max(offset + 1, found.start() - 3)",
        "return",
        TORN_STORE + "after_any_tear_every_readable_row_is_there_and_new_writes_read_back",
    ),
    Mutant(
        "a-purged-row-comes-back",
        f"{MANAGER}/store/jetstream.py",
        "            revision = await self._mark_deleted(key, revision)\n",
        "",
        FULL_DISK + "what_was_removed_before_a_full_disk_stays_removed",
    ),
    Mutant(
        "the-lease-is-not-read-back",
        f"{MANAGER}/store/lease.py",
        "acquiring and not await self._reads_back(revision)",
        "False",
        TORN_STORE + "a_damaged_store_that_is_not_ours_to_repair_fails_status_and_nothing_spins",
    ),
    Mutant(
        "an-unreadable-lease-is-vacant",
        f"{MANAGER}/store/lease.py",
        "(isinstance(row, Lease) and self._may_replace(row))",
        "not isinstance(row, Lease) or self._may_replace(row)",
        LEASE_ROWS + "a_rival_that_renews_keeps_its_lease_whatever_the_row_holds[bad]",
    ),
    Mutant(
        "a-rollback-goes-unnoticed",
        f"{MANAGER}/store/lease.py",
        "if ours and row.beat < last.beat",
        "if False",
        "smoke/store/test_power_cuts.py::test_a_cut_that_takes_nothing_acknowledged_raises_no_alarm",
    ),
    Mutant(
        "a-second-loss-hides-the-first",
        f"{MANAGER}/store/lease.py",
        "self._loss_shown_by(row)) or self._loss",
        "self._loss_shown_by(row))",
        LOST_DATA + "a_loss_is_declared_again_if_a_second_one_takes_the_declaration",
    ),
    Mutant(
        "a-migration-runs-again",
        f"{MANAGER}/store/migrations.py",
        "if done is None:",
        "if True:",
        MIGRATIONS + "a_preview_writes_nothing_and_a_repeat_or_an_older_manager_reopens_nothing",
    ),
    Mutant(
        "a-repair-keeps-the-index",
        f"{MANAGER}/store/repair.py",
        "        file.unlink()\n    files.sync",
        "        pass\n    files.sync",
        TORN_STORE + "after_any_tear_every_readable_row_is_there_and_new_writes_read_back",
    ),
    Mutant(
        "a-repair-keeps-no-copy",
        f"{MANAGER}/store/repair.py",
        "[path, *derived])",
        "derived)",
        TORN_STORE + "a_block_whose_last_200_bytes_are_zeros_costs_only_those_writes",
    ),
    Mutant(
        "a-listing-misses-a-purge",
        f"{MANAGER}/store/scan.py",
        "written is None or not self._adds_up(written, state)",
        "written is None",
        STAND_INS + "each_scan_shows_every_change_since_the_last_and_needs_no_new_consumer",
    ),
    Mutant(
        "a-shared-read-trusts-the-copy",
        f"{MANAGER}/store/scan.py",
        "self._worth_confirming = await self._catch_up_exactly(len(subjects))",
        "pass",
        SHARED_READS + "a_shared_read_shows_every_earlier_write_and_deletion_by_anyone",
    ),
    Mutant(
        "a-shared-read-misses-a-deletion",
        f"{MANAGER}/store/scan.py",
        "if not is_whole or not self._adds_up(written, state):",
        "if not is_whole:",
        SHARED_READS + "a_shared_read_shows_every_earlier_write_and_deletion_by_anyone",
    ),
    Mutant(
        "a-shared-read-misses-a-write-that-was-replaced",
        f"{MANAGER}/store/scan.py",
        "if not is_whole or not self._adds_up(written, state):",
        "if not self._adds_up(written, state):",
        SHARED_READS + "a_write_that_is_replaced_while_it_is_fetched_is_not_skipped",
    ),
    Mutant(
        "a-shared-read-trusts-the-copy-of-another-store",
        f"{MANAGER}/store/scan.py",
        "last.stream_id == state.stream_id and ",
        "",
        SHARED_READS + "nothing_of_a_store_that_was_replaced_is_read",
    ),
    Mutant(
        "own-writes-outlive-their-store",
        f"{MANAGER}/store/scan.py",
        "self._own_writes = {}  # They",
        "pass  # They",
        SHARED_READS + "nothing_of_a_store_that_was_replaced_is_read",
    ),
    Mutant(
        "a-late-caller-shares-a-run-that-has-begun",
        f"{MANAGER}/concurrency.py",
        "                self._next = None\n                shared.outcome",
        "                shared.outcome",
        SHARED_READS + "a_read_does_not_share_a_look_that_began_before_it",
    ),
    Mutant(
        "a-loss-during-a-renewal-is-not-counted",
        f"{MANAGER}/bus.py",
        "if is_renewal and not self.connected:",
        "if False:",
        SHARED_READS + "a_connection_that_is_lost_while_it_is_replaced_counts_as_lost",
    ),
    Mutant(
        "a-stream-is-replaced-during-its-deletion",
        f"{MANAGER}/store/stream.py",
        "if self._has_existed:",
        "if False:",
        DELETED_STREAMS + "a_stream_that_is_replaced_during_its_deletion_keeps_its_files",
    ),
    Mutant(
        "a-busy-subject-fails-a-write",
        f"{MANAGER}/store/stream.py",
        "_BUSY = (10164, 10167)",
        "_BUSY = (10167,)",
        NEWEST_SERVER + "no_racing_command_or_write_fails_on_a_cluster_of_the_newest_server",
    ),
    Mutant(
        "a-busy-subject-is-taken-for-a-lost-race",
        f"{MANAGER}/store/stream.py",
        "if error.number == _WRONG_LAST_SEQUENCE:",
        "if error.number in (_WRONG_LAST_SEQUENCE, *_BUSY):",
        NEWEST_SERVER + "no_racing_command_or_write_fails_on_a_cluster_of_the_newest_server",
    ),
    Mutant(
        "a-lost-acknowledgement-is-not-read-back",
        f"{MANAGER}/store/table.py",
        "if present.data == data:",
        "if False:",
        BROKER_FAULTS + "a_lost_acknowledgement_of_any_write_costs_no_agent",
    ),
    Mutant(
        "a-prune-reaches-a-store-that-went-back",
        f"{MANAGER}/store/table.py",
        "self._guard.require()\n        self._recent.pop(",
        "self._recent.pop(",
        LOST_DATA + "a_prune_deletes_nothing_from_a_store_that_has_gone_back",
    ),
    Mutant(
        "a-row-is-written-without-the-lease",
        f"{MANAGER}/store/table.py",
        "        self._guard.require()\n        replaced,",
        "        replaced,",
        TABLE + "no_table_is_written_without_the_lease_but_those_that_come_before_it",
    ),
    Mutant(
        "a-write-is-sent-again-without-the-lease",
        f"{MANAGER}/store/table.py",
        "if self._guard.problem is not None:",
        "if False:",
        TABLE + "an_unanswered_write_is_not_sent_again_without_the_lease",
    ),
    Mutant(
        "an-unreadable-row-is-overwritten",
        f"{MANAGER}/store/table.py",
        "raise UnreadableRow(self._prefix + key, replaced)",
        "pass",
        TABLE + "a_row_that_cannot_be_read_is_not_overwritten",
    ),
    Mutant(
        "a-write-trusts-a-revision-from-before-a-loss",
        f"{MANAGER}/store/lease.py",
        "self.times_taken += acquiring",
        "pass",
        LOST_DATA + "a_write_does_not_replace_another_row_that_has_got_the_same_revision[unsent]",
    ),
    Mutant(
        "a-write-is-sent-again-over-another-row",
        f"{MANAGER}/store/table.py",
        "if _is_other_row(present, revision):",
        "if present.revision != revision:",
        LOST_DATA + "a_write_does_not_replace_another_row_that_has_got_the_same_revision[sent]",
    ),
    Mutant(
        "a-delete-trusts-a-revision-from-before-a-loss",
        f"{MANAGER}/store/table.py",
        "(key, revision):\n            return\n",
        "(key, revision):\n            pass\n",
        LOST_DATA + "a_write_does_not_replace_another_row_that_has_got_the_same_revision[unsent]",
    ),
    Mutant(
        "listed-names-are-cached",
        f"{MANAGER}/store/stream.py",
        "cache_strings=False",
        'cache_strings="keys"',
        "manager/tests/store/test_stream.py::test_the_names_in_a_listing_are_not_kept",
    ),
]
