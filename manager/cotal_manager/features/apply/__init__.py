"""`apply` and `scale`, which make the agents match a fleet file. Start at `commands.py`."""

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.roll import RollTurns
from cotal_manager.features.apply.commands import ApplyCommands
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    fleets = ApplyCommands(core.reconciler, core.use(RollTurns))
    return Feature(
        endpoints=[
            Endpoint(contract.APPLY, fleets.apply, fleets.progress),
            Endpoint(contract.SCALE, fleets.scale, fleets.progress),
        ]
    )
