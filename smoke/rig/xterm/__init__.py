"""xterm.js without a display, as the reference for what output should look like."""

import base64
import json
import os
import subprocess
from pathlib import Path

from smoke.rig import tools
from smoke.rig.outcomes import NotMeasured

MODULES = tools.ROOT / ".cache/xterm/node_modules"


def render(cases):
    """For each `(size, pieces)`, return what a new terminal shows after each piece.

    A piece is output, or a new size.
    """
    if not (MODULES / "@xterm/headless").exists():
        raise NotMeasured("xterm.js is missing; `make tools` fetches it")
    request = [[*size, pieces] for size, pieces in cases]
    done = subprocess.run(
        [tools.tool("node"), Path(__file__).with_name("render.cjs")],
        env=os.environ | {"NODE_PATH": str(MODULES)},
        input=json.dumps(request, default=lambda data: base64.b64encode(data).decode()).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)
