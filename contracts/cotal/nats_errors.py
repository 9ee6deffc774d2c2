"""The errors of the NATS client that is in use: nats-py, or its stand-in while waiting blocks."""

import importlib
from typing import TYPE_CHECKING

from cotal import waiting

__all__ = ["Error", "NoRespondersError", "SecureConnWantedError"]

if TYPE_CHECKING:
    from nats.errors import Error, NoRespondersError, SecureConnWantedError
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'cotal.nats_errors' has no attribute {name!r}")
        client = "cotal.light.connection" if waiting.is_blocking() else "nats.errors"
        return getattr(importlib.import_module(client), name)
