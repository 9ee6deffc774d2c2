"""Making a model smaller, for those that the manager keeps one of for each agent."""

from functools import lru_cache
from typing import TypeVar

from cotal.models.base import Wire

W = TypeVar("W", bound=Wire)


def compact(model: W) -> W:
    """Have the model share its set of given fields, which is as large as all the rest of it.

    That is safe because a model is frozen, and a copy of it gets a set of its own.
    """
    shared = _shared_set(frozenset(model.model_fields_set))
    object.__setattr__(model, "__pydantic_fields_set__", shared)
    return model


@lru_cache(maxsize=256)
def _shared_set(names: frozenset[str]) -> set[str]:
    return set(names)
