"""Lanes: a coding agent on a branch of its own, whose commits are checked and then landed.

A lane is made of a task, an agent and one job for each check. A command only writes its request
into the lane's row. The `controller` on the lane's host then takes the `steps`, which call `git/`.
`briefing/` prompts a coding tool, and tells when its work is ready for the checks.
"""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.lanes.briefing.briefer import ToolAccess
from cotal_manager.features.lanes.checks import CheckRunner
from cotal_manager.features.lanes.commands import LaneCommands
from cotal_manager.features.lanes.controller import LaneController
from cotal_manager.features.lanes.doctor import HostDoctor
from cotal_manager.features.lanes.probes import ToolProber
from cotal_manager.features.lanes.steps import LaneSteps
from cotal_manager.features.prompts.delivery import Prompter
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    reconciler, time_scale = core.reconciler, core.settings.time_scale
    prober = ToolProber(core.ports.environment, core.keeper, core.home.lanes, time_scale)
    checker = CheckRunner(core.ports, core.use(JobController), time_scale)
    tools = ToolAccess(core.home, core.keeper, core.use(Prompter))
    journal = core.use(Journal)
    steps = partial(LaneSteps, reconciler, core.use(TaskWriter), checker, prober, tools, journal)
    controller = LaneController(reconciler, steps)
    tools.prompter.lane_goes_first = controller.has_next_prompt
    doctor = HostDoctor(reconciler, prober)
    lanes = LaneCommands(reconciler, controller, doctor)
    return Feature(
        endpoints=[
            Endpoint(contract.ADD_LANE, lanes.add),
            Endpoint(contract.LIST_LANES, lanes.list_lanes),
            Endpoint(contract.AWAIT_LANE, lanes.wait),
            Endpoint(contract.DIFF_LANE, lanes.diff, elsewhere=lanes.host_for_diff),
            Endpoint(contract.SIGNAL_LANE, lanes.signal),
            Endpoint(contract.LAND_LANE, lanes.land),
            Endpoint(contract.REMOVE_LANE, lanes.remove),
            Endpoint(contract.SET_WINDOW, lanes.set_window),
            Endpoint(contract.DOCTOR, doctor.examine, writes_rows=False),
            Endpoint(contract.PROBE, prober.probe, writes_rows=False),
            Endpoint(contract.TEND, controller.advance, writes_rows=False),
        ],
        agent_endpoints={
            contract.LIST_LANES: lanes.list_lanes,
            contract.AWAIT_LANE: lanes.wait,
            contract.SIGNAL_LANE: lanes.signal,
        },
        sweep=controller.runner.sweep,
        status=controller.runner.status,
        on_retired=controller.on_retired,
        on_seat_changed=controller.on_seat_changed,
    )
