"""Faults in `features/access/`."""

from smoke.mutants.mutant import MANAGER, Mutant

ACCESS = "smoke/features/access/test_access.py::test_"

MUTANTS = [
    Mutant(
        "a-read-only-operator-may-call-anything",
        f"{MANAGER}/features/access/commands.py",
        "admin = request.role is Role.ADMIN",
        "admin = True",
        ACCESS + "the_broker_keeps_a_read_only_operator_from_changing_or_reading_secrets",
    ),
]
