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
    # Keystrokes cannot spare the time to check the host first, but a caller who wants logs must be
    # told which host is silent.
    is_asked = owner in reconciler.peers.worth_asking()
    if isinstance(request, LogsInput) or not (is_asked and hosts.peers[owner].answers):
        await check_answers(reconciler, owner)
    return owner


async def check_answers(reconciler: Reconciler, instance: str) -> None:
    """Raise if the host is silent, since a request that is passed to it would never be answered."""
    if instance not in reconciler.peers.worth_asking():
        raise PeerSilent(reconciler.ports.directory.name_of(instance))
    await reconciler.peers.call(instance, commands.GLANCE, GlanceInput(aliases=[]))
