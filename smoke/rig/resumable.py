"""A shell script in a keeper's seat that keeps sessions as a coding tool does."""

import os

from cotal_keeper.protocol import SessionConfig
from smoke.rig.processes import kill, until

# A session is saved if its file exists. The script then runs each line of its input.
# Under a manager it leaves line mode, because `input` waits for a connector to do so.
SCRIPT = r"""
echo $1 $2 >> starts
report() { printf '\033]1337;SetUserVar=cotalSession=%s\007' "$(printf %s "$1" | base64)"; }
while [ -e slow ]; do sleep 0.01; done
[ -e broken ] && { echo cannot read the settings; exit 1; }
[ $1 = resume ] && [ ! -e "saved.$2" ] && { echo "no session $2."; exit 1; }
[ $1 = begin ] && [ -e "saved.$2" ] && { echo "$2 is in use"; exit 1; }
stty -echo ${COTAL_NAME:+-icanon}; echo ready
while read -r line; do eval "$line"; done
"""


class Resumable:
    def __init__(self, manager):
        self.manager = manager
        self._root = manager.home.root

    def begin(self, named=True, restart="always", **more):
        """With `named`, the script is told the id of each session that it begins."""
        command, start = ["sh", "-c", SCRIPT, "tool"], ["begin", "{session}"][: 1 + named]
        first = "first" if named else None
        session = SessionConfig(
            command, start, ["resume", "{session}"], [], first, r"no session {session}\."
        )
        options = {"session": session, "named_session": named, **more}
        self.manager.start(command, tty=True, restart=restart, **options)

    def start(self, **options):
        self.begin(**options)
        until(lambda: "ready" in self.manager.output())

    def running(self):
        return until(lambda: "pid" in (seat := self.manager.seat()) and seat)

    def run(self, line):
        self.running()
        self.manager.type(line.encode(), os.urandom(8).hex(), enter=True)()

    def move_to(self, session):
        """Have the script save this session and report it, and wait until the seat shows that."""
        self.run(f"report '{session}'" + f"; touch saved.{session}" * bool(session))
        until(lambda: self.manager.seat().get("session") == session)
        until(lambda: not session or (self._root / f"saved.{session}").exists())

    def crash(self):
        kill(self.running()["pid"])

    def starts(self, count):
        """Wait for this many starts, and return the arguments of all so far."""
        path = self._root / "starts"
        until(lambda: path.exists() and path.read_text().count("\n") >= count)
        return path.read_text().splitlines()
