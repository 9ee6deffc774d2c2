"""Name a module's classes without importing it, so that a table of all commands costs little."""

import importlib
from typing import Any


class Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_Class":
        return _Class(self._name, name)


class _Class:
    """This imports the class when it is first called, or asked for an attribute."""

    def __init__(self, module: str, name: str) -> None:
        self._module = module
        self._name = name

    def _real(self) -> Any:
        return getattr(importlib.import_module(self._module), self._name)

    def __call__(self, /, **fields: Any) -> Any:
        return self._real()(**fields)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)
