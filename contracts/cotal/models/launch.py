"""What to run under a name, and the limits on it."""

from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cotal.models.base import Wire
from cotal.subjects import check_grant
from cotal.text import quoted

MAX_LAUNCH_BYTES = 128 * 1024
MAX_GRANTS = 64
MAX_GRACE_MS = 3_600_000

RESERVED_VARIABLES = frozenset(
    {"COTAL_SPACE", "COTAL_NAME", "COTAL_LIFECYCLE_UID", "COTAL_INBOX", "NATS_URL", "NATS_CREDS"}
)


def _check_text(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command, directory or variable contains a NUL character")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("a command, directory or variable is not UTF-8 text") from None
    return text


def _check_variable(name: str) -> str:
    if not name or "=" in name or " " in name or not name.isprintable():
        raise ValueError(f"{quoted(name.partition('=')[0])} is not a variable's name")
    if name in RESERVED_VARIABLES:
        raise ValueError(f"{name} is set by the manager and cannot be overridden")
    return name


Text = Annotated[str, AfterValidator(_check_text)]
Grants = Annotated[
    list[Annotated[str, AfterValidator(check_grant)]],
    Field(max_length=MAX_GRANTS),
    AfterValidator(lambda subjects: sorted(set(subjects))),
]


class Restart(StrEnum):
    NEVER = "never"
    ON_FAILURE = "on-failure"
    ALWAYS = "always"


class Launch(Wire):
    command: Annotated[list[Text], Field(min_length=1)]
    cwd: Text
    env: dict[Annotated[str, AfterValidator(_check_variable)], Text] = Field(default_factory=dict)
    inherited_path: Text | None = None
    """The caller's `PATH`. It differs from shell to shell, so it is never compared."""
    tty: bool = False
    restart: Restart = Restart.ALWAYS
    publish: Grants = Field(default_factory=list)
    subscribe: Grants = Field(default_factory=list)
    grace_ms: Annotated[int, Field(ge=0, le=MAX_GRACE_MS)] = 10_000
    cleanup: Text | None = None

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if not self.command[0]:
            raise ValueError("the program's name is empty")
        if not self.cwd.startswith("/"):
            raise ValueError(f"the directory {quoted(self.cwd)} is not an absolute path")
        if len(self.encode()) > MAX_LAUNCH_BYTES:
            raise ValueError(
                f"the command and its variables exceed the limit of {MAX_LAUNCH_BYTES // 1024} KiB"
            )
        return self

    def differences(self, other: "Launch") -> list[str]:
        """The fields that make the two different specs."""
        return [
            field.removesuffix("_ms")
            for field in Launch.model_fields
            if field != "inherited_path" and getattr(self, field) != getattr(other, field)
        ]
