import pytest
from trio.testing import MockClock


@pytest.fixture
def anyio_backend():
    """Virtual time: whenever every task waits, the clock jumps to the next timer."""
    return "trio", {"clock": MockClock(autojump_threshold=0)}
