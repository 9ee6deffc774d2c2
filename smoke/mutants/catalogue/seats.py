"""Faults in `seats/`."""

from smoke.mutants.mutant import MANAGER, Mutant

HOST_FAULTS = "smoke/reconcile/test_host_faults.py::test_"

MUTANTS = [
    Mutant(
        "attempts-are-spent-on-a-halting-keeper",
        f"{MANAGER}/seats/link.py",
        "lambda: not self.halting",
        "lambda: True",
        HOST_FAULTS + "launches_wait_for_a_keeper_that_is_shutting_down",
    ),
]
