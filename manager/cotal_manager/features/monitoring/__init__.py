"""`/metrics`, `/healthz` and `/readyz`, for Prometheus and load balancers. Start at `http.py`."""

from functools import partial

from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.monitoring.http import HttpServer
from cotal_manager.features.monitoring.metrics import MetricsPage


def install(core: Core) -> Feature:
    if core.http is None:
        return Feature()
    server = HttpServer(MetricsPage(core, core.use(AgentQueries)), core.why_not_ready)
    return Feature(background={"serve metrics": partial(server.serve, core.http)})
