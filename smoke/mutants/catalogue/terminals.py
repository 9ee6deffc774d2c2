"""Faults in `features/terminals/`, and in what it uses."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

TERMINALS = "smoke/features/terminals/test_terminals.py::test_"
KEYS = "smoke/features/terminals/test_keys_and_queries.py::test_"
SCROLLBACK = "smoke/features/terminals/test_scrollback.py::test_"
ANSWERS = "manager/tests/terminal/test_answers.py::test_"
VIEWING = f"{MANAGER}/features/terminals/viewing.py"

MUTANTS = [
    Mutant(
        "a-viewer-gets-every-sequence",
        VIEWING,
        "relay.drawing(output)",
        "output",
        TERMINALS + "the_terminal_is_restored_however_attach_ends[rm]",
    ),
    Mutant(
        "any-agent-writes-to-the-clipboard",
        VIEWING,
        " and await self.allows_clipboard(alias)",
        "",
        TERMINALS + "the_terminal_is_restored_however_attach_ends[rm]",
    ),
    Mutant(
        "an-agent-reads-the-clipboard",
        f"{MANAGER}/features/terminals/relay.py",
        "[A-Za-z0-9+/]",
        "[A-Za-z0-9+/?]",
        KEYS + "the_clipboard_is_written_only_while_allowed_and_attached",
    ),
    Mutant(
        "a-redraw-repeats-the-scrollback",
        VIEWING,
        "since(had or 0)",
        "since(0)",
        SCROLLBACK + "a_viewer_gets_each_row_once_across_a_restart_of_the_manager",
    ),
    Mutant(
        "attaching-erases-the-users-scrollback",
        VIEWING,
        "had is not None and had < emulator",
        "(had or 0) < emulator",
        SCROLLBACK + "only_a_viewer_that_was_there_has_its_scrollback_erased_by_the_program",
    ),
    Mutant(
        "extended-keys-outlast-attach",
        "cli/cotal_cli/commands/terminals/viewer.py",
        "last_output[:0] = key_modes.undo()",
        "pass",
        KEYS + "a_viewers_keys_follow_the_program_and_are_restored_on_both_screens",
    ),
    Mutant(
        "a-stale-query-is-answered",
        f"{KEEPER}/queries.py",
        "kept.answered_to = start",
        "pass",
        ANSWERS + "a_query_that_was_given_up_is_not_answered_with_a_later_one",
    ),
]
