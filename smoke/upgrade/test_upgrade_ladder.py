"""The crash ladder's rows for the command's and the manager's steps in an upgrade."""

import signal

import psutil
import pytest

from cotal_keeper import client
from smoke.rig.builds import finish
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.upgrade.counters import Counters, outcomes

pytestmark = pytest.mark.slow

COMMAND = "cotal_cli/commands/setup/upgrade/manager.py"
DAEMON = "cotal_manager/app/daemon.py"

COMMAND_STEPS = {
    "checked": (COMMAND, "ManagerUpgrade.check", "after"),
    "keeper-asked": ("cotal_keeper/client.py", "upgrade", "after"),
    "keeper-moved": (COMMAND, "ManagerUpgrade.move", "before"),
    "manager-asked": (COMMAND, "ManagerUpgrade._begin", "after"),
    "manager-moved": (COMMAND, "ManagerUpgrade.move", "after"),
}
MANAGER_STEPS = {
    "checked": ("cotal/successor.py", "Successor.check", "after"),
    "accepted": (DAEMON, "Daemon._drain_for", "before"),
    "draining": (DAEMON, "Daemon._drain_for", "after"),
    "lease-released": ("cotal_manager/store/lease.py", "LeaseHolder.release", "after"),
    "before-exec": ("cotal/successor.py", "Successor.become", "before"),
    "after-exec": ("cotal_manager/app/upgrade_listener.py", "inherit", "before"),
    "home-checked": ("cotal_manager/setup/take_home.py", "take", "before"),
    "home-taken": ("cotal_manager/setup/take_home.py", "take", "after"),
}


def wired_fleet(site, new, *step):
    """Start a fleet on a wired build, and then install another build in the same place."""
    row = Row(site)
    row.start(new.wire(*step).manager)
    row.spawn()
    new.append().arm()
    return row


@pytest.mark.parametrize("step", COMMAND_STEPS)
def test_the_command_is_killed(site, new, step):
    row = wired_fleet(site, new, *COMMAND_STEPS[step])
    new.cotal(site, "upgrade", code=-signal.SIGKILL)
    new.cotal(site, "upgrade")
    hello = client.hello(site.home, 30)
    assert hello.build == hello.standby_build == new.name
    status = site.call("status")
    assert (status["pid"], status["epoch"], status["build"]) == (site.manager.pid, 2, new.name)
    row.check_promises(subject="running")


@pytest.mark.parametrize("step", MANAGER_STEPS)
def test_the_manager_is_killed(site, new, step):
    row = wired_fleet(site, new, *MANAGER_STEPS[step])
    assert "the manager exited" in new.json(site, "upgrade", code=1)["error"]["message"]
    assert site.manager.wait(30) == -signal.SIGKILL and not new.armed
    row.check_outage()
    row.start(new.manager)
    assert outcomes(new.json(site, "upgrade"))["manager"] == "current"
    row.check_promises(subject="running")


def test_a_keeper_that_is_killed_after_it_has_agreed_is_asked_again(site, new):
    row = wired_fleet(site, new, "cotal_keeper/standby_link.py", "StandbyLink.move_to", "before")
    assert list(outcomes(new.json(site, "upgrade")).values()) == ["moved"] * 3 and not new.armed
    row.check_promises(subject="running")


@pytest.mark.parametrize("step", ["accepted", "draining", "lease-released", "before-exec"])
def test_a_manager_that_is_told_to_stop_does_not_come_back(site, new, step):
    row = wired_fleet(site, new, *MANAGER_STEPS[step], signal.SIGTERM)
    new.cotal(site, "upgrade", code=1)
    assert site.manager.wait(30) in (0, -signal.SIGTERM) and not new.armed
    row.check_outage()


@pytest.mark.parametrize("step", ["before-exec", "after-exec", "home-checked"])
def test_no_other_manager_can_take_the_home_meanwhile(site, new, step):
    wired_fleet(site, new, *MANAGER_STEPS[step], signal.SIGSTOP)
    command = new.begin(site, "upgrade")
    until(lambda: psutil.Process(site.manager.pid).status() == psutil.STATUS_STOPPED)
    assert site.pid("manager") == site.manager.pid
    site.manager.send_signal(signal.SIGCONT)
    assert "manager: moved" in finish(command)


def test_the_command_is_killed_while_it_restarts_a_manager_of_the_first_release(site, new, release):
    old = release.json(site, "up", "--retention", "2h")["pid"]
    counters = Counters(site)
    new.wire(*COMMAND_STEPS["manager-asked"]).arm()
    new.cotal(site, "upgrade", code=-signal.SIGKILL)
    answer = new.json(site, "upgrade")
    assert outcomes(answer) == {"keeper": "kept", "manager": "current"}
    assert site.pid("manager") != old and "2h" in psutil.Process(site.pid("manager")).cmdline()
    counters.check()
