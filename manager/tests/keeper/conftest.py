import pytest

from cotal.home import Home
from cotal_keeper import client
from smoke.rig.keepers import Manager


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
