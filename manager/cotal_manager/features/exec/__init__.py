"""`cotal exec`: a command on an agent's host, with the agent's directory, variables and account.

`targets` finds the host and the program's settings. A `session` holds the command's `streams`, and
a `supervisor` process is its parent. Nothing is stored, so no command outlives its manager.
"""

from functools import partial
from typing import Any

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.exec.commands import ExecCommands
from cotal_manager.features.exec.targets import Targets
from cotal_manager.features.history.journal import Journal
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    targets = Targets(core.reconciler, core.features)
    execs = ExecCommands(core, targets, core.use(Journal))
    endpoint = partial(Endpoint[Any, Any], writes_rows=False)
    return Feature(
        endpoints=[
            endpoint(contract.EXEC_OPEN, execs.open, elsewhere=targets.host_of),
            endpoint(contract.EXEC_START, execs.start),
            endpoint(contract.EXEC_READ, execs.read),
            endpoint(contract.EXEC_WRITE, execs.write),
            endpoint(contract.EXEC_CONTROL, execs.control),
        ],
        background={"run exec sessions": execs.run},
    )
