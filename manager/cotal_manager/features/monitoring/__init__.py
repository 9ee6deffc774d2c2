"""`/metrics`, `/healthz` and `/readyz`, for Prometheus and load balancers. Start at `http.py`."""

from functools import partial

from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.queries import AgentQueries


def install(core: Core) -> Feature:
    registry = core.ports.metrics.registry
    if core.http is None or registry is None:
        return Feature()
    # These load the Prometheus library.
    from cotal_manager.features.monitoring.http import HttpServer
    from cotal_manager.features.monitoring.metrics import MetricsPage

    server = HttpServer(MetricsPage(core, core.use(AgentQueries), registry), core.why_not_ready)
    return Feature(background={"serve metrics": partial(server.serve, core.http)})
