"""Faults in `features/terminals/`."""

from smoke.mutants.mutant import MANAGER, Mutant

TERMINALS = "smoke/features/terminals/test_terminals.py::test_"

MUTANTS = [
    Mutant(
        "a-viewer-gets-every-sequence",
        f"{MANAGER}/features/terminals/viewing.py",
        "relay.drawing(output)",
        "output",
        TERMINALS + "the_terminal_is_restored_however_attach_ends[rm]",
    ),
]
