"""Faults in stop scopes, signals, sockets, probes, updates in place and spreading."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

MAIN = "manager/tests/keeper/test_main_process.py::test_"
SOCKETS = "smoke/features/services/test_sockets.py::test_"
OPERATING = "smoke/features/services/test_operating.py::test_"
STARTED = MAIN + "only_the_main_process_is_signalled_however_it_was_started"

MUTANTS = [
    Mutant(
        "the-stop-scope-is-ignored",
        f"{KEEPER}/trees.py",
        "        if not ending.main_only:",
        "        if True:",
        STARTED + "[list]",
    ),
    Mutant(
        "a-lost-seat-forgets-its-stop-scope",
        f"{KEEPER}/records.py",
        'bool(frame.get("main_only"))',
        "False",
        MAIN + "it_holds_for_every_way_of_ending[lost]",
    ),
    Mutant(
        "the-shell-takes-the-programs-signal",
        f"{KEEPER}/shell_line.py",
        "    if not is_plain_shell(root.pid):",
        "    if True:",
        MAIN + "a_signal_that_a_shell_would_sit_on_reaches_its_program",
    ),
    Mutant(
        "a-repeated-request-signals-twice",
        f"{KEEPER}/seat_supervisor.py",
        "        if signal_id in progress.signal_ids:",
        "        if False:",
        MAIN + "a_signal_reaches_the_main_process_once_though_the_request_is_repeated",
    ),
    Mutant(
        "a-late-command-hits-the-successor",
        f"{MANAGER}/lifecycle/intents.py",
        "slot.lifecycle_uid != uid or ",
        "",
        OPERATING + "a_command_that_is_tied_to_a_lifecycle_spares_its_successor",
    ),
    Mutant(
        "a-late-command-hits-a-successor-that-is-due",
        f"{MANAGER}/lifecycle/intents.py",
        " != uid or spec.run > slot.run:",
        " != uid:",
        OPERATING + "a_command_that_is_tied_to_a_lifecycle_spares_its_successor",
    ),
    Mutant(
        "a-hand-over-closes-the-sockets",
        f"{KEEPER}/listeners.py",
        "                link.claim(name)",
        "                pass",
        SOCKETS + "a_connection_waits_through_every_kind_of_restart_and_a_stop_closes_the_port",
    ),
    Mutant(
        "a-stopped-agents-port-stays-open",
        f"{MANAGER}/reconcile/executor.py",
        "return seen.seat is None and seen.alias in self.ports.seats.sockets",
        "return False",
        SOCKETS + "a_connection_waits_through_every_kind_of_restart_and_a_stop_closes_the_port",
    ),
    Mutant(
        "a-taken-port-is-found-too-late",
        f"{KEEPER}/listeners.py",
        "self._check_free(address, addresses, ending)",
        "pass",
        SOCKETS + "an_address_that_is_taken_refuses_the_apply_before_anything_changes",
    ),
    Mutant(
        "an-old-replica-vouches-for-a-new-one",
        f"{KEEPER}/connection_probe.py",
        "        if own.count_replicas() <= 1:",
        "        if True:",
        SOCKETS + "an_old_replica_does_not_vouch_for_a_new_one_on_the_socket_they_share[http: /]",
    ),
    Mutant(
        "a-replica-is-ended-for-being-outrun",
        f"{KEEPER}/liveness.py",
        "        if failure and self._runner.outrun:",
        "        if False:",
        SOCKETS + "a_replica_is_not_ended_because_another_takes_the_connections",
    ),
    Mutant(
        "the-slot-is-updated-before-the-keeper",
        f"{MANAGER}/reconcile/update.py",
        '    if not seats.lacks("services"):\n',
        '    await snapshot.write_slot(slot)\n    if not seats.lacks("services"):\n',
        OPERATING + "an_update_is_finished_after_a_kill_at_each_step[update-seat-before]",
    ),
    Mutant(
        "a-crash-overtakes-a-migration",
        f"{KEEPER}/next_start.py",
        "directory if config.keeps_directory else None",
        "directory if False else None",
        "smoke/features/apply/test_links.py::"
        "test_a_crash_does_not_take_an_agent_past_a_migration_that_has_failed",
    ),
    Mutant(
        "an-update-that-is-taken-back-stays-in-the-keeper",
        f"{MANAGER}/lifecycle/planner.py",
        "(slot_agrees and seat_agrees)",
        "slot_agrees",
        OPERATING + "an_update_that_reached_only_the_keeper_is_undone_if_it_is_taken_back",
    ),
    Mutant(
        "a-failed-replica-goes-on-taking-connections",
        f"{MANAGER}/features/agents/roll.py",
        "set_aside(self._reconciler, harmful)",
        "set_aside(self._reconciler, [])",
        SOCKETS + "a_replica_that_fails_a_roll_stops_taking_connections_until_the_next_roll",
    ),
    Mutant(
        "a-roll-goes-on-past-a-crash",
        f"{MANAGER}/features/agents/roll.py",
        "crashed(passed, times=1)",
        "crashed([], times=1)",
        "smoke/features/apply/test_restart.py::"
        "test_a_replica_that_crashes_after_it_was_ready_halts_the_roll",
    ),
    Mutant(
        "another-account-cannot-open-its-streams",
        f"{KEEPER}/forking.py",
        "filter(_is_pipe, streams)",
        "()",
        SOCKETS + "another_account_gets_its_sockets_and_can_open_its_own_streams",
    ),
    Mutant(
        "a-sets-replicas-all-go-to-the-emptiest-host",
        f"{MANAGER}/lifecycle/placement.py",
        "counts = siblings or {}",
        "counts = {}",
        OPERATING + "a_sets_replicas_are_spread_over_the_hosts_whatever_else_runs_there",
    ),
    Mutant(
        "a-roll-waits-for-a-port-that-its-replicas-hold",
        f"{KEEPER}/listeners.py",
        "len(holders) > 1 or ",
        "",
        SOCKETS + "a_move_to_an_overlapping_address_is_refused_unless_one_replacement_frees_it",
    ),
    Mutant(
        "two-agents-share-a-socket",
        f"{KEEPER}/listeners.py",
        "self._check_no_stranger(address, {_set_of(alias)})",
        "pass",
        SOCKETS + "of_two_agents_that_ask_for_an_address_at_once_only_one_gets_it",
    ),
    Mutant(
        "a-probes-pattern-backtracks",
        f"{KEEPER}/connection_probe.py",
        "(?>HTTP",
        "(?:HTTP",
        SOCKETS + "many_interim_responses_do_not_stall_the_keeper",
    ),
    Mutant(
        "a-hand-over-shortens-a-new-probes-time",
        f"{KEEPER}/readiness.py",
        "self._progress.since or since",
        "since",
        OPERATING + "a_new_probe_keeps_its_time_through_a_hand_over",
    ),
]
