"""An agent whose grants would not fit into the line with which it connects."""

import json
import subprocess

import pytest

from cotal.models.launch import MAX_GRANTS
from cotal.subjects import MAX_GRANT_BYTES
from smoke.rig import hosts, jobs
from smoke.rig.deployment import FIT, deployment
from smoke.rig.site import SLEEP


def grants(count, length=40, letter="x"):
    subjects = [f"s{number}.".ljust(length, letter) for number in range(count)]
    return {"publish": subjects, "subscribe": subjects}


def on_deployment(site, configuration=FIT):
    subprocess.run(deployment(site, configuration), cwd=site.folder, check=True)
    return site.start("--join", "a.join")


@pytest.mark.parametrize("host_count", [1, 2])
def test_grants_that_cannot_fit_are_refused_before_anything_changes(sites, host_count):
    site = on_deployment(sites("a"))
    if host_count == 2:
        hosts.invite(site, sites("b")).start()

    def apply(count, code):
        agent = {"command": SLEEP, **grants(count)}
        fleet = {"apiVersion": "cotal/v1", "kind": "Fleet", "agents": {"x": agent}}
        site.flag("fleet.yaml").write_text(json.dumps(fleet))
        return site.cotal("apply", "-f", "fleet.yaml", code=code).stderr

    apply(1, code=0)
    running = site.agent("x")
    for said in (
        apply(32, code=1),
        site.refusal("spawn", name="y", launch=site.launch(**grants(32))).message,
        site.refusal("run", **jobs.request(site, launch=grants(32))).message,
    ):
        assert "64 grants" in said and "server theirs has a max_control_line of 4096" in said
    assert [a["pid"] for a in site.call("ps", all=True)["agents"]] == [running["pid"]]
    assert site.call("runs")["runs"] == []


@pytest.mark.parametrize("limit", [4096, 6000])
def test_the_most_grants_that_are_allowed_do_connect(site, limit):
    on_deployment(site, f"{FIT}\nmax_control_line: {limit}")
    name = "n" * 63
    for count in range(MAX_GRANTS, 0, -1):
        spawn = site.send("spawn", name=name, launch=site.launch(**grants(count)))
        if spawn.exception() is None:
            break
    creds = site.creds(spawn.result())
    assert limit - 400 < len(creds) < limit, "little of the line is left unused"
    assert site.connect(creds, name=name).is_connected


def test_the_homes_own_broker_takes_the_most_and_longest_grants_unless_they_need_escapes(fleet):
    assert fleet.accepts(fleet.creds(fleet.spawn("x", **grants(MAX_GRANTS, MAX_GRANT_BYTES))))
    escaped = fleet.launch(**grants(MAX_GRANTS, MAX_GRANT_BYTES // 2, "é"))
    assert "max_control_line" in fleet.refusal("spawn", name="y", launch=escaped).message
