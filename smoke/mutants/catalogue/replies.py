"""Long replies, the service's statistics, the broker's denials, and the cycle collector."""

from smoke.mutants.mutant import MANAGER, Mutant

REPLIES = "smoke/test_replies.py::test_"

MUTANTS = [
    Mutant(
        "parts-are-sent-unasked",
        f"{MANAGER}/service/replies.py",
        "                await asked.wait()\n",
        "                asked.set()\n",
        REPLIES + "each_part_waits_until_the_caller_asks_for_it",
    ),
    Mutant(
        "every-caller-gets-parts",
        f"{MANAGER}/service/replies.py",
        "elif subjects.PARTS_HEADER in (request.headers or {}):",
        "elif True:",
        REPLIES + "a_caller_that_knows_no_parts_gets_an_error_and_never_a_piece",
    ),
    Mutant(
        "stats-count-no-error",
        f"{MANAGER}/service/responder.py",
        "        return failure\n",
        "        return None\n",
        REPLIES + "stats_count_errors_and_the_time_until_the_answer",
    ),
    Mutant(
        "a-failed-sync-hides-a-refusal",
        f"{MANAGER}/service/responder.py",
        "shield=True), contextlib.suppress(CotalError):",
        "shield=True):",
        REPLIES + "a_sync_that_fails_does_not_hide_why_a_command_was_refused",
    ),
    Mutant(
        "a-subjects-name-passes-for-a-denial",
        "contracts/cotal/denials.py",
        "re.match(words, text)",
        "re.search(words, text)",
        "contracts/tests/test_denials.py::test_only_the_servers_own_words_make_a_denial",
    ),
    Mutant(
        "old-cycles-wait-for-millions-of-objects",
        "contracts/cotal/collector.py",
        "_OLDER_THRESHOLDS = (0, 1)",
        "_OLDER_THRESHOLDS = (10, 10)",
        "contracts/tests/test_collector.py::"
        "test_a_cycle_that_has_lived_long_is_collected_about_as_soon_as_by_default",
    ),
]
