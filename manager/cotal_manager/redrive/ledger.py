"""Each key's budget and disposition. Nothing here awaits, so every change is atomic."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Generic

from cotal.models.status import Disposition
from cotal_manager.redrive.findings import About, Refuse, Trouble
from cotal_manager.redrive.policy import RetryBudget


@dataclass
class Ledger(Generic[About]):
    policy: RetryBudget
    now: Callable[[], datetime]
    on_change: Callable[[Trouble[About]], None]
    _troubles: dict[str, Trouble[About]] = field(default_factory=dict)

    def snapshot(self) -> list[Trouble[About]]:
        return [self._troubles[key] for key in sorted(self._troubles)]

    def get(self, key: str) -> Trouble[About] | None:
        return self._troubles.get(key)

    def unresolved(self, key: str) -> Trouble[About] | None:
        trouble = self._troubles.get(key)
        return None if trouble is None or trouble.disposition is Disposition.RECOVERED else trouble

    def begin_attempt(self, key: str) -> None:
        trouble = self._troubles.get(key)
        if trouble is not None and trouble.disposition is Disposition.RETRY_SCHEDULED:
            retrying = replace(trouble, disposition=Disposition.RETRYING, next_retry_at=None)
            self._put(replace(retrying, attempts=trouble.attempts + 1))

    def fail(
        self,
        key: str,
        error: str,
        reason: str | None,
        about: About | None,
        bound_to: Hashable | None,
    ) -> float | None:
        """Record a failure. Return the wait before the retry, or None if the budget is spent."""
        before = self.unresolved(key)
        attempts = max(1, before.attempts) if before else 1
        delay_s = self.policy.delay_s(attempts)
        wait_s = self.policy.rearm_after_s if delay_s is None else delay_s
        disposition = (
            Disposition.RETRY_EXHAUSTED if delay_s is None else Disposition.RETRY_SCHEDULED
        )
        at = None if wait_s is None else self.now() + timedelta(seconds=wait_s)
        earlier = (*before.earlier_reasons, before.reason) if before and attempts > 1 else ()
        trouble = Trouble(key, disposition, attempts, error, about, bound_to, next_retry_at=at)
        self._put(replace(trouble, reason=reason, earlier_reasons=earlier))
        return delay_s

    def refuse(
        self, key: str, refusal: Refuse, about: About | None, bound_to: Hashable | None
    ) -> None:
        before = self.unresolved(key)
        attempts = max(1, before.attempts) if before else 1
        trouble = Trouble(
            key,
            refusal.disposition,
            attempts,
            refusal.message,
            about,
            bound_to,
            remedy=refusal.remedy,
            reason=refusal.reason,
        )
        if before is None or replace(before, about=about) != trouble:
            self._put(trouble)

    def resolve(self, key: str, about: About) -> None:
        """End the key's trouble. A retry becomes `recovered`; a refusal or spent budget clears."""
        trouble = self.unresolved(key)
        if trouble is None:
            return
        if trouble.disposition.needs_operator:
            del self._troubles[key]
        else:
            recovered = replace(trouble, disposition=Disposition.RECOVERED, next_retry_at=None)
            self._put(replace(recovered, about=about, recovered_at=self.now()))

    def refill(self, key: str) -> None:
        """Give the key a fresh budget. An attempt that is under way counts as its first."""
        trouble = self.unresolved(key)
        if trouble is None:
            return
        if trouble.disposition is Disposition.RETRYING:
            self._troubles[key] = replace(trouble, attempts=1)
        elif trouble.disposition in (Disposition.REFUSED, Disposition.REFUSED_FOREIGN):
            del self._troubles[key]
        else:
            self._troubles[key] = replace(
                trouble,
                disposition=Disposition.RETRY_SCHEDULED,
                attempts=0,
                next_retry_at=self.now(),
            )

    def forget_recovered(self) -> None:
        self._troubles = {key: kept for key in self._troubles if (kept := self.unresolved(key))}

    def _put(self, trouble: Trouble[About]) -> None:
        self._troubles[trouble.key] = trouble
        self.on_change(trouble)
