"""`cotal upgrade` between two builds of today's code."""

import fcntl
import json
import os
import signal
import socket
import urllib.request

import psutil
import pytest

from cotal import build
from cotal_keeper.framing import short_address
from smoke.rig import hosts, keepers
from smoke.rig.builds import Build, finish
from smoke.rig.disks import small_disk
from smoke.rig.processes import frozen, kill, until
from smoke.rig.site import CLEANUP
from smoke.upgrade.counters import Counters, outcomes

SECRET = "correct horse battery staple"


def identity(site):
    status = site.call("status")
    return status["pid"], status["epoch"], status["build"]


def test_a_fleet_moves_to_another_build_and_ends_no_agent(site, new):
    (port,) = hosts.free_ports(1)
    site.env["API_TOKEN"] = SECRET
    manager = site.json("up", "--metrics-port", str(port))["pid"]
    del site.env["API_TOKEN"]
    counters, old, name = Counters(site), build.installed(), new.name

    pids = keepers.pair(site.home) | {"manager": manager}
    warnings = [f"the {role} runs {old}, but {name} is installed" for role in pids]
    for printed in (new.cotal(site, "status"), new.cotal(site, "status", "--components")):
        assert all(f"{warning}; run `cotal upgrade`" in printed for warning in warnings)

    moves = [f"{role}: moved from {old} to {name} (pid {pid})" for role, pid in pids.items()]
    assert new.cotal(site, "upgrade").splitlines() == moves
    assert identity(site) == (manager, 2, name) and all(map(new.runs, pids.values()))
    assert psutil.Process(manager).environ()["API_TOKEN"] == SECRET
    assert SECRET not in site.home.own_log("manager").read_text()
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/readyz").status == 200
    counters.check()

    assert outcomes(new.json(site, "upgrade")) == dict.fromkeys(pids, "current")
    assert identity(site) == (manager, 2, name)
    assert "is installed" not in new.cotal(site, "status", "--components")


@pytest.mark.slow
def test_a_release_that_is_installed_in_the_same_place_is_moved_to_each_time(site, new):
    site.start(command=new.manager)
    counters, manager = Counters(site), psutil.Process(site.manager.pid)
    for epoch in (2, 3):
        before = new.name
        answer = new.append().json(site, "upgrade")
        wanted = {"outcome": "moved", "pid": manager.pid, "from": before, "to": new.name}
        assert answer["components"][-1] == {"name": "manager", **wanted}
        assert identity(site) == (site.pid("manager"), epoch, answer["build"])
    counters.check()

    # The broker is a child from before the upgrades. It is reaped, and started again.
    broker = site.pid("broker")
    kill(broker)
    until(lambda: not psutil.pid_exists(broker) and site.pid("broker"))
    site.manager.terminate()
    assert site.manager.wait(30) == 0


@pytest.mark.slow
def test_the_same_build_in_another_venv_is_moved_to_so_that_the_old_one_can_go(fleet, tmp_path):
    twin = Build(tmp_path / "twin")
    assert list(outcomes(twin.json(fleet, "upgrade")).values()) == ["moved"] * 3
    assert all(map(twin.runs, [fleet.manager.pid, *keepers.pair(fleet.home).values()]))


@pytest.mark.slow
def test_a_build_on_pythonpath_is_moved_to_and_away_from(fleet, new):
    today, (packages,) = dict(fleet.env), fleet.folder.glob("new/lib/*/site-packages")
    fleet.env["PYTHONPATH"] = os.path.relpath(packages, fleet.folder)
    assert fleet.json("upgrade")["build"] == fleet.call("status")["build"] == new.name
    fleet.env = today
    assert fleet.json("upgrade")["build"] == fleet.call("status")["build"] == build.installed()


@pytest.mark.slow
def test_a_host_that_has_joined_moves_alone(sites, new):
    founder = sites("a")
    founder.configure(host_name="a")
    joined = hosts.invite(founder.start(), sites("b")).start()
    agent, before = founder.spawn("there", on="b"), identity(founder)
    assert list(outcomes(new.json(joined, "upgrade")).values()) == ["moved"] * 3
    founder.await_agent("there", state="running", pid=agent["pid"])
    assert identity(founder) == before and joined.pid("broker") is None


