"""Leaving out the libraries that others import at once, and that most managers never use.

Each gets a stand-in, which loads the real module when one of its names is first asked for. So a
library that turns out to be needed costs its memory after all, and nothing else changes. Only
Python's own modules are ever needed late, so installing another release meanwhile does no harm.

The largest is OpenSSL, at 5 MiB. Only TLS needs it, but asyncio, anyio and hashlib all load it.
"""

import importlib
import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_loading = threading.RLock()


class _StandIn(ModuleType):
    def __init__(
        self, name: str, once_loaded: Callable[[ModuleType], None] = lambda _: None
    ) -> None:
        super().__init__(name)
        self._once_loaded = once_loaded

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # The import system and `inspect` probe for such names.
            raise AttributeError(name)
        with _loading:
            if sys.modules.get(self.__name__) is self:
                self._load()
        return getattr(sys.modules[self.__name__], name)

    def _load(self) -> None:
        del sys.modules[self.__name__]
        try:
            self._once_loaded(importlib.import_module(self.__name__))
        except BaseException:  # The process may be out of descriptors, and succeed the next time.
            sys.modules[self.__name__] = self
            raise


def postpone() -> None:
    """Call this before anything else is imported. It does nothing if it comes too late."""
    if "ssl" in sys.modules or "asyncio" in sys.modules:
        return
    if find_spec("_sha2") or find_spec("_sha256"):  # Some builds have only OpenSSL's digests.
        _import_without("hmac", "_hashlib")
    _import_without("shutil", "bz2", "lzma")
    _postpone_ssl()
    for name in ("difflib", "tomllib"):
        sys.modules.setdefault(name, _StandIn(name))
    # The manager uses no plug-ins of pydantic, and the search for them loads 30 modules.
    _leave_out("pydantic.plugin._loader", get_plugins=tuple)
    # It has a JetStream client of its own (`store/jetstream.py`).
    _leave_out("nats.js.client", JetStreamContext=None)
    _leave_out("nats.js.manager", JetStreamManager=None)
    # nats-py would load those 30 modules too, to tell the broker its version.
    _import_without("nats", "importlib.metadata")


def _leave_out(name: str, **imported_from_it: object) -> None:
    module = sys.modules[name] = _StandIn(name)
    vars(module).update(imported_from_it)


def _postpone_ssl() -> None:
    # asyncio would ask the stand-in about every plain socket.
    _import_without("asyncio", "ssl")
    ssl = sys.modules["ssl"] = _StandIn("ssl", _give_to_asyncio)
    # anyio imports this name only for an annotation.
    vars(ssl)["SSLContext"] = object
    importlib.import_module("anyio.streams.tls")
    del vars(ssl)["SSLContext"]


def _give_to_asyncio(ssl: ModuleType) -> None:
    """Let asyncio speak TLS. To use it takes a context, so this has always happened by then."""
    importlib.reload(sys.modules["asyncio.sslproto"])
    for name, module in list(sys.modules.items()):
        if name.startswith("asyncio.") and "ssl" in vars(module):
            vars(module)["ssl"] = ssl


def _import_without(name: str, *optional: str) -> None:
    """Import a module as on a Python that was built without those others."""
    hidden = [each for each in optional if each not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module(name)
    finally:
        for each in hidden:
            del sys.modules[each]
