"""`apply` and `scale`, which make the agents match a fleet file. Start at `commands.py`."""

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.meter import UsageMeter
from cotal_manager.features.agents.roll import RollTurns
from cotal_manager.features.apply.commands import ApplyCommands
from cotal_manager.features.apply.comparison import Comparer
from cotal_manager.features.apply.launch_records import LaunchRecords
from cotal_manager.features.apply.planning import FleetPlanner
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    records = LaunchRecords(core.home.root / "launched")
    comparer = Comparer(core.reconciler, records, core.use(UsageMeter))
    planner = FleetPlanner(core.reconciler, comparer)
    fleets = ApplyCommands(
        core.reconciler, planner, core.use(RollTurns), core.keeper, core.features
    )
    return Feature(
        endpoints=[
            Endpoint(contract.APPLY, fleets.apply, fleets.progress),
            Endpoint(contract.SCALE, fleets.scale, fleets.progress),
            Endpoint(contract.COMPARE, comparer.here),
        ],
        before_serving=comparer.note_earlier_launches,
        before_start=comparer.note_launch,
        retirement_step=comparer.note_failed_launch,
        on_pruned=records.remove,
    )
