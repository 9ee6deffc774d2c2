"""The core's counters. A feature adds its own to `registry`, and `monitoring` serves them all.

No label names an agent, so the number of series does not grow with the fleet.
"""

from prometheus_client import CollectorRegistry, Counter, Histogram

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.attempts = Counter(
            "cotal_reconcile_attempts", "Attempts, by outcome.", ["outcome"], registry=registry
        )
        for outcome in ("succeeded", "failed", "refused"):
            self.attempts.labels(outcome)
        self.restarts = Counter(
            "cotal_agent_restarts", "Crash restarts that this manager saw.", registry=registry
        )
        self.sweep_seconds = Histogram(
            "cotal_sweep_duration_seconds", "Sweeps.", buckets=_SECONDS, registry=registry
        )
        self.retirement_seconds = Histogram(
            "cotal_retirement_duration_seconds",
            "Attempts that finished a retirement.",
            buckets=_SECONDS,
            registry=registry,
        )

    def count_attempt(self, outcome: str) -> None:
        self.attempts.labels(outcome).inc()
