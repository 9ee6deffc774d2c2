"""Faults with the server's program and version, somebody else's deployment, and a home's keys."""

from smoke.mutants.mutant import MANAGER, Mutant

NEWEST = "smoke/features/cluster/test_newest_server.py::test_no_racing_command_or_write_fails_on_a_cluster_of_the_newest_server"
PROGRAM = "smoke/trust/test_server_program.py::test_"
KEYS = "smoke/setup/test_foreign_keys.py::test_"
EXTERNAL = "smoke/setup/test_external.py::test_"

MUTANTS = [
    Mutant(
        "a-busy-subject-fails-a-write",
        f"{MANAGER}/store/stream.py",
        "_BUSY = (10164, 10167)",
        "_BUSY = (10167,)",
        NEWEST,
    ),
    Mutant(
        "a-busy-subject-is-taken-for-a-lost-race",
        f"{MANAGER}/store/stream.py",
        "if error.number == _WRONG_LAST_SEQUENCE:",
        "if error.number in (_WRONG_LAST_SEQUENCE, *_BUSY):",
        NEWEST,
    ),
    Mutant(
        "a-home-forgets-its-server-program",
        f"{MANAGER}/setup/own_broker.py",
        " or server_program.remembered(home)",
        "",
        PROGRAM + "a_home_starts_the_program_that_it_last_used",
    ),
    Mutant(
        "an-older-server-opens-a-newer-store",
        f"{MANAGER}/trust/server_program.py",
        "if writer is not None and version[:2] < writer[:2]:",
        "if False:",
        PROGRAM + "a_program_that_is_replaced_under_a_running_manager_is_checked_again",
    ),
    Mutant(
        "the-first-releases-store-has-no-version",
        f"{MANAGER}/trust/server_program.py",
        "        return Version.last_in(log, after=",
        "        Version.last_in(log, after=",
        PROGRAM + "a_program_older_than_the_store_is_refused_before_it_starts[release]",
    ),
    Mutant(
        "2.9-is-started-as-a-node",
        f"{MANAGER}/setup/own_broker.py",
        "identity.broker.replicas if identity else 1",
        "1",
        PROGRAM + "2_9_is_never_started_as_a_node_of_a_cluster",
    ),
    Mutant(
        "a-home-takes-another-fleets-keys",
        f"{MANAGER}/setup/own_keys.py",
        "return bool(known) and keys.control.public not in known",
        "return False",
        KEYS + "a_home_with_its_own_broker_refuses_them[release]",
    ),
    Mutant(
        "a-home-never-notes-its-fleet",
        f"{MANAGER}/app/commands.py",
        "        own_keys.remember(place)\n",
        "",
        KEYS + "a_joined_home_that_has_lost_its_keys_takes_only_its_own_fleets_invitation",
    ),
    Mutant(
        "a-home-joins-the-other-fleet-on-its-broker",
        f"{MANAGER}/setup/own_keys.py",
        "if there and there.isdisjoint(",
        "if not there and there.isdisjoint(",
        KEYS + "a_home_refuses_them_even_if_its_broker_serves_both_fleets[release]",
    ),
    Mutant(
        "an-agent-that-cannot-connect-is-launched",
        f"{MANAGER}/trust/control_line.py",
        "        if needed <= DEFAULT_BYTES:\n",
        "        if needed <= 10 * DEFAULT_BYTES:\n",
        "smoke/trust/test_control_line.py::test_grants_that_cannot_fit_are_refused_before_anything_changes[1]",
    ),
    Mutant(
        "signing-keys-shut-the-last-release-out",
        f"{MANAGER}/setup/external.py",
        "    strict = False\n",
        "    strict = True\n",
        EXTERNAL + "the_last_release_can_join_unless_the_deployment_is_strict",
    ),
]
