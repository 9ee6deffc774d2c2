"""Faults in `setup/`."""

from smoke.mutants.mutant import MANAGER, Mutant

EXTERNAL = "smoke/setup/test_external.py::test_"
FOREIGN_KEYS = "smoke/setup/test_foreign_keys.py::test_"
SERVER_PROGRAM = "smoke/trust/test_server_program.py::test_"

MUTANTS = [
    Mutant(
        "signing-keys-shut-the-last-release-out",
        f"{MANAGER}/setup/external.py",
        "    strict = False\n",
        "    strict = True\n",
        EXTERNAL + "the_last_release_can_join_unless_the_deployment_is_strict",
    ),
    Mutant(
        "a-home-forgets-its-server-program",
        f"{MANAGER}/setup/own_broker.py",
        " or server_program.remembered(home)",
        "",
        SERVER_PROGRAM + "a_home_starts_the_program_that_it_last_used",
    ),
    Mutant(
        "2.9-is-started-as-a-node",
        f"{MANAGER}/setup/own_broker.py",
        "identity.broker.replicas if identity else 1",
        "1",
        SERVER_PROGRAM + "2_9_is_never_started_as_a_node_of_a_cluster",
    ),
    Mutant(
        "a-home-takes-another-fleets-keys",
        f"{MANAGER}/setup/own_keys.py",
        "return bool(known) and account not in known",
        "return False",
        FOREIGN_KEYS + "a_home_with_its_own_broker_refuses_them[release]",
    ),
    Mutant(
        "a-home-joins-the-other-fleet-on-its-broker",
        f"{MANAGER}/setup/own_keys.py",
        "if there and there.isdisjoint(",
        "if not there and there.isdisjoint(",
        FOREIGN_KEYS + "a_home_refuses_them_even_if_its_broker_serves_both_fleets[release]",
    ),
]
