"""The part of pydantic that the models use, for values that are plainly valid.

The models' own definitions are read here, so there is no second copy of a field or a limit. A value
is taken only if it has exactly the declared type and passes every check. This module refuses
nothing and converts nothing by itself: for any other value, and for any annotation that it does not
know, it raises `ValueError` to itself and asks pydantic, through `cotal.light.twins`. So every
refusal has pydantic's words, and costs pydantic's import.
"""

import json
import operator
import re
from collections.abc import Callable
from datetime import datetime
from enum import Enum, StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    Self,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
)

_Reader = Callable[[Any], Any]
"""A reader returns the value for a field, or raises `ValueError` if it is not sure of it."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

REQUIRED: Any = object()
ConfigDict = dict

_WRITTEN_AS_IS = frozenset({str, int, bool})
_LIMITS: dict[str, Callable[[Any, Any], object]] = {
    "ge": operator.ge,
    "gt": operator.gt,
    "le": operator.le,
    "min_length": lambda value, least: len(value) >= least,
    "max_length": lambda value, most: len(value) <= most,
    # pydantic's `$` does not match before a last line end, as Python's does.
    "pattern": lambda text, form: text.isascii() and "\n" not in text and re.search(form, text),
    "json_schema_extra": lambda value, extra: True,
}


def per_class(function: _Function) -> _Function:
    """Cache a function of a model's class. mypy takes such a class for one that has no hash."""
    return cast(_Function, cache(function))


class AwareDatetime:
    pass


class AfterValidator:
    def __init__(self, func: _Reader) -> None:
        self.func = func


class Field:
    def __init__(self, **settings: Any) -> None:
        self.settings = settings


class ValidationError(ValueError):
    """This carries the error that pydantic has raised."""

    def __init__(self, original: Any) -> None:
        super().__init__(str(original))
        self.errors = original.errors


class _WholeCheck:
    def __init__(self, func: _Reader) -> None:
        self.func = func


def model_validator(*, mode: Literal["after"]) -> type[_WholeCheck]:
    return {"after": _WholeCheck}[mode]


def to_camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


class BaseModel:
    """An instance stores only the fields that it was given. The class has the defaults."""

    model_config: ClassVar[dict[str, Any]]

    def __init__(self, /, **fields: Any) -> None:
        try:
            found = _model_reader(type(self), False)(fields)
        except ValueError:
            from cotal.light import twins

            found = twins.validate(type(self), fields)
        vars(self).update(vars(found))

    @classmethod
    def model_validate_json(cls, data: bytes, *, extra: Literal["ignore"]) -> Self:
        found: Self
        try:
            found = _model_reader(cls, True)(json.loads(data.decode()))
        except ValueError:
            from cotal.light import twins

            found = twins.validate_json(cls, data, extra)
        return found

    @classmethod
    def model_construct(cls, **fields: Any) -> Self:
        made = cls.__new__(cls)
        vars(made).update(fields)
        return made

    def model_copy(self, *, update: dict[str, Any] | None = None) -> Self:
        return self.model_construct(**vars(self) | (update or {}))

    def model_dump(self, *, mode: Literal["json"], exclude_none: Literal[True]) -> Any:
        return _written(self, False)

    def model_dump_json(self, *, exclude_none: bool = False, exclude_defaults: bool = False) -> str:
        if exclude_none == exclude_defaults:
            raise NotImplementedError("leave out either nulls or defaults")
        document = _written(self, exclude_defaults)
        return json.dumps(document, ensure_ascii=False, separators=(",", ":"))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _written(self, False) == _written(other, False)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")


@per_class
def fields_of(model: type[BaseModel]) -> dict[str, tuple[Any, Any]]:
    """Return each field's annotation, and its default, its `Field` or `REQUIRED`."""
    return {
        name: (annotation, vars(ancestor).get(name, REQUIRED))
        for ancestor in reversed(model.__mro__[: model.__mro__.index(BaseModel)])
        for name, annotation in ancestor.__annotations__.items()
    }


def whole_checks_of(model: type[BaseModel]) -> list[_Reader]:
    members = {k: v for ancestor in reversed(model.__mro__) for k, v in vars(ancestor).items()}
    return [member.func for member in members.values() if isinstance(member, _WholeCheck)]


