"""Prometheus metrics. No label names an alias, so their number does not grow with the fleet."""

from collections import Counter as Tally
from collections.abc import Collection

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from cotal.models.agents import Agent, ConditionKind, State
from cotal.models.jobs import Result
from cotal.models.status import Disposition, Reconciliation
from cotal_manager.features.jobs.rows import NO_QUEUE

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300)
_JOB_SECONDS = (0.1, 1, 5, 15, 60, 300, 900, 3600, 14400)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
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
        self._jobs = Counter(
            "cotal_jobs", "Shards, by outcome.", ["queue", "outcome"], registry=registry
        )
        self._job_seconds = [
            Histogram(
                f"cotal_job_{word}_seconds",
                text,
                ["queue"],
                buckets=_JOB_SECONDS,
                registry=registry,
            )
            for word, text in (
                ("wait", "Until a shard's launch."),
                ("run", "From then to its end."),
            )
        ]
        self._agents = self._gauge("cotal_agents", "Agents, by state.", "state")
        self._conditions = self._gauge(
            "cotal_agent_conditions", "Agents, by condition.", "condition"
        )
        self._keys = self._gauge("cotal_reconcile_keys", "Aliases, by disposition.", "disposition")
        self.broker_connected = self._gauge("cotal_broker_connected", "1 if every link is up.")
        self.keeper_connected = self._gauge("cotal_keeper_connected", "1 if the keeper answers.")
        self.lease_held = self._gauge("cotal_lease_held", "1 if this manager holds its lease.")
        self.revocations = self._gauge("cotal_revocations", "Entries in the revocation list.")
        self.earliest_expiry = self._gauge(
            "cotal_credential_earliest_expiry_timestamp_seconds",
            "When the first credential file expires unless it is renewed.",
        )

    def note_result(self, queue: str, result: Result) -> None:
        queue = "" if queue == NO_QUEUE else queue
        self._jobs.labels(queue, result.outcome).inc()
        for histogram, ms in zip(self._job_seconds, (result.waited_ms, result.ran_ms), strict=True):
            if ms is not None:
                histogram.labels(queue).observe(ms / 1000)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, registry=self._registry)

    def render(self, agents: Collection[Agent], reconciliation: Reconciliation) -> bytes:
        states = Tally(agent.state for agent in agents)
        for state in State:
            self._agents.labels(state).set(states[state])
        conditions = Tally(c.kind for agent in agents for c in agent.conditions or ())
        for kind in ConditionKind:
            self._conditions.labels(kind).set(conditions[kind])
        keys = Tally(failure.disposition for failure in reconciliation.failures)
        for disposition in Disposition:
            self._keys.labels(disposition).set(keys[disposition])
        return generate_latest(self._registry)
