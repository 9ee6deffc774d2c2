"""Choosing a host for a launch, from what the hosts have offered."""

from collections.abc import Mapping
from dataclasses import dataclass

from cotal.models.launch import Launch
from cotal.models.peers import Offer
from cotal.text import format_size
from cotal_manager.lifecycle.hosts import rank


@dataclass(frozen=True)
class NoHostFits:
    reasons: Mapping[str, str]
    """Each host's objection, by instance."""
    passing: bool = False
    """True if some host objects only because of a fault that is expected to pass."""


def choose(
    alias: str,
    offers: Mapping[str, Offer],
    promised: Mapping[str, int],
    last: str | None = None,
    siblings: Mapping[str, int] | None = None,
) -> str | NoHostFits:
    """Return the instance `last` if the alias fits there, or else the best one that fits.

    The best has the fewest `siblings`, which are replicas of the same set, and then the fewest
    agents. `promised` counts the launches that the offers do not show yet.
    """
    loads = {
        instance: offer.agents + promised.get(instance, 0) for instance, offer in offers.items()
    }
    reasons = {}
    for instance, offer in offers.items():
        if offer.objection is not None:
            reasons[instance] = offer.objection
        elif loads[instance] >= offer.max_agents and alias not in offer.holds:
            reasons[instance] = f"it is full, with {offer.max_agents} agents"
    fitting = offers.keys() - reasons.keys()
    if last in fitting:
        return last
    counts = siblings or {}
    best = min(fitting, key=lambda i: (counts.get(i, 0), loads[i], rank(alias, i)), default=None)
    return best or NoHostFits(reasons, any(offer.passing for offer in offers.values()))


def objection(
    launch: Launch, host: str, labels: Mapping[str, str], free_bytes: int, floor_bytes: int
) -> str | None:
    """Return why a host with these facts may not run the launch, or None if it may."""
    if launch.on is not None and launch.on != host:
        return f"it is not {launch.on}"
    if missing := [f"{k}={v}" for k, v in (launch.labels or {}).items() if labels.get(k) != v]:
        return f"it lacks the label {', '.join(missing)}"
    if free_bytes < (needed := max(floor_bytes, launch.min_free_memory_bytes or 0)):
        return f"its free memory, {format_size(free_bytes)}, is under {format_size(needed)}"
    return None
