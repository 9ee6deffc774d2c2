"""Faults in a lane's input, in its diff, and in how it prompts its coding tool."""

from smoke.mutants.mutant import MANAGER, Mutant

LANES = f"{MANAGER}/features/lanes"
DIFF = "smoke/features/lanes/test_lane_diff.py::test_"
INPUT = "smoke/features/lanes/test_lane_input.py::test_"
TOOLS = "smoke/features/lanes/test_lane_tools.py::test_"
RULES = "manager/tests/features/lanes/test_briefing.py::test_"

MUTANTS = [
    Mutant(
        "a-lane-cannot-keep-its-input",
        f"{LANES}/commands.py",
        "request.launch.tty or request.keep_input",
        "request.launch.tty",
        INPUT + "a_lane_can_keep_its_input_open",
    ),
    Mutant(
        "a-lanes-diff-drives-the-terminal",
        "cli/cotal_cli/display/diffs.py",
        'map(printable, line.split("\\t"))',
        'line.split("\\t")',
        DIFF + "the_patch_gives_the_tree_that_lands_whatever_the_users_settings",
    ),
    Mutant(
        "a-lanes-attributes-hide-a-file-from-its-diff",
        f"{LANES}/git/diffs.py",
        '"* !diff\\n"',
        '""',
        DIFF + "the_patch_gives_the_tree_that_lands_whatever_the_users_settings",
    ),
    Mutant(
        "a-lanes-diff-has-the-earlier-lanes-work",
        f"{LANES}/git/diffs.py",
        "[*earlier.values()]",
        "[]",
        DIFF + "the_diff_leaves_out_an_earlier_lanes_work_and_says_what_conflicts",
    ),
    Mutant(
        "a-lane-fails-though-it-has-a-retry",
        f"{LANES}/steps.py",
        "if not (has_failed and await self._briefer.hand_back_failure(checks)):",
        "if True:",
        TOOLS + "a_failed_check_goes_back_to_the_tool_and_is_no_verdict[claude]",
    ),
    Mutant(
        "a-lane-retries-once-too-often",
        f"{LANES}/briefing/rules.py",
        "briefing.attempt > retries:",
        "briefing.attempt > retries + 1:",
        TOOLS + "the_retries_end_and_a_person_can_take_over[claude]",
    ),
    Mutant(
        "a-lanes-verdict-outlasts-a-new-turn",
        f"{LANES}/briefing/briefer.py",
        "if has_worked or before.run",
        "if before.run",
        TOOLS + "the_retries_end_and_a_person_can_take_over[claude]",
    ),
    Mutant(
        "a-lane-passes-with-an-empty-commit",
        f"{LANES}/git/folder.py",
        "is_changed = first != last",
        "is_changed = True",
        TOOLS + "work_that_is_not_committed_never_passes[claude]",
    ),
    Mutant(
        "a-lane-passes-with-uncommitted-work",
        f"{LANES}/steps.py",
        "(left := await folder.uncommitted())",
        "(left := None)",
        TOOLS + "work_that_is_not_committed_never_passes[claude]",
    ),
    Mutant(
        "a-lane-takes-a-resumed-tool-for-finished",
        f"{LANES}/briefing/rules.py",
        "    if not briefing.in_turn:\n",
        "    if True:\n",
        TOOLS + "a_tool_that_is_killed_in_its_turn_has_not_finished[claude]",
    ),
    Mutant(
        "a-lane-prompts-again-after-a-crash",
        f"{LANES}/briefing/briefer.py",
        'f"{lane.task}.{',
        'f"{id(self._access)}.{',
        TOOLS + "after_a_crash_each_prompt_arrives_once[type-brief-after-manager-claude]",
    ),
    Mutant(
        "a-lanes-new-session-lacks-the-brief",
        f"{LANES}/briefing/rules.py",
        "briefing.briefed and process.resumed",
        "briefing.briefed",
        RULES + "only_a_new_session_is_owed_the_brief_again[False]",
    ),
    Mutant(
        "a-lane-waits-out-errors-for-ever",
        f"{LANES}/briefing/rules.py",
        "briefing.closed or briefing.setbacks >= limit",
        "briefing.closed",
        RULES + "errors_are_waited_out_for_a_bounded_time",
    ),
    Mutant(
        "a-lane-prompts-after-its-verdict",
        f"{LANES}/briefing/rules.py",
        "briefing.closed or briefing.attempt",
        "briefing.attempt",
        RULES + "a_lane_that_has_had_its_verdict_owes_nothing",
    ),
    Mutant(
        "a-checks-controls-reach-a-lanes-tool",
        f"{LANES}/briefing/texts.py",
        'plain(output.decode(errors="replace"))',
        'output.decode(errors="replace")',
        RULES + "a_checks_output_is_reduced_to_the_end_of_its_text",
    ),
    Mutant(
        "a-lane-takes-an-interrupted-turn-for-finished",
        f"{LANES}/briefing/rules.py",
        "process.interrupted and not briefing.closed",
        "False",
        TOOLS + "a_turn_that_a_denial_has_ended_is_not_taken_for_finished[claude]",
    ),
    Mutant(
        "a-cancelled-turn-of-gemini-is-done",
        f"{MANAGER}/connectors/plugins/gemini.mjs",
        "!wasCancelled(history)",
        "true",
        "manager/tests/connectors/test_plugins.py::test_a_cancelled_turn_of_gemini_is_not_done",
    ),
    Mutant(
        "a-denied-turn-of-opencode-is-done",
        f"{MANAGER}/connectors/plugins/opencode.mjs",
        ' && reason !== "tool-calls"',
        "",
        "manager/tests/connectors/test_plugins.py"
        "::test_a_turn_of_opencode_is_done_only_if_the_model_has_ended_it[tool-calls]",
    ),
    Mutant(
        "a-checks-output-attaches-a-file",
        f"{LANES}/briefing/texts.py",
        "ending = without_paths(",
        "without_paths(",
        RULES + "a_checks_output_names_no_file_for_the_tool_to_attach",
    ),
]
