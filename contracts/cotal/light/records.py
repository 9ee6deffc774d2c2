"""The part of `dataclasses` that the client's frozen records use, without its generated code."""

from collections.abc import Callable
from typing import Any


class field:
    def __init__(
        self, *, default_factory: Callable[[], Any] | None = None, repr: bool = True
    ) -> None:
        self.default_factory = default_factory


def dataclass(*, frozen: bool) -> Callable[[Any], Any]:
    """Give a class its constructor and equality. Its `repr` shows no field, and so no secret."""

    def complete(record: Any) -> Any:
        record.__init__, record.__eq__ = _fill, _equals
        return record

    return complete


def _fill(self: Any, *in_order: Any, **by_name: Any) -> None:
    declared, defaults = type(self).__annotations__, vars(type(self))
    given = dict(**dict(zip(declared, in_order, strict=False)), **by_name)
    for name in declared:
        default = defaults.get(name, field())
        if name in given:
            vars(self)[name] = given.pop(name)
        elif not isinstance(default, field):
            vars(self)[name] = default
        elif default.default_factory is not None:
            vars(self)[name] = default.default_factory()
        else:
            raise TypeError(f"{type(self).__name__} needs `{name}`")
    if given or len(in_order) > len(declared):
        raise TypeError(f"{type(self).__name__} was given a field that it does not have")


def _equals(self: Any, other: Any) -> bool:
    return type(other) is type(self) and vars(other) == vars(self)
