"""The one error that reaches people and scripts, and the exit code that goes with it."""

from enum import IntEnum, StrEnum


class ExitCode(IntEnum):
    DONE = 0
    REFUSED = 1
    INVALID = 2
    UNKNOWN = 3
    PARTIAL = 4


class Code(StrEnum):
    INVALID_INPUT = "invalid-input"
    TOO_LARGE = "too-large"

    NOT_FOUND = "not-found"
    CONFLICT = "conflict"
    REFUSED = "refused"
    FAILED = "failed"
    CANNOT_START = "cannot-start"
    ALREADY_RUNNING = "already-running"
    NEWER_FORMAT = "newer-format"
    CONTRACT_MISMATCH = "contract-mismatch"
    STOPPING = "stopping"
    INTERNAL = "internal"

    UNREACHABLE = "unreachable"
    BAD_CREDENTIAL = "bad-credential"
    EXPIRED_CREDENTIAL = "expired-credential"
    TIMEOUT = "timeout"


_INVALID = {Code.INVALID_INPUT, Code.TOO_LARGE}
_UNKNOWN = {Code.UNREACHABLE, Code.BAD_CREDENTIAL, Code.EXPIRED_CREDENTIAL, Code.TIMEOUT}


class CotalError(Exception):
    """What happened, to which name, and what to do next.

    `code` is a `Code`, or plain text when a newer manager sent one that this release lacks.
    """

    def __init__(self, code: str, message: str, remedy: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy

    @property
    def exit_code(self) -> ExitCode:
        if self.code in _INVALID:
            return ExitCode.INVALID
        return ExitCode.UNKNOWN if self.code in _UNKNOWN else ExitCode.REFUSED

    def document(self) -> dict[str, dict[str, str]]:
        return {"error": {"code": self.code, "message": self.message, "remedy": self.remedy}}


def is_passing(error: CotalError) -> bool:
    """An outage, or a wait that has run out. The same request may well work later."""
    return error.code in (Code.UNREACHABLE, Code.STOPPING, Code.TIMEOUT)


def silent_host(name: str) -> str:
    return f"the host {name} is silent"


def is_about_a_silent_host(error: CotalError) -> bool:
    """The manager that was asked has answered: it is another that does not."""
    return error.code == Code.UNREACHABLE and error.message == silent_host(
        error.message.removeprefix("the host ").partition(" ")[0]
    )