def cannot_import(site, new):
    new.append("cotal_manager/app/daemon.py", "import a_missing_dependency")
    return "No module named 'a_missing_dependency'"


def drops_a_flag(site, new):
    new.replace("cotal_manager/settings.py", "    retention:", "    kept_for:")
    return "--retention"


def reads_no_such_store(site, new):
    new.append("cotal_manager/store/rows.py", "STORE_FORMAT = 0")
    return "the store has format 1"


def cannot_import_its_keeper(site, new):
    new.append("cotal_keeper/keeper.py", "import a_missing_dependency")
    return "cannot load the keeper's state: ModuleNotFoundError"


def cannot_load_the_keepers_state(site, new):
    new.append("cotal_keeper/state.py", "FORMAT = 0")
    return "cannot load the keeper's state: ValueError: the state has format"


def loads_other_code(site, new):
    new.append("cotal/build.py", "if 'ONLY_THE_MANAGERS' in os.environ: __version__ = '9'")
    return "its Python loads 9+"


def has_a_bad_setting(site, new):
    site.home.settings_file.write_text("lease = 'soon'")
    return "lease in "


def would_move_the_broker(site, new):
    site.home.settings_file.write_text(f"broker_port = {hosts.free_ports(1)[0]}")
    return "agents have been given port"


def wants_a_port_that_is_taken(site, new):
    site.home.settings_file.write_text(f"metrics_port = {site.home.identity().port}")
    return "cannot serve metrics"


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        cannot_import,
        drops_a_flag,
        reads_no_such_store,
        cannot_import_its_keeper,
        cannot_load_the_keepers_state,
        loads_other_code,
        has_a_bad_setting,
        would_move_the_broker,
        wants_a_port_that_is_taken,
    ],
)
def test_a_release_that_could_not_take_over_moves_nothing(site, new, fault):
    site.env["ONLY_THE_MANAGERS"] = "1"
    site.start("--retention", "2h")
    del site.env["ONLY_THE_MANAGERS"]
    counters, before = Counters(site), identity(site)
    reason = fault(site, new)
    assert reason in new.json(site, "upgrade", code=1)["error"]["message"]
    assert identity(site) == before and not any(map(new.runs, keepers.pair(site.home).values()))
    counters.check()


@pytest.mark.slow
def test_a_manager_is_not_replaced_on_a_full_disk(sites, new, tmp_path):
    with small_disk(tmp_path / "home") as disk:
        site = sites().start()
        before = identity(site)
        with disk.full():
            assert "cannot write" in new.json(site, "upgrade", code=1)["error"]["message"]
        assert identity(site) == before


@pytest.mark.slow
def test_the_manager_checks_again_before_it_moves(fleet, new):
    step = "cotal_cli/commands/setup/upgrade/manager.py", "ManagerUpgrade.move"
    new.wire(*step, "before", signal.SIGSTOP).arm()
    before, command = identity(fleet), new.begin(fleet, "upgrade", "--json")
    until(lambda: psutil.Process(command.pid).status() == psutil.STATUS_STOPPED)
    reason = has_a_bad_setting(fleet, new)
    command.send_signal(signal.SIGCONT)
    message = json.loads(finish(command, code=1))["error"]["message"]
    assert reason in message and "the keeper has moved" in message
    assert identity(fleet) == before


@pytest.mark.slow
def test_work_that_outlasts_the_drain_is_finished_by_the_new_manager(site, new):
    site.start("--drain-timeout", "200ms").spawn("slow", cleanup=CLEANUP)
    site.flag("block.slow").touch()
    site.send("stop", names=["slow"])
    until(lambda: site.cleanups("slow"))
    assert outcomes(new.json(site, "upgrade"))["manager"] == "moved"
    assert site.events("the new manager will finish some work")
    site.flag("block.slow").unlink()
    site.await_agent("slow", state="stopped")


@pytest.mark.slow
def test_two_commands_at_once_move_each_process_once(fleet, new):
    counters = Counters(fleet)
    commands = [new.begin(fleet, "upgrade", "--json") for _ in range(2)]
    results = [outcomes(json.loads(finish(command))) for command in commands]
    assert sorted(list(result.values()) for result in results) == [["current"] * 3, ["moved"] * 3]
    assert identity(fleet) == (fleet.manager.pid, 2, new.name)
    counters.check()


