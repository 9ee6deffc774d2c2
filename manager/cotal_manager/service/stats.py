"""What `$SRV.STATS` reports.

nats.micro times an endpoint's handler and counts what that raises. Ours only starts a task, and
each new connection needs a new `micro.Service`, so the counts are kept here.
"""

import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from nats.aio.client import Client as Nats
from nats.micro.service import EndpointStats, Service, ServiceConfig, ServiceStats

from cotal.errors import CotalError

_MAX_ERROR_CHARACTERS = 200


@dataclass
class CommandCounts:
    requests: int = 0
    finished: int = 0
    errors: int = 0
    processing_ns: int = 0
    last_error: str | None = None

    def begin(self) -> int:
        """Count a request that has arrived. Pass the result to `finish`."""
        self.requests += 1
        return time.perf_counter_ns()

    def finish(self, began_ns: int, error: CotalError | None) -> None:
        self.finished += 1
        self.processing_ns += time.perf_counter_ns() - began_ns
        if error is not None:
            self.errors += 1
            self.last_error = f"{error.code}: {error.message}"[:_MAX_ERROR_CHARACTERS]


@dataclass(frozen=True)
class ServiceCounts:
    """The counts of all commands, kept across connections for as long as the manager runs."""

    id: str = field(default_factory=lambda: secrets.token_hex(11))
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    commands: dict[str, CommandCounts] = field(default_factory=lambda: defaultdict(CommandCounts))


class CountedService(Service):
    def __init__(self, nats: Nats, config: ServiceConfig, counts: ServiceCounts) -> None:
        super().__init__(nats, config)
        self._counts = counts
        # Two connections overlap in a renewal. The same id shows that they report the same counts.
        self._id = counts.id

    def release(self) -> None:
        """Let the endpoints be freed now that the connection is gone, and not by the collector.

        Each is in a cycle with its subscription, and every renewal makes a whole new set of them.
        """
        for endpoint in self._endpoints:
            endpoint._subscription = None
        self._endpoints, self._subscriptions = [], {}

    def stats(self) -> ServiceStats:
        stats = super().stats()
        endpoints = [self._counted(endpoint) for endpoint in stats.endpoints]
        return replace(stats, started=self._counts.started, endpoints=endpoints)

    def _counted(self, endpoint: EndpointStats) -> EndpointStats:
        counts = self._counts.commands[endpoint.name]
        return replace(
            endpoint,
            num_requests=counts.requests,
            num_errors=counts.errors,
            last_error=counts.last_error,
            processing_time=counts.processing_ns,
            average_processing_time=counts.processing_ns // max(counts.finished, 1),
        )
