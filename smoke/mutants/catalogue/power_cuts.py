"""Faults in what a power cut leaves, and in what the manager makes of it."""

from smoke.mutants.mutant import MANAGER, Mutant

POWER_CUTS = "smoke/store/test_power_cuts.py::test_"
TORN_STORE = "smoke/store/test_torn_store.py::test_"

REAL_LOSS = (
    POWER_CUTS + "a_store_without_an_acknowledged_write_raises_an_alarm_that_a_later_cut_leaves"
)
CREDS_FILES = (
    POWER_CUTS + "creds_files_that_a_cut_has_emptied_or_orphaned_are_removed_and_not_reported"
)

MUTANTS = [
    Mutant(
        "a-job-starts-before-its-slot-is-on-disk",
        f"{MANAGER}/reconcile/launch.py",
        "if slot.runs_once:",
        "if False:",
        POWER_CUTS + "a_job_does_not_start_again_on_a_host_that_comes_back_before_its_own",
    ),
    Mutant(
        "only-jobs-run-once",
        f"{MANAGER}/reconcile/launch.py",
        "if slot.runs_once:",
        "if slot.job is not None:",
        "smoke/simulation/test_simulation.py::test_fifty_seeds_stay_safe_and_converge[0]",
    ),
    Mutant(
        "a-lost-job-is-forgotten-before-its-row-is-on-disk",
        f"{MANAGER}/reconcile/retire.py",
        "slot.runs_once or ",
        "",
        POWER_CUTS
        + "a_job_that_a_cut_has_ended_is_lost_and_a_second_cut_does_not_start_it_again[whole]",
    ),
    Mutant(
        "a-file-that-was-just-written-counts-as-synced",
        f"{MANAGER}/trust/folder_sync.py",
        "if now_ns - found.st_ctime_ns > _SETTLED_NS:",
        "if True:",
        "manager/tests/trust/test_folder_sync.py::test_a_file_that_could_change_unseen_is_synced_each_time",
    ),
    Mutant(
        "every-cut-raises-the-alarm",
        f"{MANAGER}/store/losses.py",
        "return suspected and UNSYNCED",
        "return suspected",
        POWER_CUTS + "a_cut_that_takes_nothing_acknowledged_raises_no_alarm",
    ),
    Mutant(
        "any-mark-makes-a-loss-harmless",
        f"{MANAGER}/store/losses.py",
        " and row.count >= saved",
        "",
        REAL_LOSS,
    ),
    Mutant(
        "a-loss-is-harmless-with-no-mark",
        f"{MANAGER}/store/losses.py",
        "if has_last_mark is None:\n            return suspected\n",
        "if has_last_mark is None:\n            return suspected and UNSYNCED\n",
        TORN_STORE
        + "a_manager_killed_during_a_repair_leaves_one_that_the_next_finishes[repair-block-after]",
    ),
    Mutant(
        "a-harmless-loss-silences-a-real-one",
        f"{MANAGER}/hosts/registry.py",
        "earlier is not None and earlier.raises_alarm(loss.at)",
        "earlier is not None and earlier.awaiting",
        REAL_LOSS,
    ),
    Mutant(
        "a-hole-is-taken-for-a-torn-end",
        f"{MANAGER}/store/blocks.py",
        "if record.start != end:",
        "if False:",
        TORN_STORE + "a_tear_that_takes_an_acknowledged_write_raises_the_alarm[hole]",
    ),
    Mutant(
        "a-creds-file-without-a-seat-is-kept",
        f"{MANAGER}/trust/credentials.py",
        "if seat is None or (",
        "if seat is not None and (",
        CREDS_FILES,
    ),
    Mutant(
        "an-emptied-creds-file-is-reported-before-adoption",
        f"{MANAGER}/trust/credentials.py",
        "isinstance(error, ValueError) and path in self._inherited",
        "False",
        CREDS_FILES,
    ),
    Mutant(
        "a-live-agents-damaged-creds-file-is-removed",
        f"{MANAGER}/trust/credentials.py",
        "seat.fate is not None and not self._is_readable(path)",
        "not self._is_readable(path)",
        POWER_CUTS + "an_empty_creds_file_of_an_agent_that_runs_is_damage",
    ),
]
