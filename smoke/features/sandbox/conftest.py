import os
import shutil
import tempfile
from pathlib import Path

import pytest

from smoke.rig.sandboxes import Yard


@pytest.fixture
def yard(site):
    return Yard(site).start()


@pytest.fixture
def open_folder():
    """Return a folder that `nobody` owns and can reach, which pytest's own folders are not."""
    if os.geteuid() != 0:
        pytest.skip("this needs a second account")
    folder = Path(tempfile.mkdtemp(prefix="sandbox"))
    shutil.chown(folder, "nobody")
    yield folder
    shutil.rmtree(folder)
