import pytest

from smoke.rig.builds import Build


@pytest.fixture
def new(tmp_path):
    """Return a build that differs from today's, though it has the same version number."""
    return Build(tmp_path / "new").append()
