"""Use a fleet from Python: `cotal.Client` for operators, `cotal.agent.connect()` for agents.

The names are loaded lazily, because the keeper imports this and uses only the standard library.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["Client", "CotalError", "Home", "agent"]

if TYPE_CHECKING:
    from cotal import agent
    from cotal.client import Client
    from cotal.errors import CotalError
    from cotal.home import Home
else:

    def __getattr__(name):
        if name == "agent":
            return importlib.import_module("cotal.agent")
        module = {"Client": "client", "CotalError": "errors", "Home": "home"}.get(name)
        if module is None:
            raise AttributeError(f"module 'cotal' has no attribute {name!r}")
        return getattr(importlib.import_module(f"cotal.{module}"), name)
