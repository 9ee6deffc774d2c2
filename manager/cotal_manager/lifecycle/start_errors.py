"""The errors that say why a program cannot start until somebody has corrected its launch."""

from cotal.errors import Code, CotalError


def start_error(what: str) -> CotalError:
    return CotalError(Code.CANNOT_START, what, "correct that and try again")


def cannot_start(name: str, why: str) -> CotalError:
    return start_error(f"{name} cannot start: {why}")
