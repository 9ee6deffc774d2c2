"""What a sandbox adds to a start, against no sandbox and against bubblewrap alone."""

import os
import signal
import statistics
import subprocess
import time

from smoke.rig.sandboxes import need_bubblewrap

_TIMES = 20
_BARE = "--unshare-user --unshare-pid --unshare-ipc --ro-bind / / --proc /proc --dev /dev true"


def _spawn_s(site, name, fifo, **keys):
    """From the request to the program's first write."""
    launch = site.launch(["sh", "-c", f"echo > {fifo}; exec sleep 3600"], **keys)
    began = time.perf_counter()
    spawned = site.send("spawn", name=name, launch=launch)
    fifo.read_text()
    took_s = time.perf_counter() - began
    return took_s, spawned.result()["pid"]


def _restart_s(fifo, pid):
    """From a SIGKILL to the next process's first write. A first restart has no pause."""
    began = time.perf_counter()
    os.kill(pid, signal.SIGKILL)
    fifo.read_text()
    return time.perf_counter() - began


def _bare_s():
    began = time.perf_counter()
    subprocess.run([need_bubblewrap(), *_BARE.split()], check=True)
    return time.perf_counter() - began


def starts(site):
    (work := site.flag("work")).mkdir()
    os.mkfifo(fifo := work / "started")
    site.start()
    samples = {}
    for number in range(_TIMES):
        for kind, keys in {"plain": {}, "sandboxed": {"sandbox": True}}.items():
            took_s, pid = _spawn_s(site, f"{kind}{number}", fifo, cwd=str(work), **keys)
            samples.setdefault(f"spawn-{kind}", []).append(took_s)
            samples.setdefault(f"restart-{kind}", []).append(_restart_s(fifo, pid))
            site.call("stop", names=[f"{kind}{number}"])
        samples.setdefault("bare-bwrap", []).append(_bare_s())
    return {key: statistics.median(values) for key, values in samples.items()}