@pytest.mark.slow
def test_the_keeper_moves_with_no_manager(site, new):
    site.cotal("up")
    counters = Counters(site)
    site.cotal("down")
    wanted = {"keeper": "moved", "standby": "moved", "manager": "absent"}
    assert outcomes(new.json(site, "upgrade")) == wanted
    assert (site.pid("manager"), site.pid("broker")) == (None, None)
    new.cotal(site, "up")
    counters.check()


@pytest.mark.slow
def test_status_warns_of_other_code_only_on_the_host_itself(fleet, new):
    assert "warnings" not in fleet.json("status")
    assert [warning["reason"] for warning in new.json(fleet, "status")["warnings"]] == [
        "other-build"
    ] * 3
    issued = fleet.call("issue-creds", name="ada", role="admin")
    fleet.flag("ada.creds").write_text(issued["text"])
    assert "warnings" not in new.json(fleet, "status", "--creds", "ada.creds")


@pytest.mark.slow
def test_it_starts_nothing_that_is_not_running(site, new):
    assert set(outcomes(new.json(site, "upgrade")).values()) == {"absent"}
    assert not site.home.root.exists()
    site.cotal("up")
    site.cotal("down", "--with-agents")
    assert new.cotal(site, "upgrade") == "keeper: not running\nmanager: not running\n"
    assert [site.pid(name) for name in ("broker", "keeper", "manager")] == [None] * 3
    assert "cannot use a credential" in site.cotal("upgrade", "--creds", "x", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("silent", ["manager", "keeper"])
def test_a_process_that_does_not_answer_times_the_command_out(fleet, new, silent):
    before = identity(fleet)
    with frozen(fleet.pid(silent)):
        error = new.json(fleet, "upgrade", "--timeout", "8", code=3)["error"]
    assert f"waiting for the {silent} to answer" in error["message"]
    assert identity(fleet) == before


@pytest.mark.slow
def test_a_malformed_request_does_not_harm_the_manager(fleet, new):
    for request in (b"", b"{\n", b"[]\n", b'{"python": 1, "python_path": 2, "build": 3}\n'):
        with socket.socket(socket.AF_UNIX) as connection:
            with short_address(fleet.home.manager_socket) as address:
                connection.connect(address)
            connection.sendall(request)
    assert outcomes(new.json(fleet, "upgrade"))["manager"] == "moved"
    assert len(fleet.events("ignored a request to upgrade")) == 4


def test_down_waits_for_an_upgrade_that_is_under_way(fleet):
    turn = os.open(fleet.home.run, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    try:
        assert "`cotal upgrade` to finish" in fleet.cotal("down", "--timeout", "0.2", code=3).stderr
        assert fleet.manager.poll() is None
    finally:
        os.close(turn)


@pytest.mark.slow
def test_a_keeper_that_crashes_after_its_trial_is_replaced_by_the_old_one(fleet, new):
    counters = Counters(fleet)
    new.append("cotal_keeper/keeper.py", "import sys\nKeeper.recover = lambda _: sys.exit('late')")
    new.append("cotal_keeper/standby.py", "main = None")
    error = new.json(fleet, "upgrade", "--timeout", "60", code=1)["error"]
    assert "the old keeper goes on" in error["message"] and "late" in error["message"]
    assert set(outcomes(fleet.json("upgrade")).values()) == {"current"}
    counters.check()


@pytest.mark.slow
def test_a_broken_manager_is_refused_even_if_none_runs(fleet, new):
    fleet.kill_manager()
    new.append("cotal_manager/app/daemon.py", "import a_missing_dependency")
    assert "a_missing_dependency" in new.json(fleet, "upgrade", code=1)["error"]["message"]


@pytest.mark.slow
def test_down_says_why_a_broken_release_cannot_end_the_agents(fleet, new):
    fleet.spawn("a")
    fleet.kill_manager()
    fleet.lose_keeper()
    new.append("cotal_keeper/keeper.py", "import sys\nKeeper.recover = lambda _: sys.exit('late')")
    error = new.json(fleet, "down", "--with-agents", code=1)["error"]
    assert error["message"] == "agents may remain, because no keeper can run: late"
    fleet.cotal("down", "--with-agents")
    assert fleet.agent_pids() == []
