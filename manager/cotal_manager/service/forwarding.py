"""Finding the host that must answer a request about an agent's log or terminal."""

from cotal import commands
from cotal.errors import CotalError
from cotal.models.messages import LogsInput, Name
from cotal.models.peers import GlanceInput
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler


async def host_of_agent(reconciler: Reconciler, request: Name) -> str | None:
    """Return the other instance that has the agent's terminal and log, or None to answer here."""
    hosts, ports = reconciler.ports.directory.hosts, reconciler.ports
    if hosts.alone:
        return None
    try:
        slot = (await ports.store.slots.read(request.name)).row
    except CotalError:
        if request.name in ports.seats.known:
            return None
        raise
    owner = (slot.left_on or slot.instance) if isinstance(slot, Slot) else None
    if owner is None or owner not in hosts.peers:
        return None
    if owner not in reconciler.peers.worth_asking():
        raise PeerSilent(hosts.peers[owner].name)
    # A request that is passed to a dead host is never answered. Keystrokes cannot spare the time
    # to check the host first, but a caller who wants logs must be told which host is silent.
    if isinstance(request, LogsInput) or not hosts.peers[owner].answers:
        await reconciler.peers.call(owner, commands.GLANCE, GlanceInput(aliases=[]))
    return owner
