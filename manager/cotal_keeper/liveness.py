"""Probe a ready process at intervals, and report it dead after too many failures in a row.

A probe that is given to a running process is on trial until it has passed once. It ends nothing
until then, since a wrong one would end all the replicas of a set at the same moment.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper.probes import ProbeRunner
from cotal_keeper.protocol import TRIAL_FAILED, ProbeConfig, SeatConfig
from cotal_keeper.services import SeatServices
from cotal_keeper.state import Kept

_TRIAL_EVERY_S = 1.0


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
        on_trial: bool,
    ) -> None:
        self._on_trial = on_trial
        self._probe = probe
        self._report = report
        self._on_dead = on_dead
        self._progress = services.state.keep(("liveness", config.uid), _Progress())
        self._runner = ProbeRunner(services, config, probe, self._tried)
        first_try_at = time.monotonic() + (0 if on_trial else probe.every_s)
        self._try_at(self._progress.next_try_at or first_try_at)

    def cancel(self) -> None:
        self._runner.cancel()
        self._progress.discard()

    def _try_at(self, moment: float) -> None:
        self._progress.next_try_at = moment
        self._runner.try_at(moment)

    def _tried(self, failure: str | None) -> None:
        if self._on_trial:
            self._tried_on_trial(None if self._runner.outrun else failure)
            return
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

    def _tried_on_trial(self, failure: str | None) -> None:
        if failure is None:
            self._on_trial, self._progress.failures = False, 0
            self._report(trial=None, problem=None)
            self._try_at(time.monotonic() + self._probe.every_s)
            return
        self._progress.failures += 1
        if self._progress.failures == self._probe.failures:
            what = f"its new liveness probe {failure}, and ends nothing until it has passed once"
            self._report(trial=TRIAL_FAILED, problem=what)
        self._try_at(time.monotonic() + min(self._probe.every_s, _TRIAL_EVERY_S))
