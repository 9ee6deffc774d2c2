"""What the other hosts have said of their aliases. A hint, for commands that wait and show."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import partial

from cotal import commands
from cotal.errors import CotalError, Reason
from cotal.models.peers import Glance, GlanceInput
from cotal.models.status import Failure
from cotal_keeper.protocol import Seat
from cotal_manager.concurrency import SharedCall
from cotal_manager.hosts.peers import Peers
from cotal_manager.lifecycle.planner import NoAnswer

FITS_NOWHERE = "it fits on no host"


def _with_reason(failure: Failure) -> Failure:
    """Add `FITS_NOWHERE` from the message, since a manager of the first release sends no reason."""
    if failure.reason is None and (failure.last_error or "").startswith(FITS_NOWHERE):
        return failure.model_copy(update={"reason": Reason.FITS_NOWHERE})
    return failure


class HostReport:
    """One host's answer, with its seats and failures indexed by alias."""

    def __init__(self, glance: Glance) -> None:
        self.glance = glance
        self.seats = {seat.alias: seat for seat in map(Seat.parse, glance.seats or ())}
        self.failures = {failure.alias: _with_reason(failure) for failure in glance.failures}

    def seat(self, alias: str) -> Seat | NoAnswer | None:
        return NoAnswer.SILENT if self.glance.seats is None else self.seats.get(alias)


class RemoteStatusCache:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._ticks = itertools.count(1)
        self._heard: dict[str, tuple[int, HostReport]] = {}
        """For each alias, the tick at which its driver was asked, and the answer."""
        self._shared_asks: dict[str, SharedCall[dict[str, HostReport]]] = {}
        self._wanted = defaultdict[str, list[str]](list)
        """For each instance, the aliases of the callers that wait for its report."""

    def tick(self) -> int:
        """Return a rising number, taken before a read so that no slow answer replaces a newer."""
        return next(self._ticks)

    async def ask_about(self, instance: str, alias: str) -> dict[str, HostReport]:
        """Do what `ask` does for one alias. Calls that come together share the next request."""
        if instance not in self._shared_asks:
            self._shared_asks[instance] = SharedCall(partial(self._ask_about_wanted, instance))
        wanted = self._wanted[instance]
        wanted.append(alias)
        try:
            return await self._shared_asks[instance]()
        finally:
            wanted.remove(alias)

    async def _ask_about_wanted(self, instance: str) -> dict[str, HostReport]:
        return await self.ask([instance], set(self._wanted[instance]))

    async def ask(
        self,
        instances: Iterable[str],
        aliases: Collection[str] | None = None,
        *,
        wide: bool = False,
    ) -> dict[str, HostReport]:
        """Ask these instances, and return the reports of those that answer."""
        request = GlanceInput(aliases=None if aliases is None else list(aliases), wide=wide)
        answers = await self._peers.each(
            instances, lambda i: self._peers.call(i, commands.GLANCE, request)
        )
        return {
            i: HostReport(found)
            for i, found in answers.items()
            if not isinstance(found, CotalError)
        }

    def keep(self, alias: str, tick: int, report: HostReport | None) -> None:
        if tick > self._heard.get(alias, (0, None))[0]:
            if report is None:
                self._heard.pop(alias, None)
            else:
                self._heard[alias] = (tick, report)

    def forget_before(self, tick: int) -> None:
        self._heard = {alias: heard for alias, heard in self._heard.items() if heard[0] >= tick}

    def report(self, alias: str) -> HostReport | None:
        return self._heard[alias][1] if alias in self._heard else None

    def seat(self, alias: str) -> Seat | None:
        return report.seats.get(alias) if (report := self.report(alias)) else None

    def failure(self, alias: str) -> Failure | None:
        return report.failures.get(alias) if (report := self.report(alias)) else None

    def waiting(self, alias: str) -> str | None:
        return report.glance.waiting.get(alias) if (report := self.report(alias)) else None
