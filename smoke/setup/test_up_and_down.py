"""Setting a home up, starting, and stopping."""

import json
import shutil
import signal
import socket
import stat
import subprocess

import pytest

from smoke.rig.processes import alive, kill, until
from smoke.rig.site import BIN

# How the programs start is the subject here.
pytestmark = pytest.mark.installed


def test_an_empty_home_gets_private_keys_a_broker_and_a_keeper_and_is_discoverable(fleet):
    assert stat.S_IMODE(fleet.home.root.stat().st_mode) == 0o700
    keys = {path.name: stat.S_IMODE(path.stat().st_mode) for path in fleet.home.keys.iterdir()}
    assert keys == {"seeds.json": 0o600, "operator.creds": 0o600}
    assert alive(fleet.pid("broker")) and alive(fleet.pid("keeper"))

    info = json.loads(fleet.run(fleet.connect().request("$SRV.INFO", timeout=10)).data)
    status = fleet.json("status")
    assert (info["name"], info["metadata"]["instanceId"]) == ("cotal-manager", status["instanceId"])
    assert {"status", "ps", "spawn", "stop"} <= {endpoint["name"] for endpoint in info["endpoints"]}
    assert (status["agentCount"], status["connectors"][0]["agent"]) == (0, "claude")
    assert "null" not in json.dumps(status)


def test_a_second_manager_is_refused_naming_the_first(fleet):
    second = subprocess.run([BIN / "manager", "run"], env=fleet.env, capture_output=True, text=True)
    assert second.returncode == 1
    assert f"pid {fleet.manager.pid}" in second.stderr
    assert fleet.call("status")["epoch"] == 1


def test_a_killed_manager_restarts_without_waiting_for_its_lease(site):
    site.configure(lease="1h")
    before = site.start().call("status")
    site.manager.send_signal(signal.SIGKILL)
    after = site.start().call("status")
    assert (after["instanceId"], after["epoch"]) == (before["instanceId"], before["epoch"] + 1)


def test_up_is_safe_to_repeat_and_down_leaves_the_agents(sites):
    site = sites("ü 'quoted' $HOME \"x\"/" + "long/" * 40 + "home")
    first, again = site.json("up"), site.json("up")
    assert (first["started"], again["started"], again["pid"]) == (True, False, first["pid"])
    agent = site.spawn("a")

    assert "still running: a" in site.cotal("down").stdout
    assert (site.pid("manager"), site.pid("broker")) == (None, None)
    listing = site.json("ps", code=4)
    assert listing["complete"] is False
    assert [(a["name"], a["pid"]) for a in listing["agents"]] == [("a", agent["pid"])]

    assert "given port" in site.cotal("up", "--broker-port", "1", code=1).stderr
    site.cotal("up")
    assert site.agent("a")["pid"] == agent["pid"]


@pytest.mark.slow
def test_down_with_agents_needs_no_broker_and_up_brings_the_same_fleet_back(fleet):
    before = [fleet.spawn("always"), fleet.spawn("once", restart="never")]
    fleet.spawn("stopped")
    fleet.call("stop", names=["stopped"])
    fleet.kill_manager()
    kill(fleet.pid("broker"))

    assert fleet.json("down", "--with-agents")["agents"] == []
    assert (fleet.agent_pids(), fleet.pid("keeper")) == ([], None)

    fleet.start()
    after = [fleet.await_agent(agent["name"], state="running") for agent in before]
    assert fleet.agent_pids() == sorted(agent["pid"] for agent in after)


def test_down_with_agents_ends_what_a_killed_keeper_left(fleet):
    agent = fleet.spawn("a")
    fleet.kill_manager()
    fleet.lose_keeper()
    assert (fleet.json("down", code=4)["complete"], alive(agent["pid"])) == (False, True)
    fleet.cotal("down", "--with-agents")
    assert not alive(agent["pid"])
    assert fleet.json("down", "--with-agents") == {"stopped": [], "complete": True, "agents": []}


@pytest.mark.slow
def test_up_says_that_a_host_cannot_be_renamed(site):
    assert "--host-name" not in site.cotal("up", "--host-name", "first").stderr
    site.cotal("down")
    assert "keeps its name, first" in site.cotal("up", "--host-name=second").stderr


