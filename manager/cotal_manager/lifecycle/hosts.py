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
    """As far as is known."""
    expired: bool = False
    silent_s: float = 0
    """For how long its lease has been seen to stand still."""
    evicted: bool = False
    """Or removed. It lasts only until the host renews its lease."""
    removed: bool = False
    server: str | None = None

    @property
    def live(self) -> bool:
        return self.answers and not (self.expired or self.evicted or self.removed)


@dataclass(frozen=True)
class HostsView:
    me: str
    peers: Mapping[str, PeerHost] = field(default_factory=dict)
    """By instance."""
    rebuilding: bool = False
    """The store has lost data, and this host has yet to write its rows again."""
    removed: bool = False
    """This host itself has been."""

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
        """The instance that takes the alias's next step."""
        if slot is not None and self.stays(slot, spec):
            return slot.instance
        return self.steward(alias, spec)

    def stays(self, slot: Slot, spec: Spec | None) -> bool:
        """Whether the slot's host keeps the alias: a run stays where it is, unless taken over."""
        if self.takeover_in_s(slot) == 0:
            return False
        new_run = spec is not None and spec.desired is Desired.RUNNING and spec.run > slot.run
        known = slot.instance == self.me or slot.instance in self.peers
        return slot.taken or (known and slot.left_on is None and not new_run)

    def steward(self, alias: str, spec: Spec | None) -> str:
        """Who acts for an alias that has no host. One per fleet file, so that its stagger holds."""
        key = spec.member.fleet if spec is not None and spec.member is not None else alias
        return max(self.live, key=lambda instance: rank(key, instance))

    def takeover_in_s(self, slot: Slot) -> float | None:
        """None if nobody has asked for one: silence alone moves nothing."""
        owner = self.peers.get(slot.instance)
        if owner is None or not owner.expired:
            return None
        if owner.evicted or slot.left_on is not None:
            return 0
        if (after_ms := slot.launch.reschedule_after_ms) is None:
            return None
        return max(0, after_ms / 1000 - owner.silent_s)


def rank(key: str, instance: str) -> bytes:
    """Rendezvous hashing: a host that comes or goes changes no other's rank."""
    return hashlib.blake2b(f"{key} {instance}".encode(), digest_size=8).digest()
