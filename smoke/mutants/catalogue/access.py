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
    Mutant(
        "a-tap-may-publish",
        f"{MANAGER}/features/access/commands.py",
        '"tap", ttl_s, [], [request.subject]',
        '"tap", ttl_s, [request.subject], [request.subject]',
        "smoke/features/access/test_tap.py::test_"
        "a_taps_credential_can_only_listen_to_its_subject_and_only_an_admin_gets_one",
    ),
]
