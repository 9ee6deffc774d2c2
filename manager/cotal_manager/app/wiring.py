"""Connecting the core's parts to the features. `daemon.py` decides when each of these runs."""

import socket
from collections.abc import Callable

from anyio.abc import TaskGroup

from cotal_manager.app.features import FEATURES
from cotal_manager.app.parts import Parts
from cotal_manager.bus import Link
from cotal_manager.feature import Core
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.gate import Gate
from cotal_manager.redrive.policy import RetryBudget
from cotal_manager.seats.link import Listener
from cotal_manager.service.agent_endpoints import AgentEndpoints
from cotal_manager.service.operator_endpoints import OperatorEndpoints
from cotal_manager.service.responder import Responder
from cotal_manager.trust.server_check import ServerCheck
from cotal_manager.trust.supervisor import BrokerSupervisor


def reconciler(parts: Parts, gate: Gate, work: TaskGroup) -> Reconciler:
    settings = parts.settings
    return Reconciler(
        parts.ports,
        gate,
        work,
        RetryBudget(settings.retry_delays, settings.rearm_after),
        retention_s=settings.retention,
        sweep_concurrency=settings.sweep_concurrency,
    )


def install_features(
    parts: Parts,
    reconciler: Reconciler,
    http: socket.socket | None,
    why_not_serving: Callable[[], str | None],
    why_not_ready: Callable[[], str | None],
) -> None:
    """Fill `parts.features`. The endpoints are collected from that, so this comes first."""
    core = Core(
        home=parts.home,
        identity=parts.taken.identity,
        epoch=parts.taken.epoch,
        settings=parts.settings,
        reconciler=reconciler,
        ports=parts.ports,
        keeper=parts.keeper,
        links=parts.links,
        agents_responder=_responder(parts, parts.links.agents, reconciler.gate),
        bucket=parts.bucket,
        servers=parts.servers,
        keys=parts.keys,
        credentials=parts.credentials,
        revokers=parts.revokers,
        connected=parts.connected,
        connection_reports=parts.connection_reports,
        http=http,
        problems=parts.problems,
        warnings=parts.warnings,
        why_not_serving=why_not_serving,
        why_not_ready=why_not_ready,
        features=parts.features,
    )
    for install in FEATURES:
        parts.features.append(install(core))


def operator_endpoints(parts: Parts, gate: Gate, work: TaskGroup) -> OperatorEndpoints:
    responder = _responder(parts, parts.links.service, gate)
    endpoints = [endpoint for feature in parts.features for endpoint in feature.endpoints]
    return OperatorEndpoints(responder, work, endpoints, parts.ports.directory.registry)


def agent_endpoints(parts: Parts, gate: Gate, work: TaskGroup) -> AgentEndpoints:
    responder = _responder(parts, parts.links.agents, gate)
    handlers = {c: act for feature in parts.features for c, act in feature.agent_endpoints.items()}
    return AgentEndpoints(responder, work, handlers, parts.keeper, parts.ports.store.slots)


def _responder(parts: Parts, link: Link, gate: Gate) -> Responder:
    me, durability = parts.taken.identity, parts.durability
    return Responder(me, link, gate, durability.sync, durability.sync_unmarked, parts.links.store)


def keeper_listener(parts: Parts, reconciler: Reconciler) -> Listener:
    """Return the callbacks that pass the keeper's events to the features, and then to the core."""

    def on_adopted() -> None:
        parts.credentials.withdraw_left_over(parts.keeper.known.values())
        parts.ports.environment.adopt({seat.uid for seat in parts.keeper.known.values()})
        for feature in parts.features:
            feature.on_keeper_adopted()
        reconciler.on_adopted()
        parts.connections.keeper_changed()

    def on_seat(alias: str) -> None:
        for feature in parts.features:
            feature.on_seat_changed(alias)
        reconciler.readiness.seat_changed(alias)
        parts.connections.seat_changed(alias)

    def on_output(alias: str, urgent: bool) -> None:
        for feature in parts.features:
            feature.on_terminal_output(alias, urgent)

    restarts = parts.ports.metrics.restarts.inc
    return Listener(on_adopted, reconciler.engine.trigger, restarts, on_seat, on_output)


def broker_supervisor(parts: Parts, start_if_down: Callable[[], None]) -> BrokerSupervisor | None:
    """Return the supervisor of this home's own server, or None if it has none."""
    me, home = parts.taken.identity, parts.home
    if me.broker.server is None:
        return None
    patience_s = 2 * parts.settings.broker_timeout
    server_check = ServerCheck(
        parts.links.system, me.url, me.broker.server, home.broker, patience_s, me.broker.replicas
    )
    in_cluster = me.broker.route_port is not None
    return BrokerSupervisor(home, server_check, parts.ports.lease, start_if_down, in_cluster)
