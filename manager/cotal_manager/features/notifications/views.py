"""Receivers as `notify ls` and `status` show them. Nothing here may reveal a URL or a command."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from cotal.models.notifications import Receiver
from cotal.models.status import Controller, Disposition, Failure, ReconciliationState
from cotal_manager.features.notifications import rules, senders
from cotal_manager.features.notifications.rows import ReceiverRow
from cotal_manager.hosts.directory import HostDirectory

_FAILED_AFTER = 5
"""After this many failures in a row, a receiver counts as failed, though it is still tried."""


def receiver(name: str, row: ReceiverRow, directory: HostDirectory, now: datetime) -> Receiver:
    target, turn = row.target, rules.next_turn(row, now)
    host = directory.name_of(row.sender) if row.sender else target.host
    problem = row.setback.what if row.setback else None
    retry_at = now + timedelta(seconds=turn.in_s) if problem and turn else None
    if target.only_there and senders.is_lost(directory.hosts, row.sender, directory.lifetime_s):
        problem, retry_at = f"its notices wait for the host {host}, which is lost", None
    return Receiver(
        name=name,
        type="command" if target.url is None else "url",
        format=target.format,
        when=target.when,
        host=host,
        only_there=target.only_there,
        sent=row.sent,
        last_sent_at=row.last_sent_at,
        waiting=sum(each.notice.count or 1 for each in row.waiting),
        given_up=row.given_up,
        problem=problem,
        next_retry_at=retry_at,
    )


def status(of_runner: Controller, seen: Iterable[tuple[Receiver, ReceiverRow]]) -> Controller:
    """Add the receivers' failures to those of the controller itself."""
    failures = [_failure(shown, row) for shown, row in seen if shown.problem]
    state = of_runner.state
    if any(each.attempts >= _FAILED_AFTER or each.next_retry_at is None for each in failures):
        state = ReconciliationState.FAILED
    elif failures and state is ReconciliationState.IDLE:
        state = ReconciliationState.RETRY_WAIT
    return of_runner.model_copy(update={"state": state, "failures": of_runner.failures + failures})


def _failure(shown: Receiver, row: ReceiverRow) -> Failure:
    return Failure(
        alias=shown.name,
        attempts=row.setback.count if row.setback else 0,
        max_attempts=0,  # There is no limit.
        disposition=Disposition.RETRY_SCHEDULED if shown.next_retry_at else Disposition.REFUSED,
        last_error=shown.problem,
        next_retry_at=shown.next_retry_at,
        remedy=f"run `cotal notify test {shown.name}`",
    )
