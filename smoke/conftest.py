import os
import sys

import pytest

from cotal.errors import CotalError
from cotal_manager.trust.broker import find_server
from smoke.rig.coding import stand_in
from smoke.rig.coding.model import Model
from smoke.rig.coding.tool import NAMES, Tool, furnish
from smoke.rig.console import chromium
from smoke.rig.outcomes import NotMeasured
from smoke.rig.proxy import Proxy
from smoke.rig.release import Release
from smoke.rig.site import Site

# Only `make test-agents` and `make test-vm`, which name these folders, run them.
collect_ignore = ["agents", "vm"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def sites(request, tmp_path, reaper):
    """Return a function that makes scratch homes. A traceback in a home's logs fails the test."""
    try:
        find_server(os.environ.get("COTAL_NATS_SERVER"))
    except CotalError as error:
        raise NotMeasured(error.message) from None
    made = []
    forked = request.node.get_closest_marker("installed") is None

    def make(home="home"):
        made.append(Site(tmp_path, home, forked))
        return made[-1]

    yield make
    for site in made:
        if site.log_file.exists():
            print(site.log()[-20_000:], file=sys.stderr)  # Shown if the test failed.
        site.close()
    for site in made:
        keeper_log = site.home.own_log("keeper")
        for log in filter(lambda path: path.exists(), (site.log_file, keeper_log)):
            assert "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def site(sites):
    """Return an empty home, in which nothing runs yet."""
    return sites()


@pytest.fixture
def fleet(site):
    """Return a home whose manager is serving."""
    return site.start()


@pytest.fixture
def proxy(site):
    return Proxy(site)


@pytest.fixture
def browser(reaper):
    """Return a real Chromium, which can reach only loopback."""
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def model():
    """Return a mock model, which coding tools can talk to."""
    made = Model()
    yield made
    made.close()
    print(f"The model saw {made.conversations()}", file=sys.stderr)  # Shown if the test failed.


@pytest.fixture
def programs():
    """Return each coding tool's command: here its stand-in's, and in `agents/` the real one."""
    return {name: stand_in.command(name) for name in NAMES}


@pytest.fixture(params=NAMES)
def tool(request, site, model, programs):
    """Return each coding tool in turn, on a site whose manager is serving."""
    furnish(site, model, programs)
    return Tool(request.param, site.start(), model)
