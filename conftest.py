"""Fixtures for every suite."""

import pytest
from hypothesis import settings

from smoke.rig import processes

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def reaper():
    """Ends whatever the test started, however it detached and however the test ended."""
    with processes.contained():
        yield
