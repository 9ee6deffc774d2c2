"""Stand-ins for libraries that take longer to import than a command takes to run.

The `cotal` command uses them for its frequent commands. They are no part of the public API, and a
program that imports `cotal` gets the real libraries. docs/light-path.md has the design.
"""

import sys

_is_chosen = False


def choose() -> bool:
    """Have this process use the stand-ins. Return False if it has loaded the models already."""
    global _is_chosen
    if "cotal.models.library" not in sys.modules:
        _is_chosen = True
    return _is_chosen


def is_chosen() -> bool:
    return _is_chosen
