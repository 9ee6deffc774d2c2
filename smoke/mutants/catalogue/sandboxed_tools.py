"""Faults in what a connector opens to a sandbox, and in carrying a login."""

from smoke.mutants.mutant import MANAGER, Mutant

HOMES = f"{MANAGER}/connectors/tool_homes"
LAUNCHING = f"{MANAGER}/reconcile/launching"
INSIDE = "smoke/features/connectors/test_sandboxed.py::test_"
LOGINS = "manager/tests/connectors/test_logins.py::test_"

MUTANTS = [
    Mutant(
        "a-tools-settings-are-writable",
        f"{LAUNCHING}/sandboxed_tools.py",
        "tool_home=str(self._home.path),",
        "tool_home=str(self._home.path), writable=[str(self._home.tool.folder)],",
        INSIDE + "the_users_settings_are_there_but_cannot_be_changed_or_added_to",
    ),
    Mutant(
        "a-skills-link-opens-a-secret",
        f"{HOMES}/homes.py",
        " if not is_within(os.path.realpath(link), secrets)]",
        "]",
        INSIDE + "the_users_settings_are_there_but_cannot_be_changed_or_added_to",
    ),
    Mutant(
        "a-moved-login-is-in-plain-sight",
        f"{LAUNCHING}/sandboxes.py",
        "BUILT_IN.values() if tool.files)",
        "BUILT_IN.values() if False)",
        INSIDE + "the_spec_and_the_manager_can_move_a_tools_folder_but_an_env_file_cannot",
    ),
    Mutant(
        "tools-in-all-directories-share-a-home",
        f"{LAUNCHING}/sandboxed_tools.py",
        "cwd, ids = self._launch.cwd, self._ids",
        'cwd, ids = "/", self._ids',
        INSIDE + "agents_in_other_directories_share_nothing_but_the_login",
    ),
    Mutant(
        "a-connectors-path-is-made-through-a-link",
        f"{LAUNCHING}/sandboxed_tools.py",
        "route.check(self._exposed)",
        "pass",
        INSIDE + "a_connectors_path_is_not_made_through_a_link_of_the_agents",
    ),
    Mutant(
        "a-login-is-read-through-a-link",
        f"{HOMES}/files.py",
        "os.O_RDONLY | os.O_NOFOLLOW",
        "os.O_RDONLY",
        LOGINS + "no_link_is_followed",
    ),
    Mutant(
        "a-tools-folder-is-entered-through-a-link",
        f"{HOMES}/files.py",
        "os.O_DIRECTORY | os.O_NOFOLLOW",
        "os.O_DIRECTORY",
        LOGINS + "no_link_is_followed",
    ),
    Mutant(
        "an-agent-retypes-a-login",
        f"{HOMES}/logins.py",
        " and _type_of(copy[key]) == _type_of(users[key]):",
        ":",
        LOGINS + "the_agent_can_neither_add_nor_remove_nor_retype_an_entry",
    ),
    Mutant(
        "a-failed-refresh-signs-the-user-out",
        f"{HOMES}/logins.py",
        " and not _is_spent(copy[key])",
        "",
        LOGINS + "of_two_refreshes_the_users_counts_unless_it_has_failed",
    ),
    Mutant(
        "a-copy-in-a-sandbox-reports-as-the-agent",
        f"{MANAGER}/connectors/hooks/run.py",
        "if terminal == _IN_A_SANDBOX and",
        "if False and",
        INSIDE + "a_copy_of_the_tool_reports_nothing_though_its_terminal_has_the_agents_number",
    ),
    Mutant(
        "a-new-manager-carries-no-login",
        f"{LAUNCHING}/environment.py",
        "self._logins.resume(path)",
        "pass",
        INSIDE + "a_refreshed_login_goes_both_ways_also_under_a_new_manager",
    ),
]
