"""Jobs and queues: `run`, `gate`, `cancel` and `queue`.

A run has one or more shards, and each shard is an agent that is launched once. A queue's row says
which shards hold its places and which wait (`queue_rules`). The `controller` takes each run through
these steps, which `snapshot` carries out:

1. A shard that has a place gets a spec, and the core launches it like any agent.
2. The core retires it when it ends, and `on_retired` wakes the controller.
3. The controller records the result, removes the spec, and only then frees the place.

So only a retired slot frees a place. A cancelled shard that never started gets one written for it.
"""

from cotal import commands as contract
from cotal.models.base import Alias
from cotal_manager.feature import BackedUp, Core, Feature
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.jobs.commands import JobCommands
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.metrics import JobMetrics
from cotal_manager.features.jobs.queue_commands import QueueCommands
from cotal_manager.features.jobs.rows import NO_QUEUE, QUEUES, QueueRow
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    metrics = JobMetrics(core.ports.metrics.registry)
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
    return None if name == NO_QUEUE else queue.model_copy(update={"tickets": []})
