"""What the models are built with: pydantic, unless this process has chosen its stand-in."""

from typing import TYPE_CHECKING

from cotal import light

__all__ = [
    "AfterValidator", "AwareDatetime", "BaseModel", "ConfigDict", "Field", "ValidationError",
    "model_validator", "to_camel",
]  # fmt: skip

if TYPE_CHECKING or not light.is_chosen():
    from pydantic import (
        AfterValidator,
        AwareDatetime,
        BaseModel,
        ConfigDict,
        Field,
        ValidationError,
        model_validator,
    )
    from pydantic.alias_generators import to_camel
else:
    from cotal.light.models import (
        AfterValidator,
        AwareDatetime,
        BaseModel,
        ConfigDict,
        Field,
        ValidationError,
        model_validator,
        to_camel,
    )
