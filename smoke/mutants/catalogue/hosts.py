"""Faults in `hosts/`."""

from smoke.mutants.mutant import MANAGER, Mutant

DATA_LOSS = "smoke/features/backup/test_data_loss.py::test_"
DRIVES = "manager/tests/hosts/test_drives.py::test_"
DURABILITY = "manager/tests/hosts/test_durability.py::test_"
EXCUSES = "smoke/simulation/test_excuses.py::test_"
HOST_FAULTS = "smoke/reconcile/test_host_faults.py::test_"
LOST_DATA = "smoke/simulation/interleavings/test_lost_data.py::test_"
STATUS_PROBLEMS = "smoke/features/monitoring/test_status_problems.py::test_"

MUTANTS = [
    Mutant(
        "an-unhurried-sync-counts-on-one-that-began-too-early",
        f"{MANAGER}/hosts/durability.py",
        "wanted = self._begun + 1",
        "wanted = self._last_good + 1",
        DURABILITY + "an_unhurried_sync_does_not_count_on_one_that_had_begun",
    ),
    Mutant(
        "an-unfinished-drive-in-a-batch-passes-for-done",
        f"{MANAGER}/hosts/drives.py",
        "(outcome.errors or {}).get(request.alias)",
        "None",
        DRIVES + "a_slow_alias_neither_holds_up_the_others_nor_passes_for_done",
    ),
    Mutant(
        "a-batch-withdraws-a-slow-launchs-grant",
        f"{MANAGER}/features/cluster/peer_commands.py",
        " if request.grant is None else math.inf",
        "",
        DRIVES + "a_slow_launch_keeps_its_grant",
    ),
    Mutant(
        "a-batch-gives-up-on-drives-that-have-not-begun",
        f"{MANAGER}/features/cluster/peer_commands.py",
        " and begun == len(aliases)",
        "",
        DRIVES + "a_busy_host_begins_every_drive_of_a_batch_before_it_answers",
    ),
    Mutant(
        "a-spent-eviction-holds-again",
        f"{MANAGER}/hosts/directory.py",
        "await self._clear_spent_evictions(registry)",
        "pass",
        DATA_LOSS + "a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed",
    ),
    Mutant(
        "a-takeover-ignores-a-renewal-that-it-has-read",
        f"{MANAGER}/hosts/directory.py",
        "leases = await side_by_side(others, self.leases.read)",
        "leases = await side_by_side(others, self.leases.read)\n            await self._clear_spent_evictions(registry)",
        LOST_DATA + "the_host_directory_heeds_every_renewal_that_it_has_read[2]",
    ),
    Mutant(
        "a-silence-is-counted-across-a-loss",
        f"{MANAGER}/hosts/directory.py",
        " or loss_id != self._loss_id",
        "",
        LOST_DATA + "a_loss_of_data_gives_every_host_a_whole_lease[crash]",
    ),
    Mutant(
        "a-release-in-an-older-store-is-believed",
        f"{MANAGER}/hosts/directory.py",
        "lease.released and (loss is None or instance not in loss.awaiting)",
        "lease.released",
        LOST_DATA + "a_loss_of_data_gives_every_host_a_whole_lease[stop]",
    ),
    Mutant(
        "simulated-takeover-across-a-known-loss",
        f"{MANAGER}/hosts/directory.py",
        " or loss_id != self._loss_id",
        "",
        EXCUSES + "a_taker_that_knows_of_a_loss_waits_for_another_whole_lease",
    ),
    Mutant(
        "simulated-takeover-for-a-spent-eviction",
        f"{MANAGER}/hosts/directory.py",
        "await self._clear_spent_evictions(registry)",
        "pass",
        EXCUSES + "an_eviction_that_was_seen_to_be_spent_does_not_return_with_an_older_store",
    ),
    Mutant(
        "a-failed-write-is-forgotten",
        f"{MANAGER}/hosts/disk.py",
        "self._write_has_failed = True",
        "pass",
        HOST_FAULTS + "a_write_fault_that_the_free_space_does_not_show_costs_one_identity",
    ),
    Mutant(
        "a-failed-sync-on-another-host-is-swallowed",
        f"{MANAGER}/hosts/durability.py",
        "if error.code == Code.STOPPING:",
        "if True:",
        STATUS_PROBLEMS + "a_command_whose_sync_fails_is_not_answered_as_durable[b]",
    ),
]
