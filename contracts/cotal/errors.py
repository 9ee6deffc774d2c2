"""The one error that reaches people and scripts, and the exit code that goes with it."""

import errno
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


class Reason(StrEnum):
    """The cause of an error, for programs to act on, so that they need not read its message."""

    UNKNOWN_DIGEST = "unknown-digest"
    SILENT_HOST = "silent-host"
    STORE_UNAVAILABLE = "store-unavailable"
    STORE_REFUSED = "store-refused"
    STORE_DAMAGED = "store-damaged"
    ROW_CHANGED = "row-changed"
    ROW_UNREADABLE = "row-unreadable"
    KEEPER_UNAVAILABLE = "keeper-unavailable"
    KEEPER_REFUSED = "keeper-refused"
    CLEANUP_FAILED = "cleanup-failed"
    FITS_NOWHERE = "fits-nowhere"
    NOT_TAKEN_BY_HOST = "not-taken-by-host"
    REVOCATION_LIST_FULL = "revocation-list-full"
    CANNOT_RENEW = "cannot-renew"
    REVOCATION_UNVERIFIED = "revocation-unverified"
    DISK_FULL = "disk-full"
    NOT_DURABLE = "not-durable"
    NEEDS_NEWER_RELEASE = "needs-newer-release"
    NO_PROGRESS = "no-progress"
    OTHER_BUILD = "other-build"


_INVALID = {Code.INVALID_INPUT, Code.TOO_LARGE}
_UNKNOWN = {Code.UNREACHABLE, Code.BAD_CREDENTIAL, Code.EXPIRED_CREDENTIAL, Code.TIMEOUT}


class CotalError(Exception):
    """An error whose `message` says what happened, and whose `remedy` says what to do next.

    `code` is a `Code` and `reason` a `Reason`, or plain text when a newer manager sent one that
    this release lacks.
    """

    def __init__(self, code: str, message: str, remedy: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remedy = remedy
        self.reason = reason

    @classmethod
    def from_document(cls, document: dict[str, dict[str, str]]) -> "CotalError":
        stated = document["error"]
        code, message = stated["code"], stated["message"]
        reason = stated.get("reason") or _reason_in_first_release(code, message)
        return cls(code, message, stated["remedy"], reason)

    @property
    def exit_code(self) -> ExitCode:
        if self.code in _INVALID:
            return ExitCode.INVALID
        return ExitCode.UNKNOWN if self.code in _UNKNOWN else ExitCode.REFUSED

    def document(self) -> dict[str, dict[str, str]]:
        stated = {"code": self.code, "message": self.message, "remedy": self.remedy}
        return {"error": stated | ({"reason": self.reason} if self.reason else {})}


def reason_of(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Reason.DISK_FULL
    return error.reason if isinstance(error, CotalError) else None


def is_passing(error: CotalError) -> bool:
    """True for an outage or a time-out, after which the same request may work."""
    return error.code in (Code.UNREACHABLE, Code.STOPPING, Code.TIMEOUT)


# The first release sends no reason, and its clients match these two wordings, so they stay.
UNKNOWN_DIGEST = "this manager does not know that digest"


def silent_host(name: str) -> str:
    return f"the host {name} is silent"


def _reason_in_first_release(code: str, message: str) -> Reason | None:
    if code == Code.CONTRACT_MISMATCH and UNKNOWN_DIGEST in message:
        return Reason.UNKNOWN_DIGEST
    name = message.removeprefix("the host ").partition(" ")[0]
    return Reason.SILENT_HOST if code == Code.UNREACHABLE and message == silent_host(name) else None


def is_about_a_silent_host(error: CotalError) -> bool:
    """True if the manager that was asked did answer, but another host that it needs did not."""
    reason = error.reason or _reason_in_first_release(error.code, error.message)
    return reason == Reason.SILENT_HOST
