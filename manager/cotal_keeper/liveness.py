"""Probe a ready process at intervals, and report it dead after too many failures in a row."""

from collections.abc import Callable

from cotal_keeper.probes import ProbeRunner
from cotal_keeper.protocol import ProbeConfig, SeatConfig
from cotal_keeper.services import SeatServices


class LivenessCheck:
    def __init__(
        self,
        services: SeatServices,
        config: SeatConfig,
        probe: ProbeConfig,
        report: Callable[..., None],
        on_dead: Callable[[str], None],
    ) -> None:
        self._probe = probe
        self._report = report
        self._on_dead = on_dead
        self._failures = 0
        self._runner = ProbeRunner(services, config, probe, self._tried)
        self._runner.try_after(probe.every_s)

    def cancel(self) -> None:
        self._runner.cancel()

    def _tried(self, failure: str | None) -> None:
        before, self._failures = self._failures, self._failures + 1 if failure else 0
        what = f"its liveness probe {failure} ({self._failures} of {self._probe.failures} in a row)"
        if self._failures >= self._probe.failures:
            self._on_dead(what)
            return
        if failure or before:
            self._report(problem=what if failure else None)
        self._runner.try_after(self._probe.every_s)
