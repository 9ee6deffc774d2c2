"""Faults in `features/agents/`."""

from smoke.mutants.mutant import MANAGER, Mutant

EXCUSES = "smoke/simulation/test_excuses.py::test_"
SILENT_SERVER = "smoke/trust/test_silent_server.py::test_"

MUTANTS = [
    Mutant(
        "a-restart-ends-what-cannot-be-retired",
        f"{MANAGER}/features/agents/preflight.py",
        "    if replaces:\n",
        "    if False:\n",
        SILENT_SERVER
        + "the_strict_rule_refuses_a_restart_and_finishes_a_stop_when_the_server_is_back",
    ),
    Mutant(
        "simulated-stop-succeeds-too-early",
        f"{MANAGER}/features/agents/stopping.py",
        "if intents.is_taken(slot) or is_wanted",
        "if is_wanted",
        EXCUSES + "a_stop_after_a_loss_still_succeeds_only_once_the_lifecycle_is_retired",
    ),
]
