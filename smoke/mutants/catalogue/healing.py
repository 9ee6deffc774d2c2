"""Restarting the home's own server, repairing its store, and taking the lease."""

from smoke.mutants.mutant import MANAGER, Mutant

DISK = "smoke/trust/test_full_disk.py::test_"
TORN = "smoke/store/test_torn_store.py::test_"
LEASE = "smoke/store/test_lease_rows.py::test_"
LEAVING = "smoke/features/cluster/test_leaving.py::test_"
ANY_TEAR = TORN + "after_any_tear_every_readable_row_is_there_and_new_writes_read_back"

MUTANTS = [
    Mutant(
        "only-a-lost-link-starts-the-server",
        f"{MANAGER}/trust/supervisor.py",
        "                self._start_if_down()\n",
        "",
        DISK + "a_cluster_hosts_own_server_is_back_each_time_that_it_dies",
    ),
    Mutant(
        "a-silent-server-is-killed",
        f"{MANAGER}/trust/supervisor.py",
        "            self._silent = True\n            return None",
        "            self._silent = True\n            return Fault.HUNG",
        DISK + "a_server_that_stalls_and_goes_on_is_not_ended",
    ),
    Mutant(
        "a-working-server-counts-as-hung",
        f"{MANAGER}/trust/server_check.py",
        "idle_looks += is_idle(pid)",
        "idle_looks += 1",
        DISK + "an_unanswered_question_is_a_hang_only_if_the_process_has_nothing_to_do",
    ),
    Mutant(
        "a-node-with-no-quorum-counts-as-failed",
        f"{MANAGER}/trust/server_check.py",
        '"write error" in entry.get("error", "")',
        "entry",
        DISK + "a_node_whose_cluster_has_no_quorum_is_not_ended",
    ),
    Mutant(
        "any-server-on-the-port-is-examined",
        f"{MANAGER}/trust/server_check.py",
        'if greeting.get("server_name") != self._server_name:',
        "if False:",
        DISK + "a_server_of_another_name_is_not_examined",
    ),
    Mutant(
        "a-server-is-killed-on-a-full-disk",
        f"{MANAGER}/trust/supervisor.py",
        "self._no_room = room.why_no_room(folder) if worth_a_write else None",
        "self._no_room = None",
        DISK + "no_server_is_ended_or_started_while_there_is_no_room",
    ),
    Mutant(
        "a-server-is-killed-again-at-once",
        f"{MANAGER}/trust/supervisor.py",
        "if since_last_s < self._pause_s:",
        "if False:",
        DISK + "a_fault_that_a_restart_does_not_cure_is_met_with_ever_longer_pauses",
    ),
    Mutant(
        "a-purged-row-comes-back",
        f"{MANAGER}/store/jetstream.py",
        "            revision = await self._mark_deleted(key, revision)\n",
        "",
        DISK + "what_was_removed_before_a_full_disk_stays_removed",
    ),
    Mutant(
        "the-lease-is-not-read-back",
        f"{MANAGER}/store/lease.py",
        "acquiring and not await self._reads_back(revision)",
        "False",
        TORN + "a_damaged_store_that_is_not_ours_to_repair_fails_status_and_nothing_spins",
    ),
    Mutant(
        "a-repair-drops-what-follows-a-hole",
        f"{MANAGER}/store/blocks.py",
        "offset = max(offset + 1, found.start() - 3)",
        "return",
        ANY_TEAR,
    ),
    Mutant(
        "a-repair-keeps-the-index",
        f"{MANAGER}/store/repair.py",
        "        file.unlink()\n    files.sync",
        "        pass\n    files.sync",
        ANY_TEAR,
    ),
    Mutant(
        "a-repair-keeps-no-copy",
        f"{MANAGER}/store/repair.py",
        "[path, *derived])",
        "derived)",
        TORN + "a_block_whose_last_200_bytes_are_zeros_costs_only_those_writes",
    ),
    Mutant(
        "an-unreadable-lease-is-vacant",
        f"{MANAGER}/store/lease.py",
        "(isinstance(row, Lease) and self._may_replace(row))",
        "not isinstance(row, Lease) or self._may_replace(row)",
        LEASE + "a_rival_that_renews_keeps_its_lease_whatever_the_row_holds[bad]",
    ),
    Mutant(
        "a-removed-host-says-that-it-serves",
        f"{MANAGER}/app/daemon.py",
        "            if self._is_removed:\n                return\n",
        "",
        LEAVING + "a_removed_host_never_says_that_it_serves_and_ends_an_earlier_managers_keeper",
    ),
    Mutant(
        "a-removed-host-leaves-an-adopted-keeper",
        f"{MANAGER}/app/daemon.py",
        "ours=self._settings.start_keeper",
        "ours=False",
        LEAVING + "a_host_that_is_removed_while_it_runs_ends_a_keeper_that_it_adopted",
    ),
]
