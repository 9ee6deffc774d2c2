"""Faults in what Gemini CLI and opencode are made to report."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

CONNECTORS = f"{MANAGER}/connectors"
GEMINI = f"{CONNECTORS}/plugins/gemini.mjs"
OPENCODE = f"{CONNECTORS}/plugins/opencode.mjs"
REPORTER = f"{CONNECTORS}/plugins/reporter.mjs"

CHECKS = "manager/tests/connectors/test_plugins.py::test_"

MUTANTS = [
    Mutant(
        "plugin-gemini-is-idle-in-a-shape-it-does-not-know",
        GEMINI,
        'ui.streamingState === "idle" &&',
        "",
        CHECKS + "gemini_is_idle_only_while_it_would_take_a_prompt",
    ),
    Mutant(
        "plugin-gemini-is-idle-in-shell-mode",
        GEMINI,
        "if (ui.shellModeActive)",
        "if (false)",
        CHECKS + "gemini_is_idle_only_while_it_would_take_a_prompt",
    ),
    Mutant(
        "plugin-geminis-ready-title-is-idle",
        f"{CONNECTORS}/gemini.py",
        'TitleRule("", "clear")',
        'TitleRule("", "idle")',
        CHECKS + "geminis_title_alone_never_says_idle",
    ),
    Mutant(
        "plugin-a-title-overrules-a-report",
        f"{KEEPER}/status_tracker.py",
        "case Title() if not kept.has_reported:",
        "case Title():",
        "manager/tests/keeper/test_status.py"
        "::test_a_title_reports_by_its_rule_until_the_program_sends_a_report",
    ),
    Mutant(
        "plugin-gemini-trusts-every-folder",
        f"{CONNECTORS}/gemini.py",
        "if context.launch.trust_folder:",
        "if True:",
        CHECKS + "gemini_trusts_the_folder_only_if_the_launch_asks",
    ),
    Mutant(
        "plugin-is-loaded-into-geminis-commands",
        GEMINI,
        "  keepToGemini();\n",
        "",
        CHECKS + "geminis_commands_get_the_users_own_node_options",
    ),
    Mutant(
        "plugin-gives-two-questions-one-id",
        REPORTER,
        "${++this.#questions}",
        "1",
        CHECKS + "a_question_that_follows_its_twin_at_once_has_another_id",
    ),
    Mutant(
        "plugin-loses-a-long-question",
        REPORTER,
        "base64(shortened(text))",
        "base64(text)",
        CHECKS + "a_questions_text_stays_text_and_is_cut_to_fit",
    ),
    Mutant(
        "plugin-is-idle-behind-an-editor",
        REPORTER,
        "    reporter.hasKeyboard(isRaw);\n",
        "",
        CHECKS + "a_tool_is_not_idle_while_an_editor_has_its_terminal",
    ),
    Mutant(
        "plugin-reports-for-a-tool-that-the-agent-runs",
        REPORTER,
        "agents.rdev !== ours.rdev || agents.dev !== ours.dev",
        "false",
        CHECKS + "an_opencode_that_the_agent_runs_does_not_report_for_it",
    ),
    Mutant(
        "plugin-opencode-is-idle-behind-a-dialog",
        OPENCODE,
        "if (api.ui.dialog.open)",
        "if (false)",
        CHECKS + "opencode_is_idle_only_while_its_prompt_has_the_keyboard",
    ),
    Mutant(
        "plugin-an-unseen-question-passes-for-a-permission",
        OPENCODE,
        "viewed === shown && placeOf(request) === shown",
        "true",
        CHECKS + "only_a_permission_on_opencodes_screen_counts_as_one",
    ),
    Mutant(
        "plugin-reports-a-sub-agents-session",
        OPENCODE,
        "this.rootOf(params.sessionID)",
        "params.sessionID",
        CHECKS + "opencode_reports_the_users_session_and_never_a_sub_agents",
    ),
]
