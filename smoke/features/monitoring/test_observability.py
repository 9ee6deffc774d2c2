"""`status --components`, metrics, health and the manager's log."""

import json
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from cotal_manager.trust.broker import find_server
from smoke.rig import keepers
from smoke.rig.builds import Build
from smoke.rig.processes import frozen, kill, until
from smoke.rig.site import CLEANUP

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def verdicts(site, code, *flags):
    rows = site.json("status", "--components", *flags, code=code)["components"]
    assert [row["name"] for row in rows] == ["broker", "manager", "keeper"]
    assert all(row["facts"] and row.get("pid") == site.pid(row["name"]) for row in rows)
    return [row["verdict"] for row in rows]


def test_components_tells_serving_from_absent(site):
    assert verdicts(site, 1) == ["absent"] * 3
    assert not site.home.root.exists()
    assert verdicts(site.start(), 0) == ["serving"] * 3
    site.kill_manager()
    assert verdicts(site, 1) == ["serving", "absent", "serving"]
    kill(site.pid("broker"))
    assert verdicts(site, 1) == ["absent", "absent", "serving"]


@pytest.mark.parametrize(
    ("component", "expected"),
    [
        ("broker", ["not-serving", "not-serving", "serving"]),
        ("manager", ["serving", "not-serving", "serving"]),
        ("keeper", ["serving", "serving", "not-serving"]),
    ],
)
def test_components_tells_frozen_from_absent(fleet, component, expected):
    fleet.spawn("a")
    with frozen(fleet.pid(component)):
        assert verdicts(fleet, 2) == expected
        if component == "keeper":
            assert [agent["state"] for agent in fleet.json("ps", code=4)["agents"]] == ["unknown"]


def test_components_names_the_standby(fleet):
    standby = keepers.pair(fleet.home)["standby"]
    assert fleet.json("status", "--components")["components"][2]["standbyPid"] == standby
    assert f"standbyPid={standby} " in fleet.cotal("status", "--components").stdout


@pytest.mark.slow
def test_components_says_that_a_keeper_has_no_standby(site, tmp_path):
    broken = Build(tmp_path / "broken").append("cotal_keeper/standby.py", "main = sys.exit")
    site.start(command=broken.manager)
    row = site.json("status", "--components")["components"][2]
    assert "standbyPid" not in row and any("has no standby" in fact for fact in row["facts"])


@pytest.mark.slow
def test_components_says_why_a_keeper_keeps_crashing(site, tmp_path):
    crash = f"if os.path.exists({str(site.flag('crash'))!r}): sys.exit('the state is too odd')"
    broken = Build(tmp_path / "broken").append(
        "cotal_keeper/standby_link.py", f"import sys\n{crash}"
    )
    site.start(command=broken.manager)
    keeper = keepers.pair(site.home)["keeper"]
    site.flag("crash").touch()
    kill(keeper)
    until(lambda: "too odd" in site.home.own_log("keeper").read_text())
    row = site.json("status", "--components", code=2)["components"][2]
    assert row["facts"][-1] == "its log ends with: the state is too odd"


def test_components_says_refused_when_the_probe_itself_fails(sites):
    site, stranger = sites().start(), sites("stranger").start()
    for creds in (stranger.home.operator_creds.read_text(), "no markers here"):
        site.home.operator_creds.write_text(creds)
        assert verdicts(site, 3) == ["refused", "refused", "serving"]
    site.home.keeper_socket.unlink()
    site.home.keeper_socket.symlink_to(site.home.keeper_socket)
    assert verdicts(site, 3)[2] == "refused"


def get(port, path):
    try:
        with _DIRECT.open(f"http://127.0.0.1:{port}{path}", timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def scrape(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def listening(pid):
    return [c.laddr for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]


def test_metrics_and_health(site):
    assert listening(site.start().manager.pid) == []
    site.kill_manager()
    with socket.socket() as reserved:
        # Bound but not listening: nothing else is given this port, and the manager can take it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        site.start("--metrics-port", str(port), "--lease", "2s", "--retry-delays", "1h,1h,1h")
    assert listening(site.manager.pid) == [("127.0.0.1", port)]

    kill(site.spawn("zebra", ["sh", "-c", r"printf '\033]7501;state=blocked\a'; exec cat"])["pid"])
    site.await_agent("zebra", state="running", restarts=1)
    site.run(site.client.wait("zebra", "blocked", timeout_s=60))
    site.spawn("stopped")
    site.call("stop", names=["stopped"])
    site.spawn("stuck", cleanup=CLEANUP)
    site.flag("fail.stuck").touch()
    site.send("stop", names=["stuck"])
    site.await_failure("stuck", "retry-scheduled")
    samples = scrape(port)
    assert (
        samples.items()
        >= {
            ("cotal_agent_activities", "blocked"): 1,
            ("cotal_agent_activities", "idle"): 0,
            ("cotal_agents", "running"): 1,
            ("cotal_agents", "stopped"): 1,
            ("cotal_agents", "stopping"): 1,
            ("cotal_agents", "failed"): 0,
            ("cotal_reconcile_attempts_total", "succeeded"): 4,
            ("cotal_reconcile_attempts_total", "failed"): 1,
            ("cotal_reconcile_keys", "retry-scheduled"): 1,
            ("cotal_retirement_duration_seconds_count",): 1,
            ("cotal_agent_restarts_total",): 1,
            ("cotal_broker_connected",): 1,
        }.items()
    )
    assert samples["cotal_sweep_duration_seconds_count",] >= 1
    started = samples["process_start_time_seconds",]
    assert (
        86_000 < samples["cotal_credential_earliest_expiry_timestamp_seconds",] - started < 87_000
    )
    assert "zebra" not in str(samples)

    until(lambda: get(port, "/readyz")[0] == 200)
    with socket.create_connection(("127.0.0.1", port)) as junk:
        junk.sendall(b"\0" * 20_000)
    with frozen(site.pid("broker")):
        until(lambda: get(port, "/readyz")[0] == 503)
        assert (get(port, "/healthz")[0], get(port, "/other")[0]) == (200, 404)
        assert scrape(port)["cotal_agents", "running"] == 0
    until(lambda: get(port, "/readyz")[0] == 200)


def test_the_log_is_json_on_request(site):
    site.start("--log-format", "json").spawn("a")
    lines = [json.loads(line) for line in site.log().splitlines()]
    assert any(
        line.items() >= {"event": "launched", "alias": "a", "level": "info"}.items()
        for line in lines
    )


def test_a_broker_whose_store_does_not_answer_is_not_serving(fleet):
    with frozen(fleet.manager.pid):
        # The same broker, but with no JetStream.
        kill(fleet.pid("broker"))
        conf = fleet.home.broker / "nats.conf"
        conf.write_text(conf.read_text().replace("jetstream {", "# {"))
        locked = [sys.executable, "-m", "cotal_manager.trust.run_locked", fleet.home.lock("broker")]
        server = find_server(fleet.env.get("COTAL_NATS_SERVER"))
        subprocess.Popen([*locked, server, "-c", conf.name], cwd=conf.parent)
        until(
            lambda: (
                "its store does not answer" in fleet.cotal("status", "--components", code=2).stdout
            )
        )
