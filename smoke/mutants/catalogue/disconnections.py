"""Faults in telling how long an agent has been disconnected."""

from smoke.mutants.mutant import MANAGER, Mutant

RULES = f"{MANAGER}/features/agents/disconnections.py"
TESTS = "smoke/features/agents/test_disconnections.py::test_"

MUTANTS = [
    Mutant(
        "an-agent-without-grants-is-called-disconnected",
        RULES,
        " and _is_meant_to_connect(slot.launch):",
        ":",
        TESTS + "only_an_agent_that_uses_the_bus_is_ever_disconnected",
    ),
    Mutant(
        "the-end-of-a-call-is-a-disconnection",
        RULES,
        "        if not connection.is_call:\n",
        "        if True:\n",
        TESTS + "only_an_agent_that_uses_the_bus_is_ever_disconnected",
    ),
    Mutant(
        "a-loss-that-nobody-saw-is-given-as-exact",
        RULES,
        "earliest_at=None if is_exact else earliest",
        "earliest_at=None",
        TESTS + "a_loss_that_nobody_saw_has_bounds_unless_down_caused_it[killed]",
    ),
]