@per_class
def _model_reader(model: type[BaseModel], ignores_extra: bool) -> _Reader:
    fields, checks = fields_of(model), whole_checks_of(model)
    names = {key: name for name in fields for key in (name, to_camel(name))}
    required = {name for name, (_, default) in fields.items() if default is REQUIRED}
    made_anew = {name: given for name, (_, given) in fields.items() if isinstance(given, Field)}
    if any(given.settings.keys() != {"default_factory"} for given in made_anew.values()):
        return _unsure
    readers: dict[str, _Reader] = {}  # Most fields are absent, so each is made when it is met.

    def read(given: Any) -> BaseModel:
        if type(given) is not dict:
            return given if type(given) is model else _unsure(given)
        made = model.__new__(model)
        found = vars(made)
        for key, value in given.items():
            name = names.get(key)
            if name is None and ignores_extra:
                continue
            if name is None or name in found:
                raise ValueError
            if name not in readers:
                readers[name] = _reader(fields[name][0], ignores_extra)
            found[name] = readers[name](value)
        if not required <= found.keys():
            raise ValueError
        for name, default in made_anew.items():
            found.setdefault(name, default.settings["default_factory"]())
        for check in checks:
            made = check(made)
        return made

    return read


def _reader(kind: Any, ignores_extra: bool) -> _Reader:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        return _model_reader(kind, ignores_extra)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _one_of({member.value: member for member in kind})
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _in_turn([_reader(parts[0], ignores_extra), *map(_check, parts[1:])])
    if origin is Literal:
        return _one_of({part: part for part in parts})
    if origin in (Union, UnionType):
        return _union(parts, ignores_extra)
    if origin is list:
        item = _reader(parts[0], ignores_extra)
        return lambda v: list(map(item, v)) if type(v) in (list, tuple) else _unsure(v)
    if origin is dict:
        key, item = (_reader(part, ignores_extra) for part in parts)
        return lambda v: {key(k): item(v[k]) for k in v} if type(v) is dict else _unsure(v)
    return _SCALARS.get(kind, _unsure)


def _unsure(value: Any) -> Any:
    raise ValueError


def _text(value: Any) -> Any:
    if type(value) is not str:
        return value.value if isinstance(value, StrEnum) else _unsure(value)
    if not value.isascii():
        value.encode()  # Half of a surrogate pair raises a `ValueError`.
    return value


def _moment(value: Any) -> datetime:
    """Read a time in UTC as pydantic writes it, with or without its six decimals."""
    if type(value) is datetime and value.tzinfo is not None:
        return value
    if type(value) is not str or value[4:20:3] + value[26:] not in ("--T::Z", "--T::.Z"):
        raise ValueError
    return datetime.fromisoformat(value)


_SCALARS: dict[Any, _Reader] = {
    str: _text,
    bool: lambda value: value if type(value) is bool else _unsure(value),
    int: lambda value: value if type(value) is int else _unsure(value),
    float: lambda value: value if type(value) is float else _unsure(value),
    AwareDatetime: _moment,
}


def _one_of(choices: dict[Any, Any]) -> _Reader:
    return lambda v: choices[v] if isinstance(v, str) and v in choices else _unsure(v)


def _union(kinds: tuple[Any, ...], ignores_extra: bool) -> _Reader:
    """Read one kind or None, or tell a flag from a text. pydantic weighs any other union."""
    others = [kind for kind in kinds if kind is not NoneType]
    read = _reader(others[0], ignores_extra) if len(others) == 1 else _unsure
    if others == [bool, str]:
        read = _flag_or_text
    return (lambda value: None if value is None else read(value)) if NoneType in kinds else read


def _flag_or_text(value: Any) -> Any:
    return value if type(value) is bool else _text(value)


def _in_turn(readers: list[_Reader]) -> _Reader:
    def read(value: Any) -> Any:
        for reader in readers:
            value = reader(value)
        return value

    return read


def _check(note: Any) -> _Reader:
    if isinstance(note, AfterValidator):
        return note.func
    if not isinstance(note, Field) or not note.settings.keys() <= _LIMITS.keys():
        return _unsure
    limits = [(_LIMITS[name], bound) for name, bound in note.settings.items()]

    def check(value: Any) -> Any:
        for holds, bound in limits:
            if not holds(value, bound):
                raise ValueError
        return value

    return check


@per_class
def _layout(model: type[BaseModel], without_defaults: bool) -> list[tuple[str, str, Any]]:
    """Return each field's name, its key in JSON, and the value for which it is left out."""
    layout = []
    for name, (_, default) in fields_of(model).items():
        value = default.settings["default_factory"]() if isinstance(default, Field) else default
        layout.append((name, to_camel(name), value if without_defaults else None))
    return layout


def _written(value: Any, without_defaults: bool) -> Any:
    if isinstance(value, BaseModel):
        return {
            key: held if type(held) in _WRITTEN_AS_IS else _written(held, without_defaults)
            for name, key, left_out in _layout(type(value), without_defaults)
            if (held := getattr(value, name)) != left_out
        }
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, list):
        return [_written(item, without_defaults) for item in value]
    if isinstance(value, dict):
        return {key: _written(item, without_defaults) for key, item in value.items()}
    return value
