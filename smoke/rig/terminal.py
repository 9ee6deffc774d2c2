"""A person's terminal: a real one, with a command in it, and a stock emulator to read it by."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios

import pyte

from cotal_terminal.emulator import Emulator
from smoke.rig.processes import until
from smoke.rig.site import BIN

_ABOUT_KEYS = re.compile(rb"\x1b\[[<>][0-9;]*[mu]")
"""pyte would print a part of these."""


class Terminal:
    """Runs a command on a pty. Output is read only when a test looks, so the command can stall."""

    def __init__(self, site, *argv, rows=24, columns=80):
        self._ours, self.theirs = os.openpty()
        os.set_blocking(self._ours, False)
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.received = b""
        self.resize(rows, columns)
        self.modes_at_start = self.modes()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *argv],
            env=site.env
            | {"TERM": "xterm-256color", "LANG": "C.UTF-8", "COLUMNS": "", "LINES": ""},
            cwd=site.folder,
            stdin=self.theirs,
            stdout=self.theirs,
            stderr=self.theirs,
        )

    @classmethod
    def cotal(cls, site, *arguments, **size):
        return cls(site, BIN / "cotal", *arguments, **size)

    def modes(self):
        return termios.tcgetattr(self.theirs), os.get_blocking(self.theirs)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def text(self):
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._ours, 65536)
            self.received += data
            self._stream.feed(_ABOUT_KEYS.sub(b"", data))
        return "\n".join(line.rstrip() for line in self.screen.display)

    def extended_keys(self, then=b""):
        """Return the kitty flags and the modifyOtherKeys level that the output has asked for."""
        emulator = Emulator(self.screen.lines, self.screen.columns)
        emulator.feed(self.received + then)
        return emulator.keyboard_flags, emulator.keyboard.modify_other_keys

    def sees(self, words):
        try:
            until(lambda: words in self.text())
        except AssertionError:
            raise AssertionError(f"{words!r} never showed:\n{self.text()}") from None
        return self.text()

    def exit_code(self):
        until(lambda: self.text() is not None and self.process.poll() is not None)
        while select.select([self._ours], [], [], 0)[0]:
            self.text()
        assert b"Traceback" not in self.received, self.received.decode(errors="replace")
        return self.process.returncode
