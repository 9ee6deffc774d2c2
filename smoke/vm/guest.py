"""A Debian guest under qemu, with no network.

Its three serial ports are the console, the command port, and a port for notes. What a process in
the guest writes to `NOTES` is at once in a file of the host, so no power cut can take it back.
"""

import json
import shlex
import socket
import subprocess

from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import until
from smoke.rig.tools import tool
from smoke.vm import images

NOTES = "/dev/ttyS2"
PATIENCE_S = 300
"""Software emulation is some twenty times slower than the host."""


def eventually(condition, what=None):
    return until(condition, what, PATIENCE_S)


class Guest:
    def __init__(self, folder, debian, product):
        self._folder, self._debian = folder, debian
        self._qemu = self._port = None
        for image in (debian / "root.img", product):
            subprocess.run(["cp", "--sparse=always", image, folder], check=True)

    def boot(self):
        ours, theirs = socket.socketpair()
        drive = "format=raw,if=virtio,cache=writeback,file"
        argv = [
            tool("qemu-system-x86_64"), "-accel", "tcg", "-smp", "1", "-m", "1536", "-nic", "none",
            "-nodefaults", "-display", "none", "-no-reboot", "-device", "virtio-rng-pci",
            "-kernel", self._debian / "kernel", "-initrd", self._debian / "initrd",
            "-append", "root=/dev/vda rw noresume fsck.mode=skip console=ttyS0 quiet",
            "-drive", f"{drive}=root.img", "-drive", f"{drive}=product.img",
            "-chardev", "file,id=console,path=console,append=on", "-serial", "chardev:console",
            "-chardev", f"socket,id=commands,fd={theirs.fileno()}", "-serial", "chardev:commands",
            "-chardev", "file,id=notes,path=notes,append=on", "-serial", "chardev:notes",
        ]  # fmt: skip
        with ours, theirs:
            self._qemu = subprocess.Popen(
                argv, cwd=self._folder, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
            ours.settimeout(PATIENCE_S)
            self._port = ours.makefile("rw")
        self._receive("boot")
        return self

    def cut_power(self):
        """Kill qemu, and with it the guest's page cache. What its disk has been given stays."""
        if self._qemu is not None:
            self._qemu.kill()
            self._qemu.wait()
            self._port.close()
            notes = self._folder / "notes"
            whole, newline, _unfinished = notes.read_text().rpartition("\n")
            notes.write_text(whole + newline)

    def reboot(self):
        self._send("systemctl reboot")
        assert self._qemu.wait(PATIENCE_S) == 0
        self._port.close()
        self.boot()

    def run(self, script, user="root"):
        """Run a shell script as `user`, outside any login session."""
        variables = f"PATH={images.PREFIX}/bin:$PATH XDG_RUNTIME_DIR=/run/user/$(id -u {user})"
        self._send(f"cd ~{user}; runuser -u {user} -- env {variables} sh -ec {shlex.quote(script)}")
        return subprocess.CompletedProcess(script, *self._receive(script))

    def sh(self, script, user="root"):
        """Run a script that must succeed, and return its output."""
        done = self.run(script, user)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def write(self, path, text, user="root"):
        self.sh(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} > {path}', user)

    def notes(self, kind):
        """Return the words after the first, for each whole note that begins with `kind`."""
        lines = (self._folder / "notes").read_text().split("\n")[:-1]
        return [words[1:] for words in map(str.split, lines) if words[:1] == [kind]]

    def _send(self, script):
        print(json.dumps(script), file=self._port, flush=True)

    def _receive(self, what):
        try:
            return json.loads(self._port.readline())
        except (OSError, ValueError):
            console = (self._folder / "console").read_text(errors="replace")[-2000:]
            raise NotMeasured(f"the guest did not answer to `{what}`:\n{console}") from None
