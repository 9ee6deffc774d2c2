"""Faults in `seats/`."""

from smoke.mutants.mutant import MANAGER, Mutant

EVENTS = "manager/tests/keeper/test_events.py::test_"
HOST_FAULTS = "smoke/reconcile/test_host_faults.py::test_"

MUTANTS = [
    Mutant(
        "a-plan-takes-a-seat-as-last-heard",
        f"{MANAGER}/seats/link.py",
        "answer = await self._catch_up()",
        "answer = None",
        EVENTS + "a_confirmed_seat_shows_a_change_whose_event_had_not_been_read",
    ),
    Mutant(
        "attempts-are-spent-on-a-halting-keeper",
        f"{MANAGER}/seats/link.py",
        "lambda: not self.halting",
        "lambda: True",
        HOST_FAULTS + "launches_wait_for_a_keeper_that_is_shutting_down",
    ),
]
