"""`wait` and `who`, for what a program says that it is doing. The keeper reads its output."""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.activity.commands import ActivityCommands
from cotal_manager.features.activity.roster import RosterCommand
from cotal_manager.features.activity.waiter import ActivityWaiter
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.service.forwarding import host_of_agent
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    waiter = ActivityWaiter(core.keeper)
    commands = ActivityCommands(core.use(AgentQueries), waiter)
    roster = RosterCommand(core.use(AgentQueries))
    its_host = partial(host_of_agent, core.reconciler)
    return Feature(
        endpoints=[
            Endpoint(contract.AWAIT_ACTIVITY, commands.wait, elsewhere=its_host),
            Endpoint(contract.WHO, roster.who),
        ],
        agent_endpoints={contract.WHO: roster.who},
        on_seat_changed=waiter.look_at,
        on_keeper_adopted=waiter.look_at_all,
        shares=[waiter],
    )
