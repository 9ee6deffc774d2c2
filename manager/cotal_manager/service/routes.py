"""Which method answers which command."""

from typing import Any

from cotal import commands
from cotal_manager.service.actions import Actions
from cotal_manager.service.applier import Applier
from cotal_manager.service.consoles import Consoles
from cotal_manager.service.endpoints import Endpoint
from cotal_manager.service.queries import Queries


def routes(
    queries: Queries, actions: Actions, applier: Applier, consoles: Consoles
) -> list[Endpoint[Any, Any]]:
    return [
        Endpoint(commands.STATUS, queries.status),
        Endpoint(commands.PS, queries.ps),
        Endpoint(commands.INSPECT, queries.inspect),
        Endpoint(commands.LOGS, queries.logs),
        Endpoint(commands.RESOLVE, queries.resolve),
        Endpoint(commands.APPLY, applier.apply, applier.progress),
        Endpoint(commands.SCALE, applier.scale, applier.progress),
        Endpoint(commands.SPAWN, actions.spawn),
        Endpoint(commands.STOP, actions.stop),
        Endpoint(commands.START, actions.start),
        Endpoint(commands.RESTART, actions.restart),
        Endpoint(commands.RM, actions.remove),
        Endpoint(commands.HOLD, actions.hold),
        Endpoint(commands.RELEASE, actions.release),
        Endpoint(commands.RECONCILE, actions.reconcile),
        Endpoint(commands.SCREEN, consoles.screen),
        Endpoint(commands.WATCH, consoles.watch),
        Endpoint(commands.INPUT, consoles.input, writes_rows=False),
        Endpoint(commands.RESIZE, consoles.resize, writes_rows=False),
    ]
