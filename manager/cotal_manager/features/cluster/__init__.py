"""Several hosts: the `host` commands (`commands.py`), and those that managers send each other."""

from functools import partial

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.commands import AgentCommands
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.agents.status import StatusCommand
from cotal_manager.features.cluster.commands import HostCommands
from cotal_manager.features.cluster.peer_commands import PeerCommands
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    agents, queries = core.use(AgentCommands), core.use(AgentQueries)
    hosts = HostCommands(core.reconciler, agents, queries, core.use(StatusCommand), core.servers)
    peers = PeerCommands(core.reconciler)
    return Feature(
        endpoints=[
            Endpoint(contract.HOSTS, hosts.hosts),
            Endpoint(contract.CORDON, hosts.cordon),
            Endpoint(contract.UNCORDON, partial(hosts.cordon, cordoned=False)),
            Endpoint(contract.DRAIN, hosts.drain),
            Endpoint(contract.EVICT, hosts.evict),
            Endpoint(contract.REMOVE_HOST, hosts.remove),
            Endpoint(contract.GLANCE, queries.glance),
            Endpoint(contract.OFFER, core.reconciler.scheduler.placer.offer),
            Endpoint(contract.DRIVE, peers.drive, writes_rows=False),
            Endpoint(contract.SWEEP, agents.sweep_here, writes_rows=False),
            Endpoint(contract.RECOUNT, peers.refresh),
            Endpoint(contract.SYNC, peers.sync),
        ]
    )
