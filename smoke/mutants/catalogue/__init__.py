"""Every module here lists the mutants of one area, as `MUTANTS`."""

from importlib import import_module
from pkgutil import iter_modules

MUTANTS = [
    mutant
    for area in iter_modules(__path__)
    for mutant in import_module(f"{__name__}.{area.name}").MUTANTS
]
