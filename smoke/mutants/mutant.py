"""Each mutant replaces one piece of text, which must stand exactly once in its file."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]

MANAGER = "manager/cotal_manager"
KEEPER = "manager/cotal_keeper"


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    old: str
    new: str
    check: str
