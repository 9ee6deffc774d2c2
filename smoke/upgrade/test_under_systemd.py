"""`cotal upgrade` on a home with units. systemd parses the units, and the tests start them."""

import json
import re
import select
import subprocess

import pytest

from smoke.rig.builds import Build, finish
from smoke.rig.processes import until
from smoke.rig.tools import verified
from smoke.setup.test_systemd_units import AWKWARD, Unit
from smoke.upgrade.counters import Counters, outcomes

pytestmark = [pytest.mark.slow, pytest.mark.installed]


def start_units(site, build):
    """Install the units of `build`, start them, and return the manager's."""
    site.env["XDG_CONFIG_HOME"] = str(site.folder / "config")
    # A mutant's check has today's code there.
    site.env.pop("PYTHONPATH", None)
    build.cotal(site, "service", "install", "--user", "--name", "test")
    parsed = verified(site.folder / "config/systemd/user", "--user")
    Unit(site, parsed["broker"])
    keeper = Unit(site, parsed["keeper"])
    manager = Unit(site, parsed["manager"], WATCHDOG_USEC="1500000")
    keeper.hear("READY=1")
    manager.hear("READY=1")
    return manager


def listen(unit):
    heard = []
    while select.select([unit.socket], [], [], 0)[0]:
        heard.append(unit.socket.recv(100).decode())
    return heard


def test_the_managers_unit_carries_on_and_is_never_told_of_a_stop(site, tmp_path):
    new = Build(tmp_path / AWKWARD)
    manager = start_units(site, new)
    counters, heard = Counters(site), []
    command = new.append().begin(site, "upgrade", "--json")
    # The socket holds only a few messages, so it is read all along.
    until(lambda: heard.extend(listen(manager)) or "READY=1" in heard)
    assert outcomes(json.loads(finish(command)))["manager"] == "moved"
    assert "STOPPING=1" not in heard and site.pid("manager") == manager.process.pid
    manager.drain()
    manager.hear("WATCHDOG=1")
    assert "systemd runs" in new.json(site, "down", code=1)["error"]["message"]
    counters.check()
    manager.drain()
    manager.stop()
    manager.hear("STOPPING=1")


def test_units_of_another_installation_move_nothing_until_they_are_written_again(
    site, new, tmp_path
):
    old = Build(tmp_path / "old")
    start_units(site, old)
    error = new.json(site, "upgrade", code=1)["error"]
    assert old.interpreter in error["message"]
    assert old.runs(site.pid("manager")) and old.runs(site.pid("keeper"))

    install, reload, upgrade = re.findall("`(.*?)`", error["remedy"])
    assert reload == "systemctl --user daemon-reload"
    subprocess.run(install, shell=True, env=site.env, check=True)
    override = site.folder / "config/systemd/user/cotal-test-keeper.service.d/override.conf"
    override.parent.mkdir()
    override.write_text(f"[Service]\nExecStart=\nExecStart={tmp_path}/old/bin/manager keeper\n")
    assert str(override) in new.json(site, "upgrade", code=1)["error"]["remedy"]
    override.unlink()
    subprocess.run(upgrade, shell=True, env=site.env, check=True)
    assert new.runs(site.pid("manager"))


def test_units_of_the_first_release_get_their_own_commands(site, new, release):
    manager = start_units(site, release)
    counters = Counters(site)
    new.cotal(site, "service", "install", "--user", "--name", "test")
    remedy = new.json(site, "upgrade", code=1)["error"]["remedy"]
    assert "`systemctl --user restart cotal-test-manager.service`" in remedy

    manager.stop()
    Unit(site, verified(site.folder / "config/systemd/user", "--user")["manager"]).hear("READY=1")
    keeper, _ = new.json(site, "upgrade")["components"]
    assert (keeper["outcome"], keeper["agents"]) == ("kept", 2)
    assert keeper["next"] == ["systemctl --user restart cotal-test-keeper.service"]
    counters.check()
