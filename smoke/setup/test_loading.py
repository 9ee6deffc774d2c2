"""What a manager loads, and what happens while it is still loading."""

import re
import signal
import subprocess
import sys

import psutil
import pytest

from cotal import files
from smoke.rig.processes import alive, until
from smoke.rig.site import BIN

pytestmark = pytest.mark.installed

ONLY_SOME_FLEETS_NEED = {
    "cronsim", "cryptography", "httpx2", "jsonschema", "prometheus_client", "rich", "textual",
    "typer", "wcwidth", "yaml",
}  # fmt: skip

# This manager stops before it loads the daemon, until there is a file `go-on` or `fail`.
HELD_UP = """
import os, sys, time
from cotal_manager.main import main

def hold_up(event, arguments):
    if event == "import" and arguments[0] == "cotal_manager.app.daemon":
        while not os.path.exists("go-on"):
            if os.path.exists("fail"):
                raise OSError(5, "the disk has failed")
            time.sleep(0.02)

sys.addaudithook(hold_up)
main()
"""


def test_a_serving_manager_has_loaded_no_library_that_only_some_fleets_need(site):
    site.start(command=[sys.executable, "-X", "importtime", "-m", "cotal_manager"])
    site.spawn("a")
    site.call("ps")
    site.call("stop", names=["a"])

    # A line of `-X importtime` also stands for an import that failed, so look for the parts.
    loaded = set(re.findall(r"^import time:.*\| +(\w+)\.", site.log(), re.MULTILINE))
    assert {"cotal_manager", "nats"} <= loaded
    assert not loaded & ONLY_SOME_FLEETS_NEED


@pytest.mark.parametrize(
    ("own", "expected"), [({}, "50"), ({"GOGC": "200"}, "200"), ({"GOMEMLIMIT": "1GiB"}, None)]
)
def test_the_broker_collects_early_unless_the_user_has_tuned_that(site, own, expected):
    site.env |= own
    site.start()

    assert psutil.Process(site.pid("broker")).environ().get("GOGC") == expected
    assert psutil.Process(site.spawn("a")["pid"]).environ().get("GOGC") != "50"


def held_up(site):
    """Start a manager that is held up, and return the pids of its keeper and its broker."""
    site.launch_manager(command=[sys.executable, "-c", HELD_UP])
    # The manager holds the broker's lock for a moment itself, but not once it has a keeper.
    return [until(lambda part=part: site.pid(part)) for part in ("keeper", "broker")]


def test_a_manager_that_is_stopped_while_it_loads_stops_in_good_order(site):
    children = held_up(site)
    assert site.home.operator_creds.exists()
    site.manager.send_signal(signal.SIGTERM)
    site.flag("go-on").touch()

    assert site.manager.wait() == 0
    assert site.events("stopped") and all(map(alive, children))


def test_a_manager_that_cannot_load_ends_the_broker_and_keeper_that_it_has_started(site):
    held_up(site)
    site.flag("fail").touch()

    assert site.manager.wait() == 1
    until(lambda: (site.pid("broker"), site.pid("keeper")) == (None, None))


def up_that_waits_for_its_file(site):
    """Return `cotal up`, and its manager once that has loaded and has nothing more to do."""
    argv, pipe = [BIN / "cotal", "up", "-f", "-"], subprocess.PIPE
    up = subprocess.Popen(argv, env=site.env, cwd=site.folder, stdin=pipe, stderr=pipe, text=True)
    [manager] = until(psutil.Process(up.pid).children)

    def waits_or_has_gone_ahead():
        with open(f"/proc/{manager.pid}/wchan") as waits_in:
            return "pipe" in waits_in.read() or files.lock_holder(site.home.lock("manager"))

    until(waits_or_has_gone_ahead)
    return up, manager.pid


def test_the_manager_that_loads_beside_up_is_the_one_that_serves(site):
    up, manager = up_that_waits_for_its_file(site)
    up.communicate("{apiVersion: cotal/v1, kind: Fleet, agents: {a: {command: [sleep, 1h]}}}")

    assert (up.returncode, site.pid("manager")) == (0, manager)
    assert "COTAL_MANAGER_WAITS" not in psutil.Process(site.agent("a")["pid"]).environ()


@pytest.mark.parametrize("ending", ["a bad file", "a kill"])
def test_an_up_that_ends_before_it_wants_a_manager_leaves_none_and_no_home(site, ending):
    up, manager = up_that_waits_for_its_file(site)
    if ending == "a kill":
        up.kill()
    up.communicate("not a fleet")

    until(lambda: not alive(manager) or site.pid("manager"))
    assert not site.home.root.exists()
