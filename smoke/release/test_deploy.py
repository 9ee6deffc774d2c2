"""The alert rules under a real Prometheus, and the container's scripts with no container."""

import contextlib
import json
import os
import re
import socket
import subprocess
import urllib.parse
import urllib.request

import psutil
import pytest
import yaml

from smoke.rig.keepers import kill_one
from smoke.rig.processes import descendants, kill, until
from smoke.rig.site import BIN
from smoke.rig.tools import ROOT, tool

# How the programs are installed is the subject here.
pytestmark = pytest.mark.installed

PROMETHEUS = ROOT / "deploy/prometheus"
CONTAINER = ROOT / "deploy/container"
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def test_each_rule_fires_when_it_should_and_only_then():
    for check in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        done = subprocess.run([tool("promtool"), *check], cwd=PROMETHEUS, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
    tested = re.findall(r'alertname="(\w+)"', (PROMETHEUS / "alerts.test.yml").read_text())
    assert set(tested) == {rule["alert"] for rule in RULES}


def test_prometheus_finds_every_series_that_the_rules_name_and_alerts_on_a_stuck_name(site):
    program = tool("prometheus")
    with socket.socket() as reserved:
        # Bound but not listening: nothing else is given this port, and the manager can take it.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        shipped = (PROMETHEUS / "prometheus.yml").read_text()
        config = shipped.replace("9464", str(port)).replace("15s", "200ms")
        (site.folder / "prometheus.yml").write_text(config)
        (site.folder / "alerts.yml").symlink_to(PROMETHEUS / "alerts.yml")
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
        server = psutil.Popen(
            [program, *flags, "--web.listen-address=127.0.0.1:0"], cwd=site.folder
        )
        site.start("--metrics-port", str(port), "--retry-delays", "10ms,10ms,10ms")
    site.spawn("stuck", cleanup="false")
    site.send("stop", names=["stuck"])
    (web,) = until(lambda: [c.laddr.port for c in server.net_connections() if c.status == "LISTEN"])

    def query(expression):
        url = f"http://127.0.0.1:{web}/api/v1/query?query={urllib.parse.quote(expression)}"
        with contextlib.suppress(OSError), _DIRECT.open(url, timeout=20) as response:
            return [sample["metric"] for sample in json.load(response)["data"]["result"]]

    until(lambda: query('ALERTS{alertname="CotalReconciliationExhausted",alertstate="firing"}'))
    expressions = " ".join(rule["expr"] for rule in RULES)
    selectors = re.findall(r"\b(?:cotal_\w+|up\b)(?:\{.*?\})?", expressions)
    assert len(selectors) >= len(RULES)
    for selector in selectors:
        assert len(query(selector)) == selector.count("|") + 1, selector


def test_the_image_has_the_programs_that_lanes_run():
    last_stage = (ROOT / "deploy/Containerfile").read_text().rpartition("\nFROM ")[2]
    installed = re.search(r"apt-get install (.*?)&&", last_stage, re.DOTALL)[1].split()
    # git only recommends an ssh client, and the image leaves recommended packages out.
    assert {"git", "git-lfs", "openssh-client", "ca-certificates"} <= set(installed)


def enter(site, *flags):
    site.env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    with site.log_file.open("ab") as log:
        argv = [CONTAINER / "entrypoint", *flags]
        return subprocess.Popen(argv, env=site.env, cwd=site.folder, stderr=log)


@pytest.mark.slow
def test_the_entry_point_outlives_any_one_process_and_gives_agents_their_grace(site):
    def health():
        return subprocess.run([CONTAINER / "healthcheck"], env=site.env).returncode

    entry = enter(site)
    until(lambda: site.events("serving"))
    script = "trap 'touch graceful; exit' TERM; touch trapped; sleep 3600 & wait"
    agent = site.spawn("a", ["sh", "-c", script])
    assert health() == 0
    kill(site.pid("manager"))
    until(lambda: len(site.events("serving")) == 2 and site.flag("trapped").exists())
    for role in ("keeper", "standby"):
        kill_one(site.home, role)
    site.await_agent("a", pid=agent["pid"], state="running")
    assert (health(), entry.poll()) == (0, None)
    entry.terminate()
    assert entry.wait(30) == 0
    assert site.flag("graceful").exists() and descendants() == []
    assert health() == 1


def test_the_entry_point_fails_with_a_manager_that_cannot_start(site):
    assert enter(site, "--lease", "soon").wait(30) == 2
