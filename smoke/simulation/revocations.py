"""The rules for revocation: the majority, the note of the rest, and how long an entry stays."""

import math

from cotal_manager.store.rows import Revocations, Unconfirmed
from smoke.simulation.clocks import true_time
from smoke.simulation.excuses import Excuse


class RevocationRules:
    def __init__(self, world):
        self._world, self._require = world, world.require
        self._expiry = {}
        """By actor: that of the last of its credentials to expire."""
        self._owed = {}
        """By server: the retired actors that its place in the note stands for."""
        self.pruned_by_fast_clocks = set()

    def note_issued(self, actor, expiry):
        self._expiry[actor] = max(expiry, self._expiry.get(actor, 0))

    def is_usable(self, actor):
        """A server with a true clock would take its credential, if the list did not bar it."""
        return self._expiry.get(actor, -math.inf) > true_time()

    def check_list(self, old, new, view):
        kept = Revocations.model_validate_json(new).actors
        listed = Revocations.model_validate_json(old).actors if old else {}
        for actor in listed:
            if actor not in kept and self.is_usable(actor):
                rule = "an entry outlasts every credential that was issued"
                self._require(False, rule, view.only_fast_clocks and Excuse.EVERY_CLOCK_FAST)
                if view.only_fast_clocks:
                    self.pruned_by_fast_clocks.add(actor)

    def check_note(self, new):
        noted = Unconfirmed.model_validate_json(new).servers
        self._world.note(f"unconfirmed: {', '.join(sorted(noted)) or 'none'}")
        for name in sorted(self._owed.keys() - noted.keys()):
            behind = any(self._lags(name, actor) for actor in self._owed.pop(name))
            self._require(
                not behind or self._world.leases.was_evicted(name),
                "a server stays in the note until it has confirmed",
            )

    def noted(self):
        data = self._world.broker.get("unconfirmed.agents").data
        return set(Unconfirmed.model_validate_json(data).servers) if data else set()

    def forget_note(self):
        """The store has lost data. Each host's next recheck pushes its own copy of the list."""
        self._owed.clear()

    def check_retired(self, slot):
        world, servers = self._world, self._world.broker.servers
        lagging = {name for name in servers if self._lags(name, slot.actor)}
        awaited = {name for name in lagging if not world.leases.was_evicted(name)}
        began_at = world.condemned[slot.lifecycle_uid]
        self._require(
            all(servers[name].silence.ends_at >= began_at for name in lagging),
            "retired: every server that answers refuses it, and holds no connection",
        )
        self._require(
            2 * len(lagging) < len(servers) or awaited <= {slot.left_on},
            "retired: a majority refuses it, or all the servers that are not given up",
        )
        if began_at > world.losses.last_at:
            self._require(awaited <= self.noted(), "retired: each other server is in the note")
            for name in awaited:
                self._owed.setdefault(name, set()).add(slot.actor)

    def _lags(self, name, actor):
        server = self._world.broker.servers[name]
        lets_in = actor not in server.once_refused or actor in server.connected
        return lets_in and self.is_usable(actor) and actor not in self.pruned_by_fast_clocks
