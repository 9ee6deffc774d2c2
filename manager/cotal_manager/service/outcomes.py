"""What became of each name of a command that acts on many, where one failure stops no other."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from cotal.errors import CotalError, ExitCode

T = TypeVar("T")

_MAX_NAMED_ERRORS = 10


class Outcomes(Generic[T]):
    def __init__(self) -> None:
        self.results: dict[str, T] = {}
        self.errors: dict[str, CotalError] = {}

    async def record(self, act: Callable[[str], Awaitable[T]], alias: str) -> None:
        try:
            self.results[alias] = await act(alias)
        except CotalError as error:
            self.errors[alias] = error

    def of(self, aliases: Sequence[str], unfinished: Callable[[str], CotalError]) -> list[T]:
        """Return the results in this order, or raise all the errors together."""
        results, errors = self.results, self.errors
        if failed := [errors.get(a) or unfinished(a) for a in aliases if a not in results]:
            raise combined(failed)
        return [results[alias] for alias in aliases]


def combined(errors: list[CotalError]) -> CotalError:
    worst = next((e for e in errors if e.exit_code is ExitCode.UNKNOWN), errors[0])
    messages = list(dict.fromkeys(error.message for error in errors))
    if (more := len(messages) - _MAX_NAMED_ERRORS) > 0:
        messages[_MAX_NAMED_ERRORS:] = [f"and {more} more"]
    return CotalError(worst.code, "; ".join(messages), worst.remedy, worst.reason)
