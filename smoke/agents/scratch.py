"""A site with the real tools, for the commands in this folder that are not tests."""

import contextlib
import tempfile
from pathlib import Path

from smoke.agents import installed
from smoke.rig import processes
from smoke.rig.coding.model import Model
from smoke.rig.coding.tool import furnish
from smoke.rig.site import Site


@contextlib.contextmanager
def scratch_site():
    """Yield a site whose manager serves, and its mock model. Then end and delete everything."""
    programs = installed.programs()
    with (
        tempfile.TemporaryDirectory(prefix="agents-", dir="/tmp") as folder,
        processes.contained(),
        contextlib.closing(Model()) as model,
        contextlib.closing(Site(Path(folder))) as site,
    ):
        furnish(site, model, programs)
        yield site.start(), model
