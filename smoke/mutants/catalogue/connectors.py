"""Faults in setting up a coding tool, and in what its hooks report."""

from smoke.mutants.mutant import MANAGER, Mutant

CONNECTORS = f"{MANAGER}/connectors"
TRACKER = "manager/cotal_keeper/status_tracker.py"
ADAPTERS = "manager/tests/connectors/test_adapters.py::test_"
CAPTIONS = "manager/tests/connectors/test_captions.py::test_"
SETTINGS = "manager/tests/connectors/test_user_settings.py::test_"

MUTANTS = [
    Mutant(
        "codex-joins-the-shared-daemon",
        f"{CONNECTORS}/codex.py",
        'Additions(["--no-daemon", *options])',
        "Additions(options)",
        ADAPTERS + "codex_is_kept_from_the_daemon_unless_it_would_refuse_the_flag",
    ),
    Mutant(
        "claude-trusts-a-folder-unasked",
        f"{CONNECTORS}/claude.py",
        "if context.launch.trust_folder:",
        "if True:",
        ADAPTERS + "no_folder_is_trusted_unasked",
    ),
    Mutant(
        "codex-trusts-a-folder-unasked",
        f"{CONNECTORS}/codex.py",
        "if context.launch.trust_folder:",
        "if True:",
        ADAPTERS + "no_folder_is_trusted_unasked",
    ),
    Mutant(
        "trust-covers-the-whole-home-directory",
        f"{CONNECTORS}/claude.py",
        "if not _home(context).resolve().is_relative_to(project):",
        "if True:",
        ADAPTERS + "claude_trusts_the_repository_unless_that_is_the_home_directory",
    ),
    Mutant(
        "trust-overwrites-a-damaged-file",
        f"{CONNECTORS}/settings_editor.py",
        'raise Unusable(f"line {error.lineno} is not JSON") from None',
        "document = {}",
        SETTINGS + "a_damaged_file_is_refused_by_name_and_left_alone",
    ),
    Mutant(
        "trust-breaks-a-running-tools-lock",
        f"{CONNECTORS}/settings_editor.py",
        "if abs(time.time() - os.stat(lock).st_mtime) > STALE_LOCK_S:",
        "if True:",
        SETTINGS + "what_a_tool_writes_under_its_lock_is_kept",
    ),
    Mutant(
        "trust-is-recorded-with-roots-rights",
        f"{CONNECTORS}/settings_editor.py",
        "if ids is not None:",
        "if False:",
        SETTINGS + "the_file_is_changed_with_the_rights_of_the_agents_account",
    ),
    Mutant(
        "a-nested-tool-reports-its-session",
        f"{CONNECTORS}/hooks/run.py",
        "if terminal and _is_in_foreground(tool_pid, terminal):",
        "if terminal:",
        "manager/tests/connectors/test_hooks.py::test_a_tool_that_the_agent_runs_reports_nothing",
    ),
    Mutant(
        "a-caption-blocks-by-itself",
        TRACKER,
        "plain = [each for each in records if each.during is None]",
        "plain = records",
        CAPTIONS + "a_hook_alone_never_makes_an_agent_blocked",
    ),
    Mutant(
        "a-caption-outlives-its-question",
        TRACKER,
        "if each.during not in left]",
        "if True]",
        CAPTIONS + "a_question_never_has_the_text_of_an_earlier_one",
    ),
    Mutant(
        "a-queued-question-is-not-quoted",
        TRACKER,
        "if len(captions) > 1:",
        "if False:",
        CAPTIONS + "queued_questions_are_all_quoted",
    ),
    Mutant(
        "the-last-question-takes-a-second-answer",
        TRACKER,
        "if kept.answers < len(_captions(self._records)):",
        "if True:",
        CAPTIONS + "there_is_one_id_for_each_queued_question_and_no_more",
    ),
    Mutant(
        "a-repository-chooses-the-folder-that-is-trusted",
        f"{CONNECTORS}/claude.py",
        "if project != next(",
        "if False and project != next(",
        ADAPTERS + "a_repositorys_settings_cannot_have_claude_trust_another_folder",
    ),
    Mutant(
        "a-homes-path-runs-in-the-shell-of-codex",
        f"{CONNECTORS}/codex.py",
        r'r"\\\g<0>"',
        r'r"\g<0>"',
        ADAPTERS + "cotal_is_found_after_a_profile_has_reset_the_path",
    ),
]
