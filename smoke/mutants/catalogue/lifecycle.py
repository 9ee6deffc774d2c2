"""Faults in `lifecycle/`."""

from smoke.mutants.mutant import MANAGER, Mutant

CRASHES = "smoke/reconcile/test_crashes.py::test_"
CRASH_LADDER = "smoke/reconcile/test_crash_ladder.py::test_"
DATA_LOSS = "smoke/features/backup/test_data_loss.py::test_"
EXCUSES = "smoke/simulation/test_excuses.py::test_"
HOSTS = "smoke/features/cluster/test_hosts.py::test_"
SILENT_KEEPER = "smoke/simulation/interleavings/test_silent_keeper.py::test_"
NEWER_ROWS = "smoke/store/test_newer_rows.py::test_"
PLANNER = "manager/tests/lifecycle/test_planner.py::test_"
QUEUES = "smoke/features/jobs/test_queues.py::test_"
RECONCILIATION = "smoke/reconcile/test_reconciliation.py::test_"
SIMULATION = "smoke/simulation/test_simulation.py::test_"

MUTANTS = [
    Mutant(
        "silence-alone-moves-an-agent",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner.evicted or slot.left_on is not None:",
        "if True:",
        HOSTS + "an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus",
    ),
    Mutant(
        "a-dead-evictor-is-waited-for",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner.evicted or slot.left_on is not None:",
        "if owner.evicted:",
        HOSTS + "an_evictor_that_dies_halfway_is_finished_by_another[write-takeover-after]",
    ),
    Mutant(
        "simulated-takeover-before-expiry",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner is None or not owner.expired:",
        "if owner is None:",
        SIMULATION + "eight_seeds_on_three_hosts_stay_safe_and_converge[0]",
    ),
    Mutant(
        "simulated-takeover-for-silence-alone",
        f"{MANAGER}/lifecycle/hosts.py",
        "if owner.evicted or slot.left_on is not None:",
        "if True:",
        SIMULATION + "eight_seeds_on_three_hosts_stay_safe_and_converge[0]",
    ),
    Mutant(
        "a-drain-restarts-what-was-stopped",
        f"{MANAGER}/lifecycle/intents.py",
        "(spec.desired, spec.run) != (Desired.RUNNING, slot.run)",
        "False",
        HOSTS + "a_drain_starts_nothing_that_was_stopped_or_has_finished_meanwhile",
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
        "slot.run:\n        return plans.RebuildSpec(slot)",
        "slot.run:\n        return _retire(slot, Cause.STOPPED)",
        CRASHES + "a_store_lost_under_a_running_manager_heals_and_undoes_no_revocation",
    ),
    Mutant(
        "a-silent-keeper-means-a-lost-seat",
        f"{MANAGER}/lifecycle/planner.py",
        "    if isinstance(seat, NoAnswer):\n        return plans.CannotTell()",
        "    if isinstance(seat, NoAnswer):\n        seat = None",
        SILENT_KEEPER + "a_keeper_that_falls_silent_costs_no_agent",
    ),
    Mutant(
        "a-seat-left-by-a-crash-is-never-released",
        f"{MANAGER}/lifecycle/planner.py",
        "return plans.ReleaseSeat(seat)\n            return plans.RebuildSlot",
        "return plans.Leave()\n            return plans.RebuildSlot",
        CRASH_LADDER + "retirement[write-retired-after]",
    ),
    Mutant(
        "a-returning-host-keeps-its-copy",
        f"{MANAGER}/lifecycle/planner.py",
        "return None if revoked is None else plans.EndOldCopy(seat)",
        "return None",
        PLANNER + "a_seat_whose_credential_is_revoked_never_gets_its_row_back",
    ),
    Mutant(
        "a-removed-host-keeps-its-agents",
        f"{MANAGER}/lifecycle/planner.py",
        "if hosts.removed and",
        "if False and",
        DATA_LOSS + "a_host_that_came_back_from_an_eviction_is_awaited_and_cannot_be_removed",
    ),
    Mutant(
        "simulated-never-agent-returns",
        f"{MANAGER}/lifecycle/planner.py",
        "return slot.launch.restart is not Restart.NEVER",
        "return True",
        EXCUSES + "a_never_agent_whose_row_has_outlived_a_loss_does_not_run_again",
    ),
    Mutant(
        "simulated-older-row-ends-an-agent",
        f"{MANAGER}/lifecycle/planner.py",
        "(hosts.rebuilding or slot.job is not None)",
        "slot.job is not None",
        EXCUSES + "an_agent_whose_slot_is_known_to_have_gone_back_to_provisioning_is_kept",
    ),
    Mutant(
        "simulated-lost-restart-leaves-an-agent-down",
        f"{MANAGER}/lifecycle/planner.py",
        "(Cause.LOST, Cause.ABANDONED, Cause.REPLACED)",
        "(Cause.LOST, Cause.ABANDONED)",
        EXCUSES + "an_agent_returns_if_the_spec_that_replaced_it_is_lost",
    ),
    Mutant(
        "a-halted-job-runs-again",
        f"{MANAGER}/lifecycle/planner.py",
        "return slot.cause is Cause.INTERRUPTED",
        "return slot.cause in (Cause.INTERRUPTED, Cause.HALTED)",
        PLANNER + "a_job_is_launched_again_only_if_it_never_had_a_process",
    ),
    Mutant(
        "a-crash-ends-a-job-that-has-begun",
        f"{MANAGER}/lifecycle/planner.py",
        "(hosts.rebuilding or slot.job is not None)",
        "hosts.rebuilding",
        QUEUES
        + "a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep[write-active-before]",
    ),
    Mutant(
        "a-later-field-is-dropped",
        f"{MANAGER}/lifecycle/rows.py",
        'ConfigDict(extra="allow")',
        'ConfigDict(extra="ignore")',
        NEWER_ROWS + "fields_of_a_later_release_are_kept_and_written_back",
    ),
]
