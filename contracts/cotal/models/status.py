"""The answer to `status`."""

from enum import StrEnum
from typing import Literal

from cotal.models.agents import Phase
from cotal.models.base import Count, Time, Wire


class Disposition(StrEnum):
    RETRY_SCHEDULED = "retry-scheduled"
    RETRYING = "retrying"
    RECOVERED = "recovered"
    REFUSED = "refused"
    REFUSED_FOREIGN = "refused-foreign"
    RETRY_EXHAUSTED = "retry-exhausted"

    @property
    def needs_operator(self) -> bool:
        return self in (self.REFUSED, self.REFUSED_FOREIGN, self.RETRY_EXHAUSTED)


class ReconciliationState(StrEnum):
    FAILED = "failed"
    RETRYING = "retrying"
    RETRY_WAIT = "retry-wait"
    RUNNING = "running"
    RECOVERED = "recovered"
    IDLE = "idle"


class SweepKind(StrEnum):
    STARTUP = "startup"
    POST_ADOPTION = "post-adoption"
    PERIODIC = "periodic"
    REQUESTED = "requested"


class Sweep(Wire):
    kind: SweepKind
    started_at: Time
    completed_at: Time | None = None
    attempted: Count
    succeeded: Count
    failed: Count
    error: str | None = None


class Failure(Wire):
    """A failure to reconcile an alias. It has no actor, uid or phase if no slot could be read."""

    alias: str
    actor: str | None = None
    lifecycle_uid: str | None = None
    phase: Phase | None = None
    attempts: Count
    max_attempts: Count
    disposition: Disposition
    last_error: str | None = None
    next_retry_at: Time | None = None
    recovered_at: Time | None = None
    remedy: str | None = None
    reason: str | None = None
    """This is the `Reason` of the last error."""


class Reconciliation(Wire):
    state: ReconciliationState
    last_sweep: Sweep | None = None
    failures: list[Failure]


class Controller(Wire):
    """The state of the jobs, tasks or lanes controller. A failure's `alias` names its item."""

    name: str
    state: ReconciliationState
    failures: list[Failure]
    sweep_error: str | None = None


class Problem(Wire):
    """Something that is wrong with this host or the store, and not with any one agent."""

    reason: str
    message: str
    remedy: str


class Connector(Wire):
    agent: str
    state: Literal["available", "unavailable"]
    binaries: dict[str, str]
    reason: str | None = None
    misconfigured: bool | None = None
    """True if the fault is in connectors.toml, and not a program that is missing."""


class StoreLoss(Wire):
    """The store was wiped, or went back to an older copy."""

    at: Time
    what: str
    awaiting: list[str]
    """These hosts have yet to rebuild their rows. Until they have, nothing is launched."""


class Status(Wire):
    instance_id: str
    runtime: str
    custody: str
    agent_count: Count
    uptime_ms: Count
    connectors: list[Connector]
    static_reconciliation: Reconciliation
    host: str
    version: str
    pid: int
    epoch: Count
    not_serving: str | None = None
    """This says why the manager launches and retires nothing: it has no lease, or is stopping."""
    keeper_problem: str | None = None
    """This says why the keeper cannot be reached. `agentCount` is then the last count known."""
    host_count: Count | None = None
    """This is set only if the fleet has more than one host."""
    store_loss: StoreLoss | None = None
    controllers: list[Controller] | None = None
    """This is absent only in the answer of an earlier release."""
    problems: list[Problem] | None = None
    warnings: list[Problem] | None = None
    """A warning means that everything works, but with less of a margin than usual."""
    unconfirmed_servers: list[str] | None = None
    """These servers were silent at a revocation, and have not been seen to enforce it since."""
    build: str | None = None
    """This is the version with a digest of the sources. The first release does not report it."""
