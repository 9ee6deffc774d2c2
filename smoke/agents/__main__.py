"""Try the real coding tools by hand: `scripts/offline python -m smoke.agents [COMMAND...]`.

It runs the command, or else a shell, in a scratch folder. A manager serves there, `cotal` and the
four tools are on the PATH, and the mock model answers. At the end it stops and deletes everything,
and prints the conversations that the model saw.
"""

import os
import subprocess
import sys

from smoke.agents.scratch import scratch_site
from smoke.rig.outcomes import NotMeasured
from smoke.rig.site import BIN


def main(command):
    with scratch_site() as (site, model):
        (folder := site.folder / "work").mkdir()
        env = site.env | {"TERM": os.environ.get("TERM", "dumb")}
        env["PATH"] += f"{os.pathsep}{BIN}"
        code = subprocess.call(command, env=env, cwd=folder)
        for conversation in model.conversations():
            print(f"conversation: {conversation}", file=sys.stderr)
    return code


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:] or ["bash", "--norc"]))
    except NotMeasured as error:
        sys.exit(str(error))
