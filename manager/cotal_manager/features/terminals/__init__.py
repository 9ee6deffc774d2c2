"""Agents' terminals: `attach`, `screen` and `input`. Start with `commands`.

The keeper holds each terminal's recent output. This feature renders it, and passes it to viewers.
"""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.terminals.commands import TerminalCommands
from cotal_manager.features.terminals.keeper_calls import KeeperTerminals
from cotal_manager.features.terminals.screens import Screens
from cotal_manager.features.terminals.viewing import ViewerFeed
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.service.forwarding import host_of_agent
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    keeper = KeeperTerminals(core.keeper)
    screens = Screens(keeper)
    state_of = core.use(AgentQueries).state_of

    async def allows_clipboard(alias: str) -> bool:
        slot = (await core.reconciler.reader.one(alias)).seen.slot
        return isinstance(slot, Slot) and bool(slot.launch.clipboard)

    viewers = ViewerFeed(keeper, screens, allows_clipboard)
    terminals = TerminalCommands(
        keeper, screens, viewers, core.reconciler.gate, state_of, core.ports.store.slots
    )
    its_host = partial(host_of_agent, core.reconciler)

    def drop_if_forgotten(alias: str) -> None:
        if alias not in core.keeper.known:
            screens.drop(alias)

    return Feature(
        endpoints=[
            Endpoint(contract.SCREEN, terminals.screen, elsewhere=its_host),
            Endpoint(contract.WATCH, terminals.watch, elsewhere=its_host),
            Endpoint(contract.INPUT, terminals.input, writes_rows=False, elsewhere=its_host),
            Endpoint(contract.RESIZE, terminals.resize, writes_rows=False, elsewhere=its_host),
        ],
        background={
            "render screens": partial(screens.render_queued, urgent=False),
            "render screens urgently": partial(screens.render_queued, urgent=True),
        },
        on_terminal_output=screens.queue,
        on_seat_changed=drop_if_forgotten,
        shares=[screens],
    )
