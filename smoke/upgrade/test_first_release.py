"""`cotal upgrade` from the released commit, whose processes cannot replace themselves."""

import re
import shlex
import subprocess

import psutil
import pytest

from cotal import build
from cotal_cli.commands.setup.upgrade.steps import options_of
from smoke.rig.processes import until
from smoke.rig.site import BIN
from smoke.upgrade.counters import Counters, outcomes

pytestmark = pytest.mark.slow


def test_its_manager_is_restarted_as_it_was_and_its_keeper_is_kept(site, release):
    site.env["API_TOKEN"] = "secret"
    old = psutil.Process(release.json(site, "up", "--retention", "2h")["pid"])
    del site.env["API_TOKEN"]
    options, folder, keeper = options_of(old.pid), old.cwd(), site.pid("keeper")
    counters = Counters(site)

    assert "the manager runs the first release" in site.cotal("status").stdout
    printed = site.cotal("upgrade").stdout
    manager = psutil.Process(site.pid("manager"))
    assert f"manager: moved from 0.1.0 to {build.installed()} (pid {manager.pid})" in printed
    assert (options_of(manager.pid), manager.cwd()) == (options, folder) and "2h" in options
    assert manager.environ()["API_TOKEN"] == "secret" and not release.runs(manager.pid)
    assert printed.count("restarts 2 agents") == 1 and site.pid("keeper") == keeper
    counters.check()
    for command in (["ps"], ["up"], ["spawn", "third", "--", "sleep", "1h"]):
        done = site.cotal(*command)
        assert "keeper" not in done.stdout + done.stderr

    row = site.json("status", "--components")["components"][2]
    assert "standbyPid" not in row and "has no standby" in row["facts"][-1]

    answer = site.json("upgrade")
    assert outcomes(answer) == {"keeper": "kept", "manager": "current"}
    assert answer["components"][0]["agents"] == 3
    for command in answer["components"][0]["next"]:
        subprocess.run(command, shell=True, env=site.env, check=True)
    site.await_agent("third", state="running")
    assert not release.runs(site.pid("keeper"))
    assert "2h" in psutil.Process(site.pid("manager")).cmdline()


def test_its_manager_goes_on_if_the_new_one_could_not_start(site, release, new):
    old = release.json(site, "up")["pid"]
    new.append("cotal_manager/app/daemon.py", "import a_missing_dependency")
    assert "a_missing_dependency" in new.json(site, "upgrade", code=1)["error"]["message"]
    assert site.pid("manager") == old and site.call("status")["pid"] == old


def test_its_manager_in_the_foreground_is_left_to_the_printed_commands(site, release):
    counters = Counters(site.start("--retention", "2h", command=release.manager))
    remedy = site.json("upgrade", code=1)["error"]["remedy"]
    assert site.call("status")["pid"] == site.manager.pid

    stop, start = re.findall("`(.*?)`", remedy)
    subprocess.run(stop, shell=True, check=True)
    assert site.manager.wait(30) == 0
    *command, run, flag, value = shlex.split(start)
    assert (run, flag, value) == ("run", "--retention", "2h")
    site.start(flag, value, command=command)
    keeper, manager = site.json("upgrade")["components"]
    assert (keeper["outcome"], manager["outcome"]) == ("kept", "current")
    counters.check()

    before = site.agent("piped")["pid"]
    subprocess.run(*keeper["next"], shell=True, check=True)
    until(lambda: site.agent("piped").get("pid") not in (None, before))
    assert not release.runs(site.pid("keeper")) and site.manager.poll() is None


def test_a_manager_that_an_agent_has_upgraded_outlives_that_agent(site, release):
    release.cotal(site, "up")
    variables = {k: v for k, v in site.env.items() if k.startswith(("COTAL_", "PYTHON"))}
    site.spawn(
        "upgrader", ["sh", "-c", "$0 upgrade", str(BIN / "cotal")], restart="never", env=variables
    )
    until(lambda: "manager: moved" in site.output("upgrader"))
    until(lambda: site.json("inspect", "upgrader", code=None).get("state") == "exited")
    assert site.pid("manager") is not None


def test_replacing_its_keeper_is_not_advised_if_the_new_one_could_not_start(site, release, new):
    release.json(site, "up")
    new.append("cotal_keeper/liveness.py", "def (")
    assert "SyntaxError" in new.json(site, "upgrade", code=1)["error"]["message"]
