"""The lines that describe a manager's problems and the state of its reconciliation."""

from cotal.models.status import (
    Controller,
    Failure,
    Problem,
    Reconciliation,
    ReconciliationState,
    Status,
)
from cotal_cli.display import phrases


def of_problems(status: Status) -> list[str]:
    facts = of_each([*(status.problems or ()), *(status.warnings or ())])
    if status.unconfirmed_servers:
        facts.append(phrases.unconfirmed(status.unconfirmed_servers))
    return facts


def of_each(problems: list[Problem]) -> list[str]:
    return [f"{problem.message}; {problem.remedy}" for problem in problems]


def of_controllers(controllers: list[Controller] | None) -> list[str]:
    """Describe the controllers. One that is idle and has no failure gets no line."""
    facts = []
    for controller in controllers or ():
        if controller.state is not ReconciliationState.IDLE:
            facts.append(f"{controller.name}={controller.state}")
        if controller.sweep_error:
            facts.append(f"  its sweep has failed: {controller.sweep_error}")
        facts += (f"  {failure.alias}: {failure.last_error}" for failure in controller.failures)
    return facts


def of_reconciliation(reconciliation: Reconciliation) -> list[str]:
    facts = [f"reconciliation={reconciliation.state}"]
    sweep = reconciliation.last_sweep
    if sweep:
        facts.append(
            f"sweep={sweep.kind} attempted={sweep.attempted} succeeded={sweep.succeeded} "
            f"failed={sweep.failed}"
            + (f" ({phrases.ago(sweep.completed_at)})" if sweep.completed_at else " (under way)")
        )
        facts.extend(filter(None, [sweep.error and f"  error: {sweep.error}"]))
    for failure in reconciliation.failures:
        facts.extend(_of_failure(failure))
    return facts


def _of_failure(failure: Failure) -> list[str]:
    retry = f" (next {phrases.due(failure.next_retry_at)})" if failure.next_retry_at else ""
    facts = [
        f"alias={failure.alias} phase={failure.phase or 'unknown'} "
        f"disposition={failure.disposition} "
        f"attempts={failure.attempts}/{failure.max_attempts}{retry}",
        failure.last_error and not failure.recovered_at and f"  error: {failure.last_error}",
        failure.remedy and f"  remedy: {failure.remedy}",
    ]
    return [fact for fact in facts if fact]
