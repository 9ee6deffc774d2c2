"""Jobs and queues: `run`, `gate`, `cancel` and `queue`.

A run has one or more shards, and each shard is an agent that is launched once. A queue's row says
which shards hold its places and which wait. A shard goes through these steps:

1. `queue_rules.admit` gives it a place. It then gets a spec, and the core launches it.
2. When it ends or is stopped, the core retires its slot, and `JobController.on_retired` wakes the
   run. If that call is lost, the next sweep wakes it.
3. `RunSnapshot.carry_out`, in `snapshot.py`, records the result, marks the spec as removed, and
   only then calls `queue_rules.free_places`, which also admits the next shards in line.

So what frees a queue's place is the shard's retired slot (`shards.is_over`), and never an exit, a
cancellation or a time-out alone. A shard that is cancelled after it got its place, but before its
launch, has a retired slot written for it. A cleanup command that fails keeps the place, since the
slot is not retired. So does a launch that was cut short before any process: it is made again.
"""

from cotal import commands as contract
from cotal.models.base import Alias
from cotal_manager.feature import BackedUp, Core, Feature
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.jobs.commands import JobCommands
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.metrics import JobMetrics
from cotal_manager.features.jobs.queue_commands import QueueCommands
from cotal_manager.features.jobs.rows import QUEUES, QueueRow, is_named
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    metrics = JobMetrics(core.ports.metrics)
    controller = JobController(core.reconciler, core.settings.retention, metrics.note_result)
    jobs = JobCommands(core.reconciler, controller, core.use(AgentQueries))
    queues = QueueCommands(core.reconciler, controller)
    return Feature(
        endpoints=[
            Endpoint(contract.RUN, jobs.submit),
            Endpoint(contract.FOLLOW, jobs.follow),
            Endpoint(contract.CANCEL, jobs.cancel),
            Endpoint(contract.RUNS, jobs.runs),
            Endpoint(contract.SET_QUEUE, queues.set),
            Endpoint(contract.LIST_QUEUES, queues.list),
            Endpoint(contract.SHOW_QUEUE, queues.show),
            Endpoint(contract.REMOVE_QUEUE, queues.remove),
        ],
        agent_endpoints={
            contract.RUN: jobs.submit,
            contract.FOLLOW: jobs.follow,
            contract.CANCEL: jobs.cancel,
            contract.RUNS: jobs.runs,
        },
        sweep=controller.runner.sweep,
        status=controller.runner.status,
        on_retired=controller.on_retired,
        before_stop_all=jobs.cancel_all,
        expand_name=jobs.shards_of,
        backed_up=[BackedUp("queues", QUEUES, Alias, _without_tickets)],
        shares=[controller],
    )


def _without_tickets(name: str, queue: QueueRow) -> QueueRow | None:
    """Only a queue's limits are saved, since a job that came back from a backup would run again."""
    return queue.model_copy(update={"tickets": []}) if is_named(name) else None
