"""Work whose attempts are bound to no incarnation, and whose budget refills by itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime

from anyio.abc import TaskGroup

from cotal_manager.log import log
from cotal_manager.redrive.engine import Engine
from cotal_manager.redrive.findings import Finding, Refuse, Trouble
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import Policy

_POLICY = Policy((0.25, 1, 5), rearm_after_s=10)
"""Only the store makes it fail, and no operator should have to say when that is back."""


class Chore(ABC):
    def __init__(
        self, what: str, gate: Gate, tasks: TaskGroup, now: Callable[[], datetime]
    ) -> None:
        self._what = what
        self._engine: Engine[bool] = Engine(self, _POLICY, gate, tasks, now)

    @abstractmethod
    async def ready(self) -> None: ...

    @abstractmethod
    async def examine(self, key: str) -> Finding[bool]: ...

    def crossed(self, key: str) -> Refuse:
        raise AssertionError(f"{key} is bound to no incarnation")

    def on_trouble(self, trouble: Trouble[bool]) -> None:
        if trouble.recovered_at is not None:
            self._engine.ledger.forget_recovered()
        elif trouble.next_retry_at is not None:
            log.warning(f"cannot {self._what}", key=trouble.key, error=trouble.last_error)
