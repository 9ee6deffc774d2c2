"""Faults in `features/tasks/`."""

from smoke.mutants.mutant import MANAGER, Mutant

TASKS = "smoke/features/tasks/test_tasks.py::test_"
TASK_LADDER = "smoke/features/tasks/test_task_ladder.py::test_"
REVIEWS = "smoke/features/tasks/test_reviews.py::test_"
TAKERS = "smoke/features/tasks/test_takers.py::test_"
RULES = "manager/tests/features/tasks/test_task_rules.py::test_"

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
    Mutant(
        "inherited-results-have-no-bound",
        f"{MANAGER}/features/tasks/views.py",
        "result=task.result and task.result[:most],",
        "result=task.result,",
        RULES + "the_largest_results_are_cut_to_fit_a_reply_and_a_prompt",
    ),
    Mutant(
        "anyone-takes-work-that-is-sent-back",
        f"{MANAGER}/features/tasks/rules.py",
        "if task.kept and task.kept.author != agent.alias:",
        "if False:",
        REVIEWS + "work_that_is_sent_back_is_its_authors_and_is_reviewed_again",
    ),
    Mutant(
        "rework-is-not-reviewed",
        f"{MANAGER}/features/tasks/rules.py",
        "(request.review or is_rework) and",
        "request.review and",
        REVIEWS + "work_that_is_sent_back_is_its_authors_and_is_reviewed_again",
    ),
    Mutant(
        "doubt-reaches-no-further-than-the-work",
        f"{MANAGER}/features/tasks/index.py",
        "for task in self.tasks.values() if found else ():",
        "for task in ():",
        REVIEWS + "nothing_goes_ahead_silently_on_work_that_is_sent_back",
    ),
    Mutant(
        "the-chain-from-work-that-is-sent-back-is-pruned",
        f"{MANAGER}/features/tasks/reviews.py",
        "    needed |= {name for name, work in in_doubt.items() if work in awaited}\n",
        "",
        RULES + "what_holds_a_task_up_is_kept_however_long_the_chain",
    ),
    Mutant(
        "reviews-go-on-for-ever",
        f"{MANAGER}/features/tasks/reviews.py",
        "past.number >= MAX_ROUNDS and",
        "False and",
        REVIEWS + "rounds_end_with_a_person_who_can_overrule_a_verdict",
    ),
    Mutant(
        "work-is-kept-for-a-removed-author",
        f"{MANAGER}/features/tasks/reviews.py",
        "author is Author.REMOVED or has_left",
        "has_left",
        REVIEWS + "work_is_not_kept_for_an_author_that_will_not_do_it[removed]",
    ),
    Mutant(
        "a-verdict-is-taken-twice",
        f"{MANAGER}/features/tasks/reviews.py",
        "review.verdict is None or not is_news",
        "review.verdict is None",
        RULES + "a_late_repeat_of_a_verdict_does_not_undo_the_one_that_overruled_it",
    ),
    Mutant(
        "a-crash-loses-a-verdict",
        f"{MANAGER}/features/tasks/verdicts.py",
        "                self.runner.engine.trigger(task.id)\n",
        "                pass\n",
        TASK_LADDER
        + "a_verdict_sends_work_back_once_and_tells_its_author_once[write-settled-before]",
    ),
    Mutant(
        "a-crash-tells-an-author-twice",
        f"{MANAGER}/features/tasks/notices.py",
        "key = _round_key(work)",
        "key = str(datetime.now())",
        TASK_LADDER
        + "a_verdict_sends_work_back_once_and_tells_its_author_once[write-settled-before]",
    ),
    Mutant(
        "a-crash-prompts-with-a-task-twice",
        f"{MANAGER}/features/tasks/takers.py",
        'return f"{task.id}.{claim.epoch}"',
        'return f"{task.id}.{id(claim)}"',
        TASK_LADDER + "an_idle_agent_is_prompted_once_with_its_task[type-manager-after]",
    ),
    Mutant(
        "a-brief-is-typed-as-it-is",
        f"{MANAGER}/features/tasks/texts.py",
        "quoted = quote(text)",
        "quoted = text.replace(chr(27), '')",
        TAKERS + "one_of_several_idle_agents_is_prompted_with_others_words_marked",
    ),
    Mutant(
        "an-author-is-prompted-as-well-as-mailed",
        f"{MANAGER}/features/tasks/offers.py",
        "is_owed_mail or has_rework or",
        "is_owed_mail or",
        RULES + "an_author_is_prompted_with_its_work_only_after_it_has_ignored_the_mail",
    ),
    Mutant(
        "a-declined-task-is-given-again",
        f"{MANAGER}/features/tasks/offers.py",
        "return has_declined or len(own)",
        "return len(own)",
        TAKERS + "an_agent_that_ignores_its_task_is_reminded_once_and_loses_it",
    ),
    Mutant(
        "an-agent-declines-for-ever",
        f"{MANAGER}/features/tasks/offers.py",
        " or agent.uid in paused(backlog):",
        ":",
        TAKERS + "an_agent_that_keeps_giving_tasks_back_is_paused_until_it_finishes_one",
    ),
    Mutant(
        "a-task-is-given-to-the-whole-fleet",
        f"{MANAGER}/features/tasks/offers.py",
        " or len(every) >= rules.MAX_OFFERS",
        "",
        RULES + "one_task_costs_a_large_fleet_a_bounded_number_of_turns",
    ),
]
