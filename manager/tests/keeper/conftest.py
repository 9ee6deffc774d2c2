import pytest

from cotal.home import Home
from cotal_keeper import client
from smoke.rig.keepers import Manager, copy_of_the_keeper


@pytest.fixture
def home(tmp_path, reaper):
    home = Home(tmp_path)
    home.run.mkdir()
    yield home
    log = home.own_log("keeper")
    assert not log.exists() or "Traceback" not in log.read_text()


@pytest.fixture
def manager(home):
    client.start(home)
    return Manager(home)


@pytest.fixture
def start_copy(home, tmp_path_factory, monkeypatch):
    """Start a keeper whose modules have these lines added, and return a manager of it."""

    def start(**endings):
        monkeypatch.setenv(
            "PYTHONPATH", copy_of_the_keeper(tmp_path_factory.mktemp("k"), **endings)
        )
        client.start(home)
        return Manager(home)

    return start
