"""Asking a process that was ready whether it still works."""

from collections.abc import Callable

from cotal_keeper.probes import Prober
from cotal_keeper.protocol import ProbeConfig, ProcessConfig
from cotal_keeper.services import Host


class Liveness:
    def __init__(
        self,
        host: Host,
        uid: str,
        probe: ProbeConfig,
        program: ProcessConfig,
        report: Callable[..., None],
        on_dead: Callable[[str], None],
    ) -> None:
        self._probe = probe
        self._report = report
        self._on_dead = on_dead
        self._failures = 0
        self._prober = Prober(host, uid, probe, program, self._tried)
        self._prober.try_after(probe.every_s)

    def cancel(self) -> None:
        self._prober.cancel()

    def _tried(self, failure: str | None) -> None:
        before, self._failures = self._failures, self._failures + 1 if failure else 0
        what = f"its liveness probe {failure} ({self._failures} of {self._probe.failures} in a row)"
        if self._failures >= self._probe.failures:
            self._on_dead(what)
            return
        if failure or before:
            self._report(problem=what if failure else None)
        self._prober.try_after(self._probe.every_s)
