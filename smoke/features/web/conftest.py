import pytest

from smoke.rig.console import SIZES, Console


@pytest.fixture
def console(fleet):
    """Return a console that serves the fleet. It must end cleanly, and have had nothing to say."""
    serving = Console(fleet)
    yield serving
    assert serving.stop() == ""


@pytest.fixture(params=SIZES)
def size(request):
    return request.param
