"""The core's counters. A feature adds its own, and `monitoring` serves them all.

No label names an agent, so the number of series does not grow with the fleet. A manager that has
no `metrics_port` counts nothing, and does not load the Prometheus library.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Counter, Histogram

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)


class Unserved:
    """Stands in for a counter or a histogram that nobody can read."""

    def labels(self, *values: str) -> Self:
        return self

    def inc(self, amount: float = 1) -> None:
        pass

    def observe(self, amount: float) -> None:
        pass


class Metrics:
    def __init__(self, *, served: bool = False) -> None:
        self.registry: CollectorRegistry | None = None
        if served:
            import prometheus_client

            self.registry = prometheus_client.CollectorRegistry()
        self.attempts = self.counter("cotal_reconcile_attempts", "Attempts, by outcome.", "outcome")
        for outcome in ("succeeded", "failed", "refused"):
            self.attempts.labels(outcome)
        self.restarts = self.counter(
            "cotal_agent_restarts", "Crash restarts that this manager saw."
        )
        self.sweep_seconds = self.histogram("cotal_sweep_duration_seconds", "Sweeps.", _SECONDS)
        self.retirement_seconds = self.histogram(
            "cotal_retirement_duration_seconds", "Attempts that finished a retirement.", _SECONDS
        )

    def counter(self, name: str, meaning: str, *labels: str) -> "Counter | Unserved":
        if self.registry is None:
            return Unserved()
        from prometheus_client import Counter

        return Counter(name, meaning, labels, registry=self.registry)

    def histogram(
        self, name: str, meaning: str, buckets: Sequence[float], *labels: str
    ) -> "Histogram | Unserved":
        if self.registry is None:
            return Unserved()
        from prometheus_client import Histogram

        return Histogram(name, meaning, labels, buckets=buckets, registry=self.registry)

    def count_attempt(self, outcome: str) -> None:
        self.attempts.labels(outcome).inc()
