"""Fixtures for every suite."""

import signal

import pytest
from hypothesis import settings

# A command that a test runs in this process must not give the other tests light models.
import cotal.models.library  # noqa: F401

pytest.register_assert_rewrite("smoke.rig")

pytest_plugins = ["smoke.rig.outcomes", "smoke.rig.quick"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's `&` and nohup start the suite with these ignored, which its children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda number, frame: None)


@pytest.fixture
def reaper():
    """End whatever the test started, however it detached and however the test ended."""
    from smoke.rig import processes  # After the line above that has its assertions rewritten.

    with processes.contained():
        yield
