"""The everyday commands. Start at `commands.py` (`spawn`, `stop`) or `queries.py` (`ps`)."""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.commands import AgentCommands
from cotal_manager.features.agents.connection_watcher import ConnectionWatcher
from cotal_manager.features.agents.meter import UsageMeter
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.agents.restart import RestartCommand
from cotal_manager.features.agents.roll import RollTurns
from cotal_manager.features.agents.scheduled import WithSchedules
from cotal_manager.features.agents.signals import SignalCommand
from cotal_manager.features.agents.status import StatusCommand
from cotal_manager.service.changes import Changes
from cotal_manager.service.forwarding import host_of_agent
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    meter = UsageMeter(core.home, core.connected)
    watcher = ConnectionWatcher(core.home, core.connection_reports, core.keeper)
    queries = AgentQueries(core.home, core.reconciler, core.keeper, meter, watcher, core.features)
    agents = AgentCommands(core.reconciler, queries.view, core.features)
    turns = RollTurns()
    restarts = RestartCommand(core.reconciler, agents, queries.view, turns)
    status = StatusCommand(core)
    its_host = partial(host_of_agent, core.reconciler)
    scheduled = WithSchedules(core.features, Changes(core.reconciler))
    return Feature(
        endpoints=[
            Endpoint(contract.STATUS, status.status),
            Endpoint(contract.PS, queries.ps),
            Endpoint(contract.INSPECT, scheduled.one(queries.inspect)),
            Endpoint(contract.LOGS, scheduled.logs(queries.logs), elsewhere=its_host),
            Endpoint(contract.RESOLVE, queries.resolve),
            Endpoint(contract.SPAWN, scheduled.one(agents.spawn)),
            Endpoint(contract.STOP, agents.stop),
            Endpoint(contract.START, scheduled.starting(agents.start, restarts=False)),
            Endpoint(
                contract.RESTART,
                scheduled.starting(restarts.restart, restarts=True),
                restarts.progress,
            ),
            Endpoint(contract.RM, agents.remove),
            Endpoint(
                contract.SIGNAL, SignalCommand(queries, core.keeper).signal, elsewhere=its_host
            ),
            Endpoint(contract.HOLD, agents.hold),
            Endpoint(contract.RELEASE, agents.release),
            Endpoint(contract.RECONCILE, agents.reconcile),
        ],
        background={
            "watch agents' connections": watcher.run,
            "save agents' connections": watcher.keep_saved,
        },
        shares=[agents, queries, status, turns, meter],
    )
