"""The `status` command. It asks neither store nor keeper, so it answers whatever is stuck."""

import os
import time

import anyio

from cotal import __version__, build
from cotal.errors import CotalError
from cotal.models.messages import Empty
from cotal.models.status import Connector, Problem, Status
from cotal_manager.feature import Core

_CONNECTORS_FRESH_S = 1.0
_CONNECTORS_PATIENCE_S = 0.5


class StatusCommand:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._build = build.running()
        self._connectors: list[Connector] = []
        self._connectors_at = float("-inf")
        self._started = time.monotonic()

    async def status(self, _: Empty) -> Status:
        core, ports = self._core, self._core.ports
        if time.monotonic() - self._connectors_at > _CONNECTORS_FRESH_S or not self._connectors:
            self._connectors_at = time.monotonic()
            with anyio.move_on_after(_CONNECTORS_PATIENCE_S):
                self._connectors = await ports.environment.connectors()
        return Status(
            instance_id=ports.instance,
            runtime="process",
            custody="keeper",
            agent_count=sum(seat.fate is None for seat in core.keeper.known.values()),
            uptime_ms=int((time.monotonic() - self._started) * 1000),
            connectors=self._connectors,
            static_reconciliation=core.reconciler.reconciliation(),
            host=ports.host,
            version=__version__,
            pid=os.getpid(),
            epoch=core.epoch,
            not_serving=core.why_not_serving(),
            keeper_problem=core.keeper.problem,
            host_count=ports.directory.hosts.count,
            store_loss=ports.directory.alarming_loss,
            controllers=core.reconciler.controllers(),
            problems=[_problem(error) for error in core.problems()] or None,
            warnings=[_problem(error) for error in core.warnings()] or None,
            unconfirmed_servers=ports.revoker.unconfirmed.names or None,
            build=self._build,
        )


def _problem(error: CotalError) -> Problem:
    return Problem(reason=error.reason or error.code, message=error.message, remedy=error.remedy)