def interrupted(site, arguments, once):
    """Press Ctrl-C a single time when `once()` holds, and return the command's standard error."""
    with subprocess.Popen(
        [BIN / "cotal", *arguments],
        env=site.env,
        cwd=site.folder,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        until(once)
        command.send_signal(signal.SIGINT)
        stderr = command.communicate(timeout=30)[1]
    assert command.returncode == 130
    return stderr


def test_ctrl_c_ends_up_at_once_and_says_that_the_manager_goes_on(site):
    site.flag("f.yaml").write_text("{apiVersion: cotal/v1, kind: Fleet, agents: {a: {command: x}}}")
    arguments = ["up", "-f", "f.yaml", "--start-broker", "false"]
    said = interrupted(site, arguments, once=site.home.own_log("manager").exists)
    assert "the manager goes on starting" in said and "f.yaml was not applied" in said
    assert "manager" in site.json("down")["stopped"]


def test_ctrl_c_ends_down_at_once_and_says_what_is_left(fleet):
    deaf = "trap 'echo asked' TERM; echo set; while :; do sleep 0.1; done"
    fleet.spawn("slow", ["sh", "-c", deaf], grace_ms=600_000)
    until(lambda: "set" in fleet.output("slow"))
    said = interrupted(fleet, ["down", "--with-agents"], lambda: "asked" in fleet.output("slow"))
    assert "the keeper is still stopping" in said


def test_a_killed_broker_is_started_again_and_costs_no_agent(fleet):
    agent, broker = fleet.spawn("a"), fleet.pid("broker")
    kill(broker)
    until(lambda: fleet.cotal("ps", code=None).returncode == 0)
    assert fleet.pid("broker") not in (None, broker)
    assert fleet.agent("a")["pid"] == agent["pid"]


@pytest.mark.slow
def test_a_copied_home_is_refused_while_the_original_serves_and_harms_no_agent(sites):
    original, copy = sites(), sites("copy")
    original.configure(lease="2s")
    agent = original.start().spawn("a")
    shutil.copytree(original.home.root, copy.home.root, ignore=shutil.ignore_patterns("*.sock"))
    for command in (["up", "--broker-port", "1"], ["stop", "a"]):
        assert f"is a copy of {original.home.root}" in copy.cotal(*command, code=1).stderr

    # As on another machine, where the original cannot be seen: there it finds the lease in use.
    copy.configure(lease="2s", broker_url=original.home.identity().url)
    elsewhere = json.loads(copy.home.identity_file.read_text()) | {"port": 0, "root": "/elsewhere"}
    copy.home.identity_file.write_text(json.dumps(elsewhere))
    assert copy.launch_manager().wait(30) == 1
    assert "one of the two homes is a copy" in copy.log()
    assert original.agent("a")["pid"] == agent["pid"]


@pytest.mark.slow
def test_down_does_not_hang_on_a_broker_that_ignores_sigterm(site):
    deaf = site.folder / "deaf-server"
    version = '[ "$1" != -v ] || exec echo nats-server: v2.9.10'
    deaf.write_text(f"#!/bin/sh\n{version}\ntrap '' TERM\ntouch deaf\nexec sleep 3600\n")
    deaf.chmod(0o755)
    site.launch_manager("--nats-server", str(deaf))
    until((site.home.broker / "deaf").exists)
    assert site.json("down")["stopped"] == ["manager", "broker"]


def test_a_manager_that_an_agent_has_restarted_outlives_that_agent(fleet):
    upgrade = "until [ -e go ]; do sleep 0.02; done; $0 down && $0 up"
    variables = {name: value for name, value in fleet.env.items() if name.startswith("COTAL_")}
    fleet.spawn(
        "upgrader", ["sh", "-c", upgrade, str(BIN / "cotal")], restart="never", env=variables
    )
    fleet.flag("go").touch()
    until(lambda: "serving" in fleet.output("upgrader"))
    fleet.await_agent("upgrader", state="exited")
    assert fleet.call("status")["epoch"] == 2


def test_a_directory_with_other_peoples_logs_is_not_taken_over(site):
    site.home.logs.mkdir(parents=True)
    site.home.agent_log("app").touch()
    assert "is no home" in site.cotal("up", code=2).stderr
    assert list(site.home.root.iterdir()) == [site.home.logs]


def test_a_new_stores_folder_survives_the_brokers_boot_so_that_no_connection_races_to_make_it(site):
    store = site.start().home.broker / "store/jetstream"
    site.kill_manager()
    kill(site.pid("broker"))
    accounts = list(store.iterdir())
    shutil.rmtree(store)
    # Dialling nowhere, this manager starts the broker but never connects to it.
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        site.launch_manager("--broker-url", f"nats://127.0.0.1:{nowhere.getsockname()[1]}")
        until(lambda: site.home.own_log("broker").read_text().count("Server is ready") == 2)
    assert [account.is_dir() for account in accounts] == [True, True]
