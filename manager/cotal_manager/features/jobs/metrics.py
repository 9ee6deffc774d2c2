"""The Prometheus metrics of jobs."""

from cotal.models.jobs import Result
from cotal_manager.features.jobs.rows import is_named
from cotal_manager.reconcile.metrics import Metrics

_SECONDS = (0.1, 1, 5, 15, 60, 300, 900, 3600, 14400)


class JobMetrics:
    def __init__(self, metrics: Metrics) -> None:
        seconds = metrics.histogram
        self._waited = seconds(
            "cotal_job_wait_seconds", "Until a shard's launch.", _SECONDS, "queue"
        )
        self._ran = seconds("cotal_job_run_seconds", "From then to its end.", _SECONDS, "queue")
        self._ended = metrics.counter("cotal_jobs", "Shards, by outcome.", "queue", "outcome")

    def note_result(self, queue: str, result: Result) -> None:
        queue = queue if is_named(queue) else ""
        self._ended.labels(queue, result.outcome).inc()
        for histogram, ms in ((self._waited, result.waited_ms), (self._ran, result.ran_ms)):
            if ms is not None:
                histogram.labels(queue).observe(ms / 1000)
