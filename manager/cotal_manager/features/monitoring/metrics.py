"""The `/metrics` page: the counters of the core and the features, and gauges read when asked."""

import contextlib
import math
from collections import Counter
from functools import partial

import anyio
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from cotal.errors import CotalError
from cotal.models.agents import ActivityState, Agent, ConditionKind, State
from cotal.models.status import Disposition
from cotal_manager.feature import Core
from cotal_manager.features.agents.queries import AgentQueries

_LISTING_S = 4


class MetricsPage:
    def __init__(self, core: Core, queries: AgentQueries, registry: CollectorRegistry) -> None:
        self._core = core
        self._queries = queries
        self._registry = registry
        ports = core.ports
        ProcessCollector(registry=registry)
        gauge = partial(Gauge, registry=registry)
        self._agents = gauge("cotal_agents", "Agents, by state.", ["state"])
        self._conditions = gauge("cotal_agent_conditions", "Agents, by condition.", ["condition"])
        self._activities = gauge("cotal_agent_activities", "Agents, by activity.", ["activity"])
        self._keys = gauge("cotal_reconcile_keys", "Aliases, by disposition.", ["disposition"])
        broker = gauge("cotal_broker_connected", "1 if every link is up.")
        broker.set_function(lambda: all(link.connected for link in core.links))
        keeper = gauge("cotal_keeper_connected", "1 if the keeper answers.")
        keeper.set_function(lambda: core.keeper.problem is None)
        lease = gauge("cotal_lease_held", "1 if this manager holds its lease.")
        lease.set_function(lambda: ports.lease.held)
        revocations = gauge("cotal_revocations", "Entries in the revocation list.")
        revocations.set_function(lambda: ports.revoker.entries)
        gauge(
            "cotal_credential_earliest_expiry_timestamp_seconds",
            "When the first credential file expires unless it is renewed.",
        ).set_function(lambda: core.credentials.earliest_expiry or math.nan)

    async def render(self) -> bytes:
        agents = await self._own_agents()
        states = Counter(agent.state for agent in agents)
        for state in State:
            self._agents.labels(state).set(states[state])
        conditions = Counter(c.kind for agent in agents for c in agent.conditions or ())
        for kind in ConditionKind:
            self._conditions.labels(kind).set(conditions[kind])
        activities = Counter(agent.activity.state for agent in agents if agent.activity)
        for activity in ActivityState:
            self._activities.labels(activity).set(activities[activity])
        failures = self._core.reconciler.reconciliation().failures
        dispositions = Counter(failure.disposition for failure in failures)
        for disposition in Disposition:
            self._keys.labels(disposition).set(dispositions[disposition])
        return generate_latest(self._registry)

    async def _own_agents(self) -> list[Agent]:
        if self._core.ports.lease.held:
            with anyio.move_on_after(_LISTING_S), contextlib.suppress(CotalError):
                return await self._queries.own_agents()
        return [Agent(name=name, state=State.UNKNOWN) for name in self._core.keeper.known]
