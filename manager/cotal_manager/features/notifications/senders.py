"""Which host sends to a receiver.

The row names one sender, which sends only while it holds its lease. Another host takes its place,
by a compare-and-set, only once that lease has stood still for its whole lifetime. A stand-in gives
the receiver back between two notices. So two hosts send at once only if one is frozen, or cut off,
in the middle of a notice.
"""

from cotal_manager.features.notifications.rows import ReceiverRow
from cotal_manager.lifecycle.hosts import HostsView


def instance_named(hosts: HostsView, own_name: str, name: str) -> str | None:
    if name == own_name:
        return hosts.me
    return next((i for i, p in hosts.peers.items() if p.name == name and not p.removed), None)


def is_lost(hosts: HostsView, instance: str | None, lease_s: float) -> bool:
    """A manager that has released its lease gets as long to return, since it may be restarting."""
    if instance == hosts.me:
        return False
    peer = hosts.peers.get(instance or "")
    return peer is None or peer.evicted or (peer.expired and peer.silent_s >= lease_s)


def next_sender(row: ReceiverRow, hosts: HostsView, own_name: str, lease_s: float) -> str | None:
    """Return the sender that this host should write into the row, or else the one that it has."""
    preferred = instance_named(hosts, own_name, row.target.host)
    if row.sender == hosts.me:
        return preferred if row.target.only_there or preferred in hosts.live else hosts.me
    if not is_lost(hosts, row.sender, lease_s):
        return row.sender
    may_stand_in = not row.target.only_there and is_lost(hosts, preferred, lease_s)
    return hosts.me if preferred == hosts.me or may_stand_in else row.sender
