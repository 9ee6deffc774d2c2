"""The agent that every contender runs. It announces itself, so the benchmark never polls."""

import os
import select

_SCRIPT = "echo $$ >born; read _ <held\n"
_PATIENCE_S = 300


class Fifo:
    """A named pipe that is held open at both ends, so that no other `open` of it waits."""

    def __init__(self, path):
        os.mkfifo(path)
        self._fd = os.open(path, os.O_RDWR)

    def has_data(self, within_s):
        waiter = select.poll()
        waiter.register(self._fd, select.POLLIN)
        return bool(waiter.poll(1000 * within_s))

    def read(self):
        assert self.has_data(_PATIENCE_S), "no agent wrote anything"
        return os.read(self._fd, 1 << 20)

    def close(self):
        os.close(self._fd)


class Agents:
    """Each is one shell, with no child. It writes its pid to one pipe, and sleeps on another."""

    def __init__(self, folder):
        (script := folder / "agent.sh").write_text(_SCRIPT)
        self.command = ["/bin/sh", str(script)]
        self._born, self._held = Fifo(folder / "born"), Fifo(folder / "held")

    def await_new(self, count):
        """Sleep until so many more have run their first command, and return their pids."""
        pids = []
        while len(pids) < count:
            pids += map(int, self._born.read().split())
        assert len(pids) == count, "more agents were started than were asked for"
        return pids

    def close(self):
        self._born.close()
        self._held.close()
