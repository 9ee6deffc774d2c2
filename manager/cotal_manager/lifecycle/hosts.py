"""The other hosts as one instance sees them, and whose turn it is for an alias.

There is no leader, and instances may see different things. That costs at most a lost CAS.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from cotal_manager.lifecycle.rows import Desired, Slot, Spec


@dataclass(frozen=True)
class PeerHost:
    name: str
    answers: bool = True
    """False if the host is known not to answer requests."""
    expired: bool = False
    silent_s: float = 0
    """How long this instance has seen the host's lease go unrenewed."""
    evicted: bool = False
    """True if the host was evicted or removed, and has not renewed its lease since."""
    removed: bool = False
    server: str | None = None

    @property
    def live(self) -> bool:
        return self.answers and not (self.expired or self.evicted or self.removed)


@dataclass(frozen=True)
class HostsView:
    me: str
    peers: Mapping[str, PeerHost] = field(default_factory=dict)
    """The other hosts, by instance."""
    rebuilding: bool = False
    """True if the store has lost data, and this host has yet to write its rows again."""
    removed: bool = False
    """True if this host has been removed from the fleet."""

    @property
    def alone(self) -> bool:
        return all(peer.removed for peer in self.peers.values())

    @property
    def count(self) -> int | None:
        """The number of hosts in the fleet, or None if this is the only one."""
        others = sum(not peer.removed for peer in self.peers.values())
        return others + 1 if others else None

    @property
    def live(self) -> list[str]:
        return [self.me, *(instance for instance, peer in self.peers.items() if peer.live)]

    def driver(self, alias: str, slot: Slot | None, spec: Spec | None) -> str:
        """Return the instance that takes the alias's next step: its host, or else its steward."""
        if slot is not None and self.stays(slot, spec):
            return slot.instance
        return self.steward(alias, spec)

    def stays(self, slot: Slot, spec: Spec | None) -> bool:
        """Return True if the slot's host keeps the alias. Only a takeover moves a run."""
        if self.takeover_in_s(slot) == 0:
            return False
        new_run = spec is not None and spec.desired is Desired.RUNNING and spec.run > slot.run
        known = slot.instance == self.me or slot.instance in self.peers
        return slot.taken or (known and slot.left_on is None and not new_run)

    def steward(self, alias: str, spec: Spec | None) -> str:
        """Return who places the alias. A fleet file has one steward, so that its stagger holds."""
        key = spec.member.fleet if spec is not None and spec.member is not None else alias
        return max(self.live, key=lambda instance: rank(key, instance))

    def takeover_in_s(self, slot: Slot) -> float | None:
        """Return the wait until a takeover, or None if none is due: silence alone moves nothing."""
        owner = self.peers.get(slot.instance)
        if owner is None or not owner.expired:
            return None
        if owner.evicted or slot.left_on is not None:
            return 0
        if (after_ms := slot.launch.reschedule_after_ms) is None:
            return None
        return max(0, after_ms / 1000 - owner.silent_s)


def rank(key: str, instance: str) -> bytes:
    """Rank by rendezvous hashing, so that a host that comes or goes changes no other's rank."""
    return hashlib.blake2b(f"{key} {instance}".encode(), digest_size=8).digest()
