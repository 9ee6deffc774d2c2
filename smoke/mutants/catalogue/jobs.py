"""Faults in `features/jobs/`."""

from smoke.mutants.mutant import MANAGER, Mutant

JOBS = "smoke/features/jobs/test_jobs.py::test_"
JOB_RULES = "manager/tests/features/jobs/test_job_rules.py::test_"
QUEUES = "smoke/features/jobs/test_queues.py::test_"

MUTANTS = [
    Mutant(
        "the-sweep-leaves-runs-alone",
        f"{MANAGER}/features/jobs/__init__.py",
        "sweep=controller.runner.sweep,",
        "",
        QUEUES
        + "a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep[write-retired-after]",
    ),
    Mutant(
        "a-queue-admits-one-too-many",
        f"{MANAGER}/features/jobs/queue_rules.py",
        "< queue.limit",
        "<= queue.limit",
        QUEUES + "overlap_stays_within_the_limit_on_two_hosts_through_manager_kills",
    ),
    Mutant(
        "a-head-displaces-other-keys",
        f"{MANAGER}/features/jobs/queue_rules.py",
        " and old.key == new.key",
        "",
        JOBS + "a_new_head_cancels_only_its_own_keys_older_runs",
    ),
    Mutant(
        "an-agent-gives-a-job-more-than-it-has",
        f"{MANAGER}/features/jobs/rights.py",
        "    if beyond:",
        "    if False:",
        JOBS + "an_agent_submits_as_itself_and_with_no_more_rights_than_it_has",
    ),
    Mutant(
        "a-place-is-freed-before-retirement-ends",
        f"{MANAGER}/features/jobs/shards.py",
        "and not slot.taken and slot.cause is not Cause.INTERRUPTED",
        "and slot.cause is not None",
        QUEUES + "a_stuck_retirement_keeps_its_place_and_shows_its_remedy",
    ),
    Mutant(
        "one-success-opens-the-gate",
        f"{MANAGER}/features/jobs/shards.py",
        "if o is not Outcome.SUCCEEDED), Outcome.SUCCEEDED)",
        "), Outcome.SUCCEEDED)",
        JOB_RULES + "the_gate_opens_only_if_every_expected_shard_succeeded[succeeded-lost]",
    ),
    Mutant(
        "a-cancellation-leaves-the-slot-open",
        f"{MANAGER}/features/jobs/snapshot.py",
        "await self.by_shard[index].write_slot(slot, self.ending.asked if self.ending else None)",
        "self.by_shard[index].slot = slot; await self._record_results([index], print); await self.queues.change(self.queue, lambda q: queue_rules.free_places(q, self.id, [index], []))",
        QUEUES + "a_launch_that_is_under_way_cannot_land_after_its_cancellation",
    ),
]
