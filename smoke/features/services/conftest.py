import pytest

from smoke.rig import services


@pytest.fixture
def port(tmp_path):
    """Return the first of three free ports. The site's folder gets the programs that use them."""
    services.write_programs(tmp_path)
    with services.reserved_ports(3) as first:
        yield first
