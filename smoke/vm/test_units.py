"""The system's units and a user's, under a running systemd. The tests of each share one guest."""

import json

import pytest

from smoke.vm import images
from smoke.vm.guest import NOTES, eventually
from smoke.vm.installation import UNITS, Installation

# It takes a while to stop, so that a note of its end shows that it was given its grace.
AGENT = f"""\
trap 'echo "event stopping $COTAL_NAME" > {NOTES}; sleep 3; echo "event ended $COTAL_NAME" > {NOTES}; exit' TERM
echo ready
sleep 1d & wait
"""  # noqa: E501
FLEET = """\
apiVersion: cotal/v1
kind: Fleet
agents:
  db: {command: [sh, agent.sh], grace: 70s, ready: {log: ready}}
  web: {command: [sh, agent.sh], grace: 70s, ready: {log: ready}, after: [db]}
"""
IN_ORDER = [["stopping", "web"], ["ended", "web"], ["stopping", "db"], ["ended", "db"]]


@pytest.fixture(scope="module", params=["system", "user"])
def installed(request, new_guest):
    with new_guest() as guest:
        fleet = Installation(guest, request.param).install()
        guest.write("agent.sh", AGENT, fleet.account)
        guest.write("fleet.yaml", FLEET, fleet.account)
        fleet.sh("cotal up -f fleet.yaml")
        yield fleet


@pytest.fixture
def fleet(installed):
    """Return the shared fleet, serving, even if an earlier test has failed halfway."""
    installed.systemctl(f"start {UNITS}")
    return installed


def pids(fleet):
    """Wait until both agents are ready, and return their pids."""

    def ready():
        done = fleet.run("cotal ps --json db web")
        agents = json.loads(done.stdout).get("agents", [])
        return [a.get("ready") for a in agents] == [True, True] and [a["pid"] for a in agents]

    return eventually(ready, "both agents are ready")


def test_agents_run_in_the_keepers_unit_with_its_limits_and_the_managers_variables(fleet):
    agent, _ = pids(fleet)
    assert fleet.sh(f"cat /proc/{agent}/cgroup").split("/")[-2] == "cotal-keeper.service"
    limit = f"prlimit --pid {agent} --noheadings --output SOFT,HARD"
    assert fleet.sh(f"{limit} --nofile").split() == ["1024", "524288"]
    assert fleet.sh(f"{limit} --nproc").split()[0].isdecimal()
    assert fleet.show("keeper", "TasksMax") == "infinity"
    if fleet.is_user:
        assert fleet.sh("cat /sys/fs/cgroup/user.slice/user-$(id -u).slice/pids.max").isdecimal()
    assert "LANG=C.UTF-8" in fleet.sh(f"tr '\\0' '\\n' < /proc/{agent}/environ").split()
    assert "systemctl" in fleet.run("cotal down").stderr


def test_only_a_users_manager_is_too_short_for_these_graces_until_it_is_given_longer(fleet):
    said = fleet.run("cotal apply --dry-run -f fleet.yaml").stderr
    assert ("add up to 2m20s, but user@" in said and "only 2m;" in said) == fleet.is_user
    if fleet.is_user:
        longer = "[Service]\nTimeoutStopSec=2min 30s\n"
        fleet.guest.write("/etc/systemd/system/user@.service.d/longer.conf", longer)
        fleet.guest.sh("systemctl daemon-reload")
        said = fleet.run("cotal apply --dry-run -f fleet.yaml").stderr
    assert said == ""


def test_restarting_the_manager_and_the_broker_ends_no_agent(fleet):
    before, old = pids(fleet), fleet.components()
    fleet.systemctl("restart cotal-manager cotal-broker")
    new = fleet.await_serving().components()
    assert [name for name in new if new[name]["pid"] == old[name]["pid"]] == ["keeper"]
    assert pids(fleet) == before


def test_the_watchdog_replaces_a_manager_that_hangs_and_ends_no_agent(fleet):
    before, hung = pids(fleet), fleet.show("manager", "MainPID")
    fleet.sh(f"kill -STOP {hung}")
    eventually(lambda: fleet.show("manager", "MainPID") not in (hung, "0"))
    assert "cotal-manager.service: Watchdog timeout" in fleet.guest.sh("journalctl --boot")
    assert pids(fleet.await_serving()) == before


