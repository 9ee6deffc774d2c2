import pytest

from smoke.agents import installed


@pytest.fixture(autouse=True)
def programs():
    """In this folder, `tool` is the real program and not its stand-in."""
    return installed.programs()
