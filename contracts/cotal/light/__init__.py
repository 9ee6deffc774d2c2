"""Stand-ins for pydantic and nats-py, which take longer to import than a command takes to run.

The `cotal` command uses them for its frequent commands. They are no part of the public API, and a
program that imports `cotal` gets the real libraries. docs/light-path.md has the design.
"""

import sys

_has_light_models = False


def choose_models() -> bool:
    """Have the models built on `cotal.light.models`. Return False if it is too late for that."""
    global _has_light_models
    if "cotal.models.library" not in sys.modules:
        _has_light_models = True
    return _has_light_models


def has_light_models() -> bool:
    return _has_light_models