def keepers_pids(fleet):
    """Wait until the keeper serves and has a standby, and return the pids of both."""

    def pair():
        row = fleet.components()["keeper"]
        return row["verdict"] == "serving" and row.get("standbyPid") and row

    row = eventually(pair, "the keeper has a standby")
    return {"keeper": row["pid"], "standby": row["standbyPid"]}


def kill(fleet, victim):
    """Kill the keeper or its standby, and wait until there are two again."""
    pid = keepers_pids(fleet)[victim]
    fleet.sh(f"kill -KILL {pid}")
    eventually(lambda: pid not in keepers_pids(fleet).values())


def test_killing_the_keeper_or_its_standby_ends_no_agent_and_gives_no_wrong_exit(fleet):
    before, main = pids(fleet), fleet.show("keeper", "MainPID")
    for name in ("first", "second"):
        fleet.sh(f"mkfifo {name}; cotal spawn {name} --restart never -- sh -c ': < {name}; exit 7'")

    def last_exit_of(name):
        fleet.sh(f": > {name}")
        found = eventually(lambda: fleet.json(f"inspect {name}").get("lastExit"))
        return found.get("code"), found.get("signal")

    kill(fleet, "keeper")
    assert last_exit_of("first") == (7, None)
    kill(fleet, "standby")
    # Its parent is now systemd, and this kernel's pidfd has no exit status.
    assert last_exit_of("second") in [(7, None), (None, None)]
    assert (pids(fleet), fleet.show("keeper", "MainPID")) == (before, main)


def test_killing_the_units_main_process_ends_no_agent(fleet):
    before, pair, main = pids(fleet), keepers_pids(fleet), fleet.show("keeper", "MainPID")
    fleet.sh(f"kill -KILL {main}")
    eventually(lambda: fleet.show("keeper", "MainPID") not in (main, "0"))
    eventually(lambda: fleet.show("keeper", "ActiveState") == "active")
    assert (pids(fleet), keepers_pids(fleet)) == (before, pair)


def test_an_upgrade_moves_manager_keeper_and_standby_and_ends_no_agent(fleet):
    before = pids(fleet)
    mains = [fleet.show(name, "MainPID") for name in ("manager", "keeper")]
    package = f"{images.PREFIX}/{images.SITE_PACKAGES}/cotal/__init__.py"
    fleet.guest.sh(f"""echo '__version__ = "99.0.0"' >> {package}""")
    moved = fleet.json("upgrade --timeout 300")
    assert moved["build"].startswith("99.0.0+")
    outcomes = {row["name"]: row["outcome"] for row in moved["components"]}
    assert outcomes == {"keeper": "moved", "standby": "moved", "manager": "moved"}
    assert {row["outcome"] for row in fleet.json("upgrade")["components"]} == {"current"}
    assert (fleet.json("status")["version"], pids(fleet)) == ("99.0.0", before)
    assert [fleet.show(name, "MainPID") for name in ("manager", "keeper")] == mains


def test_a_stop_gives_each_agent_its_grace_in_order_and_a_start_brings_them_back(fleet):
    before, earlier = pids(fleet), len(fleet.guest.notes("event"))
    group = fleet.show("keeper", "ControlGroup")
    fleet.systemctl(f"stop {UNITS}")
    assert fleet.guest.notes("event")[earlier:] == IN_ORDER
    assert fleet.run(f"test -e /sys/fs/cgroup{group}").returncode == 1
    assert {fleet.show(name, "Result") for name in ("broker", "keeper", "manager")} == {"success"}
    fleet.systemctl(f"start {UNITS}")
    assert not set(pids(fleet)) & set(before)


def test_killing_keeper_and_standby_together_restarts_the_unit_and_each_agent_once(fleet):
    before, main = pids(fleet), fleet.show("keeper", "MainPID")
    both = " ".join(map(str, keepers_pids(fleet).values()))
    fleet.sh(f"kill -STOP {both}; kill -KILL {both}")
    eventually(lambda: not set(pids(fleet)) & set(before))
    assert fleet.show("keeper", "MainPID") not in (main, "0")
    assert set(fleet.sh("pgrep --full '^sh agent.sh'").split()) == set(map(str, pids(fleet)))


def test_a_reboot_gives_each_agent_its_grace_and_brings_the_fleet_back(fleet):
    pids(fleet)
    earlier = len(fleet.guest.notes("event"))
    fleet.guest.reboot()
    assert fleet.guest.notes("event")[earlier:] == IN_ORDER
    pids(fleet.await_serving())
    fleet.check_no_alarm()
