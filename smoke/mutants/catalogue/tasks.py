"""Faults in `features/tasks/`."""

from smoke.mutants.mutant import MANAGER, Mutant

TASKS = "smoke/features/tasks/test_tasks.py::test_"
TASK_LADDER = "smoke/features/tasks/test_task_ladder.py::test_"

MUTANTS = [
    Mutant(
        "retirement-releases-no-task",
        f"{MANAGER}/features/tasks/__init__.py",
        "retirement_step=writer.release_lifecycle,",
        "",
        TASKS + "release_is_a_step_of_retirement_and_a_review_excludes_its_author",
    ),
    Mutant(
        "a-silent-peer-coordinates",
        f"{MANAGER}/features/tasks/commands.py",
        "[each.alias for each in live if any(map(each.made, claims))]",
        "[claim.alias for claim in claims]",
        TASKS + "a_silent_hosts_claims_stay_until_it_is_evicted",
    ),
    Mutant(
        "a-crash-loses-a-successor",
        f"{MANAGER}/features/tasks/controller.py",
        "                await self.create_successors(task)\n",
        "                pass\n",
        TASK_LADDER + "a_completion_makes_each_successor_once[write-done-after]",
    ),
    Mutant(
        "overlapping-scopes-are-both-held",
        f"{MANAGER}/features/tasks/rules.py",
        "for other in held if task.scopes else ():",
        "for other in ():",
        TASKS + "racing_claims_over_two_hosts_have_one_winner",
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
        "an-author-reviews-itself",
        f"{MANAGER}/features/tasks/rules.py",
        "if task.excludes == agent.alias:",
        "if False:",
        TASKS + "release_is_a_step_of_retirement_and_a_review_excludes_its_author",
    ),
    Mutant(
        "a-repeated-completion-is-refused",
        f"{MANAGER}/features/tasks/rules.py",
        "if task.state is State.DONE and has_given_up(task, agent, request):",
        "if False:",
        TASKS + "a_repeated_request_writes_nothing",
    ),
    Mutant(
        "a-reservation-is-overlooked",
        f"{MANAGER}/features/tasks/writer.py",
        "        for reservation in pending:\n",
        "        for reservation in (pending := []):\n",
        TASK_LADDER + "a_retirement_or_a_rival_finishes_a_claim_that_was_only_reserved[rival]",
    ),
]
