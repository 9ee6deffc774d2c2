"""What a roll does about replicas that go wrong: it notices later crashes, and sets some aside."""

import contextlib
from collections.abc import Iterable
from functools import partial

from cotal.errors import Code, CotalError
from cotal.text import format_exit
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle import intents
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.outcomes import combined


class CrashWatch:
    """Watches the agents that a command has launched, from when each was found ready."""

    def __init__(self, reconciler: Reconciler, command: str) -> None:
        self._readiness = reconciler.readiness
        self._command = command
        self._when_ready: dict[str, Seat] = {}

    def begin(self, alias: str) -> None:
        if (seat := self._readiness.seat(alias)) is not None:
            self._when_ready.setdefault(alias, seat)

    def crashed(self, aliases: Iterable[str] | None = None, *, times: int) -> dict[str, CotalError]:
        """Return an error for each that has exited that often since, and the last time badly."""
        errors = {}
        for alias in self._when_ready.keys() if aliases is None else aliases:
            then, now = self._when_ready.get(alias), self._readiness.seat(alias)
            if then is None or now is None or now.uid != then.uid or now.last_exit is None:
                continue
            exits, last = now.restarts - then.restarts + (now.pid is None), now.last_exit
            if exits >= times and (last.code != 0 or last.cause is not None):
                how = format_exit(last.code, last.signal)
                errors[alias] = CotalError(
                    Code.FAILED,
                    f"{alias} was ready, but has crashed since ({how})",
                    f"see `cotal logs {alias}`; correct the cause, and {self._command} again",
                )
        return errors

    def raise_if_any_keeps_crashing(self) -> None:
        """One crash is forgiven here, since the same command may have restarted what it needs."""
        if errors := self.crashed(times=2):
            raise combined(list(errors.values()))


async def set_aside(reconciler: Reconciler, aliases: Iterable[str]) -> list[str]:
    """Stop replicas until their set's next roll. Return those whose stop has been written."""
    changes, stopped = Changes(reconciler), []

    async def stop(alias: str) -> None:
        seat = reconciler.readiness.seat(alias)
        if seat is not None:
            intent = partial(intents.set_aside, uid=seat.uid)
            if (await changes.write(await changes.read(alias), intent))[1] is not None:
                stopped.append(alias)
                await changes.settle(alias)

    with contextlib.suppress(CotalError):  # The failure that led here is the one to report.
        await changes.each(aliases, stop)
    return sorted(stopped)
