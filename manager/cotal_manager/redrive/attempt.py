"""One attempt on one key: a fresh read, then whatever the read and the ledger allow."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, assert_never

from cotal.errors import Code, CotalError, Reason, reason_of
from cotal.models.status import Disposition
from cotal_manager.log import describe
from cotal_manager.redrive.findings import (
    About,
    Act,
    Finding,
    FlightOutcome,
    Later,
    Refuse,
    Rest,
    Trouble,
)
from cotal_manager.redrive.ledger import Ledger


@dataclass(frozen=True)
class Acted(Generic[About]):
    """The action worked. Unless it left the key at rest, another read must say what is next."""

    at_rest: About | None = None
    state: object = None
    """What the action was meant to change."""


@dataclass(frozen=True)
class Paused(Generic[About]):
    outcome: FlightOutcome
    delay_s: float | None = None
    """The time after which to read again without a trigger. None ends the flight."""
    at_rest: About | None = None
    """What the read found, if that needed nothing."""


@dataclass
class Attempts(Generic[About]):
    examine: Callable[[str], Awaitable[Finding[About]]]
    ledger: Ledger[About]
    refuse_other_incarnation: Callable[[str], Refuse]

    async def run(self, key: str, last: Acted[About] | None) -> Acted[About] | Paused[About]:
        """Make one attempt. `last` is the result of the attempt just before, if that one acted."""
        self.ledger.begin_attempt(key)
        try:
            finding = await self.examine(key)
        except Exception as error:
            return self._failed(key, error, None)
        # Again after the await: an operator may have refilled the budget meanwhile.
        self.ledger.begin_attempt(key)
        if last is not None and last.state is not None:
            if isinstance(finding.verdict, Act) and finding.state == last.state:
                return self._failed(key, _no_progress(), finding)
            self.ledger.resolve(key, finding.about)
        trouble = self.ledger.unresolved(key)
        if trouble and _is_other_incarnation(trouble, finding) and finding.expects_change(trouble):
            self.ledger.resolve(key, finding.about)
            trouble = None
        if trouble is not None and (barred := self._barred(trouble, finding)):
            return barred
        match finding.verdict:
            case Rest():
                self.ledger.resolve(key, finding.about)
                return Paused(FlightOutcome.SETTLED, at_rest=finding.about)
            case Later(delay_s):
                # Waiting for someone else shows nothing about the trouble, which therefore stays.
                if delay_s is not None:
                    self.ledger.resolve(key, finding.about)
                elif trouble is not None and not trouble.disposition.needs_operator:
                    return self._failed(key, None, finding)
                return Paused(FlightOutcome.DEFERRED, delay_s)
            case Refuse() as refusal:
                self.ledger.refuse(key, refusal, finding.about, trouble and trouble.bound_to)
                return Paused(FlightOutcome.REFUSED)
            case Act() as act:
                return await self._act(key, act, finding, trouble)
            case unknown:
                assert_never(unknown)

    def _barred(self, trouble: Trouble[About], finding: Finding[About]) -> Paused[About] | None:
        """Return the outcome if the key's trouble forbids following this finding, else None."""
        verdict, bound = finding.verdict, trouble.bound_to is not None
        if _is_other_incarnation(trouble, finding):
            # A retry never crosses incarnations. A later read that finds nothing to do clears that.
            resolved = isinstance(verdict, Rest) and trouble.disposition.needs_operator
            if resolved or isinstance(verdict, Refuse):
                return None
            refusal = self.refuse_other_incarnation(trouble.key)
            self.ledger.refuse(trouble.key, refusal, trouble.about, trouble.bound_to)
            return Paused(FlightOutcome.REFUSED)
        same_work = isinstance(verdict, Act) and (verdict.bound or not bound)
        if same_work and trouble.disposition is Disposition.RETRY_EXHAUSTED:
            return Paused(FlightOutcome.EXHAUSTED)
        return None

    async def _act(
        self, key: str, act: Act, finding: Finding[About], trouble: Trouble[About] | None
    ) -> Acted[About] | Paused[About]:
        if trouble is not None and trouble.bound_to is not None and not act.bound:
            # The work that failed turns out to be done. What follows has a budget of its own.
            self.ledger.resolve(key, finding.about)
            return Acted()
        if trouble is not None and trouble.disposition.needs_operator:
            self.ledger.resolve(key, finding.about)
        try:
            await act.run()
        except Exception as error:
            return self._failed(key, error, finding)
        if trouble is not None and trouble.reason == Reason.NO_PROGRESS:
            # The action seemed to work last time too, so only the next read can clear the trouble.
            return Acted(state=finding.state)
        self.ledger.resolve(key, finding.about)
        return Acted(finding.if_at_rest(), finding.state)

    def _failed(
        self, key: str, error: Exception | None, finding: Finding[About] | None
    ) -> Paused[About]:
        before = self.ledger.unresolved(key)
        if before is not None and before.disposition.needs_operator:
            # The key was stuck already, so this read had no attempt to spend.
            spent = before.disposition is Disposition.RETRY_EXHAUSTED
            return Paused(FlightOutcome.EXHAUSTED if spent else FlightOutcome.REFUSED)
        about, bound_to = (before.about, before.bound_to) if before else (None, None)
        if finding is not None and isinstance(finding.verdict, Act):
            about, bound_to = finding.about, finding.incarnation if finding.verdict.bound else None
        message = describe(error) if error else before.last_error if before else ""
        reason = reason_of(error) if error else before.reason if before else None
        delay_s = self.ledger.fail(key, message, reason, about, bound_to)
        outcome = FlightOutcome.EXHAUSTED if delay_s is None else FlightOutcome.RETRY_SCHEDULED
        return Paused(outcome, delay_s)


def _is_other_incarnation(trouble: Trouble[About], finding: Finding[About]) -> bool:
    return trouble.bound_to is not None and finding.incarnation != trouble.bound_to


def _no_progress() -> CotalError:
    what = "a step was acknowledged, but the next read does not show it"
    return CotalError(Code.FAILED, what, "run `cotal status --components`", Reason.NO_PROGRESS)
