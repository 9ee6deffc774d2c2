"""Faults in `cotal upgrade`, and in the manager's side of it."""

from smoke.mutants.mutant import MANAGER, Mutant

COMMAND = "cli/cotal_cli/commands/setup/upgrade"
SUCCESSOR = "contracts/cotal/successor.py"
DAEMON = f"{MANAGER}/app/daemon.py"

UPGRADE = "smoke/upgrade/test_upgrade.py::test_"
LADDER = "smoke/upgrade/test_upgrade_ladder.py::test_"
FIRST_RELEASE = "smoke/upgrade/test_first_release.py::test_"
SYSTEMD = "smoke/upgrade/test_under_systemd.py::test_"
UNFIT = UPGRADE + "a_release_that_could_not_take_over_moves_nothing"

MUTANTS = [
    Mutant(
        "the-keeper-moves-before-the-manager-is-checked",
        f"{COMMAND}/command.py",
        "    await manager.check()\n",
        "",
        UNFIT + "[cannot_import]",
    ),
    Mutant(
        "a-manager-moves-unchecked",
        f"{MANAGER}/app/upgrade_listener.py",
        "            await successor.check()\n",
        "",
        UPGRADE + "the_manager_checks_again_before_it_moves",
    ),
    Mutant(
        "an-upgrade-does-not-check-the-store",
        f"{MANAGER}/app/migrate.py",
        "        await _pending_steps(store)\n",
        "        pass\n",
        UNFIT + "[reads_no_such_store]",
    ),
    Mutant(
        "an-upgrade-does-not-check-the-brokers-address",
        f"{MANAGER}/app/start_check.py",
        '    take_home.next_identity(home, "manager", settings.broker_port, home_setup)\n',
        "",
        UNFIT + "[would_move_the_broker]",
    ),
    Mutant(
        "an-upgrade-does-not-check-the-metrics-port",
        f"{MANAGER}/app/commands.py",
        "0 if start_check.manager_listens_on(home, port) else port",
        "0",
        UNFIT + "[wants_a_port_that_is_taken]",
    ),
    Mutant(
        "an-upgrade-does-not-check-the-disk",
        f"{MANAGER}/app/start_check.py",
        "room.why_no_room(home.root)",
        "None",
        UPGRADE + "a_manager_is_not_replaced_on_a_full_disk",
    ),
    Mutant(
        "a-manager-moves-to-code-that-was-not-asked-for",
        SUCCESSOR,
        'if report["build"] != self.installation.build:',
        "if False:",
        UNFIT + "[loads_other_code]",
    ),
    Mutant(
        "the-keepers-refusal-is-ignored",
        f"{COMMAND}/keeper.py",
        "suppress(TimeoutError, ",
        "suppress(Refused, TimeoutError, ",
        UNFIT + "[cannot_load_the_keepers_state]",
    ),
    Mutant(
        "the-keeper-is-asked-to-move-only-once",
        f"{COMMAND}/keeper.py",
        "_MAX_REQUESTS = 3",
        "_MAX_REQUESTS = 1",
        LADDER + "a_keeper_that_is_killed_after_it_has_agreed_is_asked_again",
    ),
    Mutant(
        "an-upgrade-lets-go-of-the-home",
        SUCCESSOR,
        "        os.set_inheritable(lock, True)\n",
        "",
        LADDER + "no_other_manager_can_take_the_home_meanwhile[after-exec]",
    ),
    Mutant(
        "a-new-manager-probes-its-own-lock",
        f"{MANAGER}/app/start.py",
        "if held_lock is None:",
        "if True:",
        LADDER + "no_other_manager_can_take_the_home_meanwhile[home-checked]",
    ),
    Mutant(
        "an-upgrade-overtakes-a-stop",
        DAEMON,
        "                self._call_off_upgrade()\n",
        "",
        LADDER + "a_manager_that_is_told_to_stop_does_not_come_back[accepted]",
    ),
    Mutant(
        "an-upgrade-drops-a-late-stop",
        DAEMON,
        "signal.signal(number, self._call_off_upgrade)",
        "pass",
        LADDER + "a_manager_that_is_told_to_stop_does_not_come_back[lease-released]",
    ),
    Mutant(
        "a-slow-drain-leaves-no-manager",
        DAEMON,
        "if left_over and self._successor is not None:",
        "if False:",
        UPGRADE + "work_that_outlasts_the_drain_is_finished_by_the_new_manager",
    ),
    Mutant(
        "an-upgrade-tells-systemd-of-a-stop",
        DAEMON,
        "        self._successor = successor\n",
        "        self._successor = successor\n        self._systemd.stopping()\n",
        SYSTEMD + "the_managers_unit_carries_on_and_is_never_told_of_a_stop",
    ),
    Mutant(
        "a-new-manager-starves-the-watchdog",
        f"{MANAGER}/app/upgrade_listener.py",
        "self._variables = dict(os.environ)",
        "self._variables = os.environ",
        SYSTEMD + "the_managers_unit_carries_on_and_is_never_told_of_a_stop",
    ),
    Mutant(
        "an-upgrade-leaves-the-units-behind",
        f"{COMMAND}/command.py",
        "    systemd.refuse_other_installation(cli.home)\n",
        "",
        SYSTEMD + "units_of_another_installation_move_nothing_until_they_are_written_again",
    ),
    Mutant(
        "an-upgrade-leaves-processes-in-the-old-venv",
        f"{COMMAND}/steps.py",
        " and in_same_folder(words[0], wanted.python)",
        "",
        UPGRADE + "the_same_build_in_another_venv_is_moved_to_so_that_the_old_one_can_go",
    ),
    Mutant(
        "two-upgrades-run-at-once",
        f"{COMMAND}/steps.py",
        "fcntl.LOCK_EX",
        "fcntl.LOCK_SH",
        UPGRADE + "two_commands_at_once_move_each_process_once",
    ),
    Mutant(
        "the-first-release-is-stopped-unchecked",
        f"{COMMAND}/manager.py",
        'await successor.check(cwd=f"/proc/{pid}/cwd")',
        "pass",
        FIRST_RELEASE + "its_manager_goes_on_if_the_new_one_could_not_start",
    ),
    Mutant(
        "a-foreground-manager-is-restarted-in-the-background",
        f"{COMMAND}/manager.py",
        'if "--detached" in successor.options:',
        "if True:",
        FIRST_RELEASE + "its_manager_in_the_foreground_is_left_to_the_printed_commands",
    ),
    Mutant(
        "a-restarted-manager-keeps-an-agents-mark",
        f"{COMMAND}/first_release.py",
        "_KINDS_OF_LIMIT = 16",
        "_KINDS_OF_LIMIT = 0",
        FIRST_RELEASE + "a_manager_that_an_agent_has_upgraded_outlives_that_agent",
    ),
    Mutant(
        "a-restart-is-interrupted-with-the-command",
        f"{COMMAND}/first_release.py",
        "start_new_session=True",
        "start_new_session=False",
        LADDER + "the_command_is_killed_while_it_restarts_a_manager_of_the_first_release",
    ),
]
