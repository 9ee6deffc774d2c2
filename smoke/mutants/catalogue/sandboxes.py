"""Sandboxes: each thing that an agent cannot do, and that it never runs without one."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

CANNOT = "smoke/features/sandbox/test_cannot.py::test_"
CAN = "smoke/features/sandbox/test_can.py::test_"
REFUSALS = "smoke/features/sandbox/test_refusals.py::test_"
JOB_RULES = "manager/tests/features/jobs/test_job_rules.py::test_"
LAYOUT, ENTRY = f"{KEEPER}/sandbox/layout.py", f"{KEEPER}/sandbox/entry.py"
POLICY = f"{MANAGER}/reconcile/launching/sandboxes.py"
RIGHTS = f"{MANAGER}/features/jobs/rights.py"

WRITES = CANNOT + "it_writes_its_directory_its_tmp_and_its_grants_and_nowhere_else"
THE_HOME = CANNOT + "it_sees_nothing_of_the_home_or_of_other_agents"
SECRETS = CANNOT + "it_reads_the_users_secrets_only_if_they_are_granted"
BUS = CANNOT + "it_does_not_reach_the_session_bus_or_the_ssh_agent"
ITS_JOBS = CANNOT + "its_jobs_are_confined_as_tightly_whatever_they_ask_for"
BESIDE = CANNOT + "its_probes_its_cleanup_and_an_exec_are_confined_too"
SHEDS = CAN + "a_process_that_sheds_its_mark_and_its_parent_ends_with_the_sandbox"

MUTANTS = [
    Mutant(
        "a-sandbox-writes-the-system",
        LAYOUT,
        '["--ro-bind", "/", "/",',
        '["--bind", "/", "/",',
        WRITES,
    ),
    Mutant(
        "a-sandbox-writes-what-it-may-read",
        LAYOUT,
        '"--bind" if access is Access.WRITE else "--ro-bind"',
        '"--bind"',
        WRITES,
    ),
    Mutant(
        "a-sandbox-writes-a-directory-that-is-under-readable",
        LAYOUT,
        "if route.real not in granted:",
        "if False:",
        REFUSALS + "a_directory_under_readable_is_read_only_unless_it_is_under_writable_too",
    ),
    Mutant(
        "a-sandbox-of-root-sets-up-the-kernel",
        LAYOUT,
        "if os.geteuid() == 0 else []",
        "if False else []",
        WRITES,
    ),
    Mutant(
        "sandboxes-share-the-hosts-tmp",
        LAYOUT,
        '["--bind", config.tmp, _TMP]',
        '["--bind", _TMP, _TMP]',
        WRITES,
    ),
    Mutant(
        "a-sandboxed-program-keeps-its-capabilities",
        ENTRY,
        "    libc.give_up_privileges()\n",
        "",
        CANNOT + "it_has_no_capability_and_none_of_the_keepers_files[False]",
    ),
    Mutant(
        "a-sandboxed-program-gets-the-keepers-files",
        ENTRY,
        "os.closerange(report, may_run)",
        "pass",
        CANNOT + "it_has_no_capability_and_none_of_the_keepers_files[False]",
    ),
    Mutant(
        "a-sandbox-shows-the-home",
        LAYOUT,
        "(self._fleet_home, self._lanes, *self._sealed, *config.hidden)",
        "config.hidden",
        THE_HOME + "[readable]",
    ),
    Mutant(
        "the-homes-keys-can-be-granted",
        LAYOUT,
        "        if self._is_the_fleets(route.real):",
        "        if False:",
        CANNOT + "no_part_of_the_home_can_be_granted",
    ),
    Mutant(
        "a-sandbox-shares-the-hosts-processes",
        ENTRY,
        '("user", "mnt", "pid", "ipc")',
        '("user", "mnt", "ipc")',
        CANNOT + "it_neither_sees_nor_signals_other_agents_processes",
    ),
    Mutant(
        "a-sandbox-shows-the-users-home",
        POLICY,
        "                yield home\n",
        "                pass\n",
        SECRETS,
    ),
    Mutant("a-granted-home-shows-its-secrets", POLICY, "in places.USERS_SECRETS", "in ()", SECRETS),
    Mutant(
        "a-sandbox-shows-a-token-for-git",
        POLICY,
        "_GIT_SECRET.search(text) is not None",
        "False",
        CANNOT + "it_reads_the_users_git_settings_unless_they_hold_a_token",
    ),
    Mutant(
        "a-secret-can-be-moved-from-under-its-cover",
        LAYOUT,
        "needed[folder] = Access.WRITE",
        "pass",
        CANNOT + "it_cannot_uncover_a_secret_for_its_next_start",
    ),
    Mutant(
        "a-sandbox-reaches-the-session-bus", POLICY, 'r"path=([^,;]+)"', '"nothing"', BUS + "[file]"
    ),
    Mutant(
        "a-sandbox-reaches-the-ssh-agent",
        POLICY,
        "in places.NAMED_BY_VARIABLES",
        "in ()",
        BUS + "[file]",
    ),
    Mutant(
        "a-sandbox-reaches-an-abstract-bus",
        ENTRY,
        "    libc.shut_out_abstract_sockets()\n",
        "",
        BUS + "[abstract]",
    ),
    Mutant(
        "an-agents-link-is-granted",
        LAYOUT,
        "        route.check(self._writable)\n",
        "",
        CANNOT + "a_link_that_it_has_made_opens_nothing_at_its_next_start",
    ),
    Mutant(
        "an-agents-link-becomes-its-directory",
        f"{KEEPER}/next_start.py",
        "directory=sandbox.directory or named",
        "directory=sandbox.directory",
        CANNOT + "a_link_in_the_place_of_its_directory_opens_nothing",
    ),
    Mutant(
        "an-agents-link-on-its-path-is-shown",
        LAYOUT,
        " and route.link_within(self._writable) is None",
        "",
        CANNOT + "a_link_on_its_path_opens_nothing",
    ),
    Mutant(
        "an-agents-link-is-read-as-its-env-file",
        f"{MANAGER}/reconcile/launching/envfile.py",
        "route.link_within(writable) or ",
        "",
        CANNOT + "its_env_file_can_neither_be_a_link_of_its_own_nor_open_anything",
    ),
    Mutant(
        "an-agent-replaces-bubblewrap",
        POLICY,
        "fixed=[bwrap, ",
        "fixed=[",
        CANNOT + "it_cannot_change_the_programs_that_confine_it",
    ),
    Mutant(
        "an-agent-adds-a-program-to-the-managers-path",
        POLICY,
        "*venv, *search_path, ",
        "*venv, ",
        CANNOT + "it_cannot_put_a_program_where_the_manager_looks_for_one",
    ),
    Mutant(
        "an-agents-directory-holds-the-managers-modules",
        LAYOUT,
        "if any(map(self._can_write, (route.real, *route.links))):",
        "if False:",
        CANNOT + "it_is_refused_if_the_managers_programs_cannot_be_kept_from_it[PYTHONPATH]",
    ),
    Mutant(
        "an-agents-link-moves-its-socket",
        LAYOUT,
        "filter(is_path, addresses)",
        "()",
        CANNOT + "a_link_that_it_has_made_does_not_move_its_socket",
    ),
    Mutant(
        "a-bin-in-the-home-directory-shows-its-keys",
        f"{KEEPER}/sandbox/installations.py",
        "folder in hidden or ",
        "",
        CANNOT + "a_bin_in_the_home_directory_shows_none_of_the_users_folders",
    ),
    Mutant(
        "an-agent-holds-the-keeper-up",
        f"{KEEPER}/program_files.py",
        " | os.O_NONBLOCK",
        "",
        CANNOT + "it_cannot_hold_the_keeper_up_with_its_probes_file",
    ),
    Mutant(
        "an-earlier-release-takes-over-a-sandboxed-agent",
        f"{KEEPER}/keeper.py",
        "        upgrade.note_format(self._state)\n",
        "",
        "manager/tests/keeper/test_standby.py::"
        "test_code_that_would_ignore_a_sandbox_is_not_moved_to_while_there_is_one[agent]",
    ),
    Mutant(
        "a-probe-runs-outside-the-sandbox",
        f"{KEEPER}/probes.py",
        "tty=False, sockets=None",
        "tty=False, sockets=None, sandbox=None",
        BESIDE,
    ),
    Mutant(
        "a-cleanup-runs-outside-the-sandbox",
        f"{KEEPER}/cleanups.py",
        "cwd=cwd, sandbox=sandbox",
        "cwd=cwd, sandbox=None",
        BESIDE,
    ),
    Mutant(
        "an-exec-runs-outside-the-sandbox",
        f"{MANAGER}/features/exec/session.py",
        "program.sandbox.frame() if program.sandbox else None",
        "None",
        BESIDE,
    ),
    Mutant(
        "a-sandboxed-agents-job-is-unconfined",
        RIGHTS,
        'keys | grants | {"sandbox": True, "submitter": submitter}',
        "keys",
        ITS_JOBS,
    ),
    Mutant("a-jobs-own-keys-open-its-sandbox", RIGHTS, ', "submitter": submitter}', "}", ITS_JOBS),
    Mutant(
        "a-job-exceeds-its-agents-limits",
        RIGHTS,
        "key: min(filter(",
        "key: max(filter(",
        JOB_RULES + "a_job_has_at_most_the_limits_of_its_agent",
    ),
    Mutant(
        "a-sandboxed-agents-job-makes-a-socket",
        RIGHTS,
        "bool(wanted.sockets)",
        "False",
        JOB_RULES + "a_sandboxed_agents_job_has_no_socket_made_outside",
    ),
    Mutant(
        "a-lanes-hook-is-charged-for-the-hosts-processes",
        f"{KEEPER}/sandbox/once.py",
        "procfs.mark_for(0, os.urandom(16).hex())",
        "procfs.mark_of(0)",
        "manager/tests/keeper/test_once.py::"
        "test_its_limits_count_its_own_processes_and_none_of_the_hosts",
    ),
    Mutant(
        "a-sandbox-outlasts-its-tree",
        f"{KEEPER}/trees.py",
        "for process in holders[mark]:",
        "for process in (holders[mark].clear() or ()):",
        SHEDS + "[alone]",
    ),
    Mutant(
        "a-holder-that-has-lost-its-mark-outlasts-its-tree",
        f"{KEEPER}/trees.py",
        "+= self._noted_holder(mark)",
        "+= []",
        SHEDS + "[holder]",
    ),
    Mutant(
        "a-sandboxs-credential-is-not-renewed",
        f"{MANAGER}/trust/credentials.py",
        "(self._copies, *in_sandboxes)",
        "(self._copies,)",
        CAN + "it_reads_its_credential_after_each_renewal",
    ),
    Mutant(
        "an-old-keeper-runs-a-sandboxed-agent",
        f"{MANAGER}/reconcile/launching/seat_config.py",
        '(launch.sandbox, "sandbox"',
        '(False, "sandbox"',
        REFUSALS + "a_keeper_of_the_first_release_is_given_no_sandboxed_agent",
    ),
    Mutant(
        "a-host-without-namespaces-is-chosen",
        f"{MANAGER}/seats/link.py",
        "return await _cannot_start_in_sandbox(program)",
        "return None",
        REFUSALS + "a_host_that_forbids_namespaces_says_so_and_is_not_chosen",
    ),
]
