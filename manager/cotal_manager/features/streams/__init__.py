"""Agents' buckets and streams, in the JetStream of their account. Start at `declarations.py`.

The rights that an agent gets to them are in `trust/jetstream.py`, with the account's limits.
"""

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.streams.account import AgentsJetStream
from cotal_manager.features.streams.commands import StreamCommands
from cotal_manager.features.streams.declarations import Declarations
from cotal_manager.features.streams.hosts import BrokerHosts
from cotal_manager.features.streams.lock import ChangeLock
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    account = AgentsJetStream(core)
    hosts = BrokerHosts(core)
    declarations = Declarations(account, hosts, ChangeLock(core))
    commands = StreamCommands(account, hosts, core.ports.store)
    return Feature(
        endpoints=[
            Endpoint(contract.LIST_STREAMS, commands.list_all),
            Endpoint(contract.REMOVE_STREAM, commands.remove),
            Endpoint(contract.DISK_ROOM, hosts.own_room),
        ],
        background={
            "keep the link to agents' streams up": account.keep_linked,
            "look after agents' streams": declarations.look_after,
        },
        sweep=declarations.sweep,
        declare=declarations.apply,
        before_spawn=declarations.check_named,
    )
