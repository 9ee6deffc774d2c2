"""Ask pydantic about a value that a light model is not sure of.

A twin is a real pydantic model with the fields, limits and checks of a light one.
"""

import operator
from functools import reduce
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import pydantic
from pydantic.alias_generators import to_camel

from cotal.light import models

_ORIGINALS: dict[type, type[models.BaseModel]] = {}


def validate(model: type[models.BaseModel], fields: dict[str, Any]) -> Any:
    try:
        return _as_light(_twin(model).model_validate(_as_plain(fields)))
    except pydantic.ValidationError as error:
        raise models.ValidationError(error) from None


def validate_json(model: type[models.BaseModel], data: bytes, extra: Any) -> Any:
    try:
        return _as_light(_twin(model).model_validate_json(data, extra=extra))
    except pydantic.ValidationError as error:
        raise models.ValidationError(error) from None


@models.per_class
def _twin(model: type[models.BaseModel]) -> type[pydantic.BaseModel]:
    def check_whole(twin: Any) -> Any:
        for check in models.whole_checks_of(model):
            check(_as_light(twin))
        return twin

    fields: dict[str, Any] = {
        name: (_translated(kind), ... if default is models.REQUIRED else _translated(default))
        for name, (kind, default) in models.fields_of(model).items()
    }
    config: Any = model.model_config | {"alias_generator": to_camel}
    checks: Any = {"check_whole": pydantic.model_validator(mode="after")(check_whole)}
    twin = pydantic.create_model(model.__name__, __config__=config, __validators__=checks, **fields)
    _ORIGINALS[twin] = model
    return twin


def _translated(part: Any) -> Any:
    """Return an annotation or a default with pydantic's classes in place of the stand-ins."""
    if isinstance(part, models.Field):
        return pydantic.Field(**part.settings)
    if isinstance(part, models.AfterValidator):
        return pydantic.AfterValidator(part.func)
    if part is models.AwareDatetime:
        return pydantic.AwareDatetime
    if isinstance(part, type) and issubclass(part, models.BaseModel):
        return _twin(part)
    origin, parts = get_origin(part), tuple(map(_translated, get_args(part)))
    if origin in (Union, UnionType):
        return reduce(operator.or_, parts)
    return origin[parts] if origin in (Annotated, list, dict) else part


def _as_light(value: Any) -> Any:
    if isinstance(value, pydantic.BaseModel):
        return _ORIGINALS[type(value)].model_construct(**_as_light(dict(value)))
    if isinstance(value, dict):
        return {key: _as_light(item) for key, item in value.items()}
    return list(map(_as_light, value)) if isinstance(value, list) else value


def _as_plain(value: Any) -> Any:
    if isinstance(value, models.BaseModel):
        return _as_plain(vars(value))
    if isinstance(value, dict):
        return {key: _as_plain(item) for key, item in value.items()}
    return list(map(_as_plain, value)) if isinstance(value, list) else value
