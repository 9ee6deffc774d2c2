"""Probe a ready process at intervals, and report it dead after too many failures in a row."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.probes import ProbeRunner
from cotal_keeper.protocol import ProbeConfig, SeatConfig
from cotal_keeper.services import SeatServices
from cotal_keeper.state import Kept


@dataclass
class _Progress(Kept):
    failures: int = 0
    next_try_at: float = 0
    outrun: bool = False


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
        self._progress = services.state.keep(("liveness", config.uid), _Progress())
        self._runner = ProbeRunner(services, config, probe, self._tried)
        self._try_at(self._progress.next_try_at or time.monotonic() + probe.every_s)

    def cancel(self) -> None:
        self._runner.cancel()
        self._progress.discard()

    def _try_at(self, moment: float) -> None:
        self._progress.next_try_at = moment
        self._runner.try_at(moment)

    def _tried(self, failure: str | None) -> None:
        if failure and self._runner.outrun:
            # The kernel may favour the others for as long as they keep up, so this ends nothing.
            self._report(problem=f"its liveness probe {failure}")
            self._progress.outrun = True
            self._try_at(time.monotonic() + self._probe.every_s)
            return
        before, was_outrun = self._progress.failures, self._progress.outrun
        self._progress.outrun = False
        self._progress.failures = failures = before + 1 if failure else 0
        what = f"its liveness probe {failure} ({failures} of {self._probe.failures} in a row)"
        if failures >= self._probe.failures:
            self._on_dead(what)
            return
        if failure or before or was_outrun:
            self._report(problem=what if failure else None)
        self._try_at(time.monotonic() + self._probe.every_s)
