"""Who asked for the command that the present task serves."""

from collections.abc import Mapping
from contextvars import ContextVar

from cotal import subjects
from cotal.text import printable
from cotal_manager.lifecycle.rows import Asked
from cotal_manager.store.rows import Registry

MAX_CHARACTERS = 100

asked = ContextVar[Asked | None]("asked", default=None)


def identify(registry: Registry, reply: str, headers: Mapping[str, str]) -> str:
    """Return the requester's name.

    An issued credential can hear answers only in its own inbox, so the reply subject identifies it.
    Any other caller is taken to be who its header says.
    """
    for name, operator in registry.operators.items():
        if reply.startswith(f"{subjects.inbox(operator.actor)}."):
            return name
    return printable(headers.get(subjects.REQUESTER_HEADER, "")[:MAX_CHARACTERS]) or "unknown"
