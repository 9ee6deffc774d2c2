"""Faults in jobs, tasks, migrations and lanes."""

from smoke.mutants.mutant import MANAGER, Mutant

JOBS = "smoke/features/jobs/test_jobs.py::test_"
QUEUES = "smoke/features/jobs/test_queues.py::test_"
WORK = "manager/tests/features/jobs/test_job_rules.py::test_"
TASKS = "smoke/features/tasks/test_tasks.py::test_"
TASK_LADDER = "smoke/features/tasks/test_task_ladder.py::test_"
MIGRATIONS = "smoke/store/test_migrations.py::test_"
LANES = "smoke/features/lanes/test_lanes.py::test_"

MUTANTS = [
    Mutant(
        "a-queue-admits-one-too-many",
        f"{MANAGER}/features/jobs/queue_rules.py",
        "< queue.limit",
        "<= queue.limit",
        QUEUES + "overlap_stays_within_the_limit_on_two_hosts_through_manager_kills",
    ),
    Mutant(
        "a-place-is-freed-before-retirement-ends",
        f"{MANAGER}/features/jobs/shards.py",
        "and not slot.taken and slot.cause is not Cause.INTERRUPTED",
        "and slot.cause is not None",
        QUEUES + "a_stuck_retirement_keeps_its_place_and_shows_its_remedy",
    ),
    Mutant(
        "the-sweep-leaves-runs-alone",
        f"{MANAGER}/features/jobs/__init__.py",
        "sweep=controller.runner.sweep,",
        "",
        QUEUES
        + "a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep[write-retired-after]",
    ),
    Mutant(
        "a-cancellation-leaves-the-slot-open",
        f"{MANAGER}/features/jobs/snapshot.py",
        "await self.snapshots[index].write_slot(slot, self.ending.asked if self.ending else None)",
        "self.snapshots[index].slot = slot; await self._record([index], print); await self.queues.change(self.queue, lambda q: queue_rules.leave(q, self.id, [index], []))",
        QUEUES + "a_launch_that_is_under_way_cannot_land_after_its_cancellation",
    ),
    Mutant(
        "a-head-displaces-other-keys",
        f"{MANAGER}/features/jobs/queue_rules.py",
        " and old.key == new.key",
        "",
        JOBS + "a_new_head_cancels_only_its_own_keys_older_runs",
    ),
    Mutant(
        "one-success-opens-the-gate",
        f"{MANAGER}/features/jobs/shards.py",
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
        "(hosts.rebuilding or slot.job is not None)",
        "hosts.rebuilding",
        QUEUES
        + "a_kill_between_one_job_and_the_next_is_repaired_by_the_sweep[write-active-before]",
    ),
    Mutant(
        "an-agent-gives-a-job-more-than-it-has",
        f"{MANAGER}/features/jobs/rights.py",
        "    if beyond:",
        "    if False:",
        JOBS + "an_agent_submits_as_itself_and_with_no_more_rights_than_it_has",
    ),
    Mutant(
        "overlapping-scopes-are-both-held",
        f"{MANAGER}/features/tasks/rules.py",
        "for other in held if task.scopes else ():",
        "for other in ():",
        TASKS + "racing_claims_over_two_hosts_have_one_winner",
    ),
    Mutant(
        "a-reservation-is-overlooked",
        f"{MANAGER}/features/tasks/writer.py",
        "        for reservation in pending:\n",
        "        for reservation in (pending := []):\n",
        TASK_LADDER + "a_retirement_or_a_rival_finishes_a_claim_that_was_only_reserved[rival]",
    ),
    Mutant(
        "an-earlier-epoch-completes",
        f"{MANAGER}/features/tasks/rules.py",
        "elif request.epoch not in (None, claim.epoch):",
        "elif False:",
        TASKS + "an_earlier_epoch_or_a_lapsed_lease_cannot_complete_or_renew",
    ),
    Mutant(
        "a-restart-keeps-its-claims",
        f"{MANAGER}/features/tasks/rules.py",
        "None if slot.launch.resumes else restarts",
        "None",
        TASKS + "a_crash_restart_releases_unless_the_agent_resumes[True-None]",
    ),
    Mutant(
        "a-dead-process-passes-for-its-successor",
        f"{MANAGER}/service/agent_endpoints.py",
        "_restarts(message, seat))",
        "seat.restarts)",
        TASKS + "a_late_request_of_a_dead_process_is_not_taken_for_the_next_ones",
    ),
    Mutant(
        "retirement-releases-no-task",
        f"{MANAGER}/features/tasks/__init__.py",
        "retirement_step=writer.release_lifecycle,",
        "",
        TASKS + "release_is_a_step_of_retirement_and_a_review_excludes_its_author",
    ),
    Mutant(
        "an-author-reviews-itself",
        f"{MANAGER}/features/tasks/rules.py",
        "if task.excludes == peer.alias:",
        "if False:",
        TASKS + "release_is_a_step_of_retirement_and_a_review_excludes_its_author",
    ),
    Mutant(
        "a-repeated-completion-is-refused",
        f"{MANAGER}/features/tasks/rules.py",
        "if task.state is State.DONE and has_given_up(task, peer, request):",
        "if False:",
        TASKS + "a_repeated_request_writes_nothing",
    ),
    Mutant(
        "a-crash-loses-a-successor",
        f"{MANAGER}/features/tasks/controller.py",
        "                await self.deliver(task)\n",
        "                pass\n",
        TASK_LADDER + "a_completion_makes_each_successor_once[write-done-after]",
    ),
    Mutant(
        "a-silent-peer-coordinates",
        f"{MANAGER}/features/tasks/commands.py",
        "[peer.alias for peer in live if any(map(peer.made, claims))]",
        "[claim.alias for claim in claims]",
        TASKS + "a_silent_hosts_claims_stay_until_it_is_evicted",
    ),
    Mutant(
        "a-migration-runs-again",
        f"{MANAGER}/store/migrations.py",
        "if done is None:",
        "if True:",
        MIGRATIONS + "a_preview_writes_nothing_and_a_repeat_or_an_older_manager_reopens_nothing",
    ),
    Mutant(
        "a-merge-lands-unchecked",
        f"{MANAGER}/features/lanes/steps.py",
        "[] if merged == onto else self.checker.plan(lane, merged)",
        "[]",
        LANES + "two_lanes_that_pass_alone_and_fail_together_land_only_the_first",
    ),
    Mutant(
        "a-closed-window-lets-a-lane-land",
        f"{MANAGER}/features/lanes/steps.py",
        "if not await is_open(store, lane.spec.window):",
        "if False:",
        LANES + "a_conflict_a_closed_window_and_a_base_that_moves_each_hold_a_lane_back",
    ),
    Mutant(
        "a-landing-forgets-its-own-push",
        f"{MANAGER}/features/lanes/steps.py",
        "        if not is_there:\n",
        "        if True:\n",
        LANES + "after_a_crash_the_agent_runs_once_and_the_lane_lands_once[push-base-after]",
    ),
    Mutant(
        "a-verdict-outlives-its-commit",
        f"{MANAGER}/features/lanes/steps.py",
        '("checks", "caveat", "refusal")',
        '("caveat", "refusal")',
        LANES + "a_commit_that_another_pushes_to_its_branch_is_checked_before_it_lands",
    ),
    Mutant(
        "a-time-out-fails-a-lane",
        f"{MANAGER}/features/lanes/views.py",
        "result.outcome is Outcome.FAILED and result.detail is None",
        "True",
        LANES + "a_time_out_is_not_measured_and_a_host_can_scale_its_time[1-not-measured]",
    ),
    Mutant(
        "removal-deletes-unsaved-work",
        f"{MANAGER}/features/lanes/steps.py",
        "if unsaved := await self._folder.unsaved():",
        "if unsaved := None:",
        LANES + "removal_loses_no_work_without_force",
    ),
    Mutant(
        "removal-overlooks-an-inner-repository",
        f"{MANAGER}/features/lanes/git/unsaved.py",
        "checkouts += inner",
        "pass",
        LANES + "work_that_is_not_in_a_commit_neither_lands_nor_is_lost",
    ),
    Mutant(
        "a-withdrawn-commit-lands",
        f"{MANAGER}/features/lanes/steps.py",
        "if await folder.brings(commit, landing.head, onto):",
        "if False:",
        LANES + "a_lane_does_not_land_what_the_one_before_it_has_withdrawn",
    ),
]
