"""Each version of the server, and the damage that a power cut does to its files."""

import contextlib
import os
import subprocess

import pytest

from cotal.errors import CotalError
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import kill
from smoke.rig.tools import ROOT

_PROGRAMS = {
    "2.9": "/usr/sbin/nats-server",
    "2.10": f"{ROOT}/.cache/nats-server-trixie/usr/sbin/nats-server",
    "newest": f"{ROOT}/.cache/nats-server-sid/usr/sbin/nats-server",
}


def on_servers(*usual, also=()):
    """Run a test on the `usual` versions, or on COTAL_NATS_SERVER's if that is one of either."""
    return pytest.mark.parametrize("version", [_CHOSEN] if _CHOSEN in (*usual, *also) else usual)


def _chosen_version():
    if path := os.environ.get("COTAL_NATS_SERVER"):
        said = subprocess.run([path, "-v"], capture_output=True, text=True).stdout
        version = next((known for known in _PROGRAMS if f" v{known}." in said), "newest")
        _PROGRAMS[version] = path
        return version
    return None


_CHOSEN = _chosen_version()


def program(version):
    if not os.path.exists(_PROGRAMS[version]):
        raise NotMeasured(f"{_PROGRAMS[version]} is missing; `make tools` fetches it on Debian")
    return _PROGRAMS[version]


def quick(site, version):
    site.configure(nats_server=program(version), lease="1s", broker_timeout="1s")
    return site


def why_not_serving(site):
    """Return why the manager is not serving, or an empty string if it is."""
    try:
        return site.call("status", timeout_s=1).get("notServing", "")
    except CotalError as error:
        return error.message


def loss_shown(site):
    """Return what status says that the store has lost, or an empty string."""
    return site.call("status").get("storeLoss", {}).get("what", "")


def takes_work(site, name="later"):
    with contextlib.suppress(CotalError):
        return not why_not_serving(site) and site.spawn(name)["state"] == "running"


def cut_power(site):
    site.lose_seats()
    kill(site.pid("broker"))


def last_block(site, stream="KV"):
    blocks = site.home.broker.glob(f"store/jetstream/*/streams/{stream}_*/msgs/*.blk")
    return max(blocks, key=lambda path: int(path.stem))


def zero_tail(path, count):
    """Overwrite the file's last `count` bytes with zeros, and return its new content."""
    data = path.read_bytes()
    path.write_bytes(data[:-count].ljust(len(data), b"\0"))
    return path.read_bytes()


def cut_tail(path, count):
    path.write_bytes(path.read_bytes()[:-count])
    return path.read_bytes()
