"""Migrations, on the rows that a release from before tasks wrote."""

import json
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import pytest

from smoke.rig import hosts
from smoke.rig.ladder import Row
from smoke.rig.peers import Peer, add
from smoke.rig.proxy import Proxy
from smoke.rig.site import BIN

BEFORE_TASKS = Path(__file__).with_name("before-tasks.json")
END = "migration.0001-task-board"


def go_back(site):
    """Kill the manager, and put the old release's rows in place of the new ones."""
    site.kill_manager()
    rows = site.rows()
    for key in (END, "board.claims"):
        site.run(
            site.connect().jetstream().purge_stream("KV_cotal_default", subject=f"$KV.*.{key}")
        )
    text = BEFORE_TASKS.read_text().replace("INSTANCE", site.home.identity().instance)
    for key, row in json.loads(text.replace("NOW", datetime.now(UTC).isoformat())).items():
        rows.put(key, row)
    return rows


def migrate(site, *flags):
    argv = [BIN / "manager", "migrate", "--json", *flags]
    done = subprocess.run(argv, env=site.env, capture_output=True, check=True, timeout=60)
    return [migration["id"] for migration in json.loads(done.stdout)["migrations"]]


def check_whole(site):
    states = {agent["name"]: agent["state"] for agent in site.call("ps", all=True)["agents"]}
    assert states == {"once": "failed", "worker-1": "stopped", "worker-2": "stopped"}
    assert [run["outcome"] for run in site.call("runs")["runs"]] == ["succeeded"]
    assert site.call("scale", name="worker", replicas=1)["fleet"] == "old"
    assert Peer(site, "a").do("claim", add(site)).holder == "a"


@pytest.mark.slow
def test_a_preview_writes_nothing_and_a_repeat_or_an_older_manager_reopens_nothing(site):
    rows = go_back(site.start())
    before = {key: rows.revision(key) for key in rows.names()}
    assert migrate(site, "--dry-run") == ["0001-task-board"]
    assert {key: rows.revision(key) for key in rows.names()} == before
    site.cotal("down")
    assert (migrate(site), site.pid("broker")) == (["0001-task-board"], None)

    rows = site.start().rows()
    done = rows.revision(END), rows.revision("board.claims")
    rows.put("format", {"format": 1})  # As an older manager stamps a store.
    assert (migrate(site), (rows.revision(END), rows.revision("board.claims"))) == ([], done)
    check_whole(site)


@pytest.mark.slow_except(step="write-board", when="after")
@pytest.mark.parametrize(
    ("step", "when"),
    [("write-board", "before"), ("write-board", "after"), ("write-migration", "after")],
)
def test_one_that_is_killed_halfway_is_finished_by_the_next_manager(site, step, when):
    rows, row = go_back(site.start()), Row(site)
    row.arm()
    site.launch_manager(command=row.wired(step, when))
    row.await_kill()
    made = {key: rows.revision(key) for key in rows.names() if key in (END, "board.claims")}
    assert (END in made) == (step == "write-migration")
    site.start()
    assert END in rows.names() and {key: rows.revision(key) for key in made} == made
    check_whole(site)


def test_of_managers_that_race_one_makes_each_write(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    proxy = Proxy(b)
    b.kill_manager()
    rows, held = go_back(a), proxy.hold_write("board.claims")
    b.launch_manager("--broker-timeout", "1m")
    assert held.struck.wait(30)
    a.start()
    done = rows.revision(END), rows.revision("board.claims")
    assert b"wrong last sequence" in proxy.deliver(held, answer_manager=True)
    b.await_manager()
    assert (rows.revision(END), rows.revision("board.claims")) == done
    assert (len(a.events("migrated the store")), b.events("migrated the store")) == (2, [])
