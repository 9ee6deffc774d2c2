"""Decides since when an agent that uses the bus has had no connection. No I/O."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import TypeVar

from cotal.models.agents import Agent, State
from cotal.models.launch import Launch
from cotal.models.peers import Connections, Disconnection
from cotal_manager.lifecycle.rows import Slot, Unreadable
from cotal_manager.trust.connection_reports import Change, ClosedConnections, Connection

_A = TypeVar("_A", bound=Agent)

_AS_GOOD_AS_EXACT = timedelta(seconds=2)


def with_disconnection(
    agent: _A, slot: Slot | Unreadable | None, by_instance: Mapping[str, Connections | None]
) -> _A:
    """Add the loss of its connection, if the agent runs, and has had one or is meant to."""
    if agent.state is not State.RUNNING or not isinstance(slot, Slot):
        return agent
    known = by_instance.get(slot.instance)
    if known is None or agent.actor in known.connected:
        return agent
    loss = known.lost.get(agent.actor or "")
    if loss is None and agent.started_at is not None and _is_meant_to_connect(slot.launch):
        # Before anyone watched, it may have had a connection of which no record is left.
        loss = _between(agent.started_at, max(agent.started_at, known.watched_since))
    if loss is None:
        return agent
    facts = {"disconnected_at": loss.at, "disconnected_earliest_at": loss.earliest_at}
    return agent.model_copy(update=facts)


def _is_meant_to_connect(launch: Launch) -> bool:
    probe = launch.ready
    return bool(launch.publish or launch.subscribe or (probe and (probe.broker or probe.reported)))


def _between(earliest: datetime, latest: datetime) -> Disconnection:
    is_exact = latest - earliest <= _AS_GOOD_AS_EXACT
    return Disconnection(at=latest, earliest_at=None if is_exact else earliest)


class ConnectionLedger:
    """The connections that are open, and when each actor last lost one."""

    def __init__(self, saved: Connections | None = None, saved_at: datetime | None = None) -> None:
        self._open: set[Connection] = set()
        self._inherited = saved.connected if saved else frozenset()
        """These actors were connected when the last manager looked. The first scan checks them."""
        self._lost = dict(saved.lost) if saved else {}
        self._watched_since = saved.watched_since if saved else None
        self.seen_at = saved_at
        """This is when the ledger was last known to be right."""

    def apply(self, change: Change) -> None:
        connection = change.connection
        if change.closed_at is None:
            self._open.add(connection)
            return
        self._open.discard(connection)
        if not connection.is_call:
            self._lost[connection.actor] = Disconnection(at=change.closed_at)

    def lose_all(self, at: datetime) -> None:
        """Note that the manager has lost the broker. The next scan shows who has not."""
        self._lost |= dict.fromkeys(self._lasting(), Disconnection(at=at))
        self._open.clear()

    def misses_any(self, found: set[Connection]) -> bool:
        return not self._open <= found

    def correct(
        self,
        found: set[Connection],
        closed: ClosedConnections | None,
        now: datetime,
        broker_stopped_at: datetime | None = None,
    ) -> None:
        """Take the result of a scan. `closed` is needed after a gap, or if `misses_any`."""
        before = self._inherited | self._lasting()
        self._open, self._inherited = found, frozenset()
        earliest, self.seen_at = self.seen_at or now, now
        if closed is None:
            return
        self._watched_since = self._watched_since or closed.complete_since or now
        for actor, at in closed.latest.items():
            if actor not in self._lost or self._lost[actor].at < at:
                self._lost[actor] = Disconnection(at=at)
        # A loss that no server remembers came before each of these moments.
        bounds = filter(None, (broker_stopped_at, closed.complete_since))
        unrecorded = _between(earliest, min([now, *(at for at in bounds if at >= earliest)]))
        for actor in before - self._lasting():
            recorded = closed.latest.get(actor)
            if recorded is None or recorded < earliest - _AS_GOOD_AS_EXACT:
                self._lost[actor] = unrecorded

    def keep_only(self, actors: Collection[str]) -> None:
        self._lost = {actor: loss for actor, loss in self._lost.items() if actor in actors}

    def about(self, actors: set[str], *, with_calls: bool) -> Connections | None:
        """Return what is known of these actors, or None before the first scan."""
        if self._watched_since is None:
            return None
        every = {each.actor for each in self._open} if with_calls else self._lasting()
        connected = frozenset(actors & every)
        lost = {actor: self._lost[actor] for actor in (actors - connected) & self._lost.keys()}
        return Connections(watched_since=self._watched_since, connected=connected, lost=lost)

    def _lasting(self) -> set[str]:
        return {connection.actor for connection in self._open if not connection.is_call}
