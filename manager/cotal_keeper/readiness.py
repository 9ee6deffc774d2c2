"""Find out when a process is ready. The probe carries on after its time-out."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.pattern import OutputPattern
from cotal_keeper.probes import ProbeRunner
from cotal_keeper.protocol import ProbeConfig, SeatConfig
from cotal_keeper.services import SeatServices
from cotal_keeper.state import Kept

POLLED_EVERY_S = {"tcp": 0.1, "http": 0.1, "command": 0.25}
_EVERY_OVERDUE_S = 2.0
_CARRIED_BYTES = 4096
"""This much of an unfinished line is kept, in case a match is split over two reads."""
_COLOURS = re.compile(rb"\x1b\[[0-9;]*m|\r(?=\n)")


@dataclass
class _Progress(Kept):
    carried: bytes = b""
    since: float = 0
    """The time-out counts from here: the process's start, or an update of its checks."""


class ReadinessCheck:
    """Calls `report` with changes to the seat and `on_ready` on success, until `cancel`."""

    def __init__(
        self,
        services: SeatServices,
        config: SeatConfig,
        probe: ProbeConfig,
        since: float,
        report: Callable[..., None],
        on_ready: Callable[[], None],
    ) -> None:
        self._kind = probe.kind
        self._report = report
        self._on_ready = on_ready
        self._finished = self._overdue = False
        self._failure: str | None = None
        self._progress = services.state.keep(("readiness", config.uid), _Progress())
        self._progress.since = since = self._progress.since or since
        self._pattern = OutputPattern(probe.text)
        self._runner = ProbeRunner(services, config, probe, self._tried)
        self._deadline = services.loop.at(since + probe.timeout_s, self._time_out)
        if probe.kind in POLLED_EVERY_S:
            self._runner.try_at(since + POLLED_EVERY_S[probe.kind])

    def succeed(self) -> None:
        if not self._finished:
            self.cancel()
            self._on_ready()

    def cancel(self) -> None:
        self._finished = True
        self._deadline.cancel()
        self._runner.cancel()
        self._progress.discard()

    def feed(self, data: bytes) -> None:
        if self._finished or self._kind != "log":
            return
        data, was_too_slow = self._progress.carried + data, self._pattern.too_slow
        self._progress.carried = data.rpartition(b"\n")[2][-_CARRIED_BYTES:]
        if self._pattern.find(_COLOURS.sub(b"", data).decode(errors="replace")) is not None:
            self.succeed()
        elif self._pattern.too_slow and not was_too_slow:
            self._report(problem="its log pattern is too slow, so it is taken as plain text")

    def _time_out(self) -> None:
        self._overdue = True
        self._report(overdue=True)

    def _tried(self, failure: str | None) -> None:
        if failure is None:
            self.succeed()
            return
        is_plain = self._kind == "tcp" and not self._runner.outrun
        if not is_plain and failure != self._failure:
            what = "command" if self._kind == "command" else "probe"
            self._report(problem=f"the readiness {what} {failure}")
        self._failure = failure
        self._runner.try_after(_EVERY_OVERDUE_S if self._overdue else POLLED_EVERY_S[self._kind])
