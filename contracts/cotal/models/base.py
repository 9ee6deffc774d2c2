"""The conventions of every JSON document: camelCase, no nulls, no unknown keys."""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from cotal.errors import Code, CotalError
from cotal.models.library import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    to_camel,
)
from cotal.text import ALIAS_PATTERN, check_alias, printable

MAX_FLEET_BYTES = 4 * 1024 * 1024
MAX_BACKUP_BYTES = 7 * 1024 * 1024

_MAX_PROBLEMS = 5


def _utc_milliseconds(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(microsecond=moment.microsecond // 1000 * 1000)


Alias = Annotated[
    str, AfterValidator(check_alias), Field(json_schema_extra={"pattern": f"^{ALIAS_PATTERN}$"})
]
Count = Annotated[int, Field(ge=0)]
Time = Annotated[AwareDatetime, AfterValidator(_utc_milliseconds)]


class Wire(BaseModel):
    model_config = ConfigDict(
        alias_generator=cache(to_camel),
        validate_by_name=True,
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


def problems(error: ValidationError) -> str:
    """Say what is wrong in one line. The input is left out, because it may hold secrets."""
    found = []
    for detail in error.errors(include_url=False, include_input=False)[:_MAX_PROBLEMS]:
        if detail["type"] == "value_error":
            found.append(str(detail["ctx"]["error"]))
        else:
            where = ".".join(str(part)[:80] for part in detail["loc"])
            what = detail["msg"]
            if detail["type"] == "too_long" and detail["ctx"]["field_type"] == "Value":
                what = f"it is longer than the limit of {detail['ctx']['max_length']}"
            found.append(f"{where}: {what}" if where else what)
    return printable("; ".join(found))


def invalid_input(error: ValidationError) -> CotalError:
    return CotalError(Code.INVALID_INPUT, problems(error), "correct it and try again")
