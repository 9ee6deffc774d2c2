"""Deploys deploy/stack/ under load, with real gunicorn, Celery and Redis."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from smoke.rig import keepers
from smoke.rig.processes import until
from smoke.stack.load import WEB, WORKERS, Load
from smoke.stack.shop import Shop, edit

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

# What gunicorn and Celery print when they are told to stop.
STOPPING = re.compile("Handling signal: term|Warm shutdown")
REPORT = re.compile(r"[1-9]\d* ordered, \d+ packed")


@pytest.fixture
def shop(fleet):
    return Shop(fleet)


def pids(site, *names):
    return {site.agent(name)["pid"] for name in names}


def roll(load, replaced, *command, kill_keeper=False):
    """Run a command that must replace just these replicas, and have it meet them in mid-work."""
    site = load.shop.site
    others = {"redis", *WEB, *WORKERS}.difference(replaced)
    old, kept = pids(site, *replaced), pids(site, *others)
    log_starts = {name: len(site.output(name)) for name in replaced}

    def await_stop(*names):
        def told_to_stop():
            assert not running.done(), running.result()
            return [name for name in names if STOPPING.search(site.output(name), log_starts[name])]

        return until(told_to_stop, f"one of {names} is told to stop")[0]

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as tasks:
        gates = tasks.enter_context(load.tasks_held()) if WORKERS[0] in replaced else {}
        under_way = set(load.shop.unpacked())
        with load.requests_held():
            running = pool.submit(site.cotal, *command)
            for replicas in (WEB, WORKERS):
                if replicas[0] in replaced:
                    await_stop(*replicas)
            if kill_keeper:
                keepers.kill_one(site.home, "keeper")
        while gates:
            gates.pop(await_stop(*gates)).close()
    running.result()
    assert not old & pids(site, *replaced)
    assert pids(site, *others) == kept
    until(lambda: under_way.isdisjoint(load.shop.unpacked()), "no task was lost")
    assert load.failures == []


def assert_serves(load, release, name):
    """Check the next pages and the next parcels, from whichever replicas they come."""
    assert [load.health() for _ in range(20)] == 20 * [{"shop": name, "release": release}]
    newer = f"SELECT release FROM parcels WHERE order_id > {max(load.orders)}"
    assert set(until(lambda: load.shop.column(newer), "a new order is packed")) == {release}


def test_deploys_under_load_lose_no_request_and_no_task(fleet, shop):
    apply = ("apply", "-f", shop.fleet_file)
    fleet.cotal(*apply)
    with Load(shop) as load:
        shop.release("2", migration="ALTER TABLE orders ADD COLUMN note TEXT")
        roll(load, WEB + WORKERS, *apply)
        assert shop.column("PRAGMA user_version") == [2]
        assert_serves(load, "2", "Corner Shop")

        edit(shop.settings, "Corner Shop", "Grand Bazaar")
        roll(load, WEB + WORKERS, *apply, kill_keeper=True)
        assert_serves(load, "2", "Grand Bazaar")

        roll(load, WEB, "restart", "web", kill_keeper=True)
        roll(load, WORKERS, "restart", "worker")

        until(lambda: REPORT.search(fleet.cotal("logs", "report").stdout), "the schedule has run")

        serving = pids(fleet, "redis", *WEB, *WORKERS)
        keepers.kill_one(fleet.home, "keeper")
        shop.release("3", migration="ALTER TABLE baskets ADD COLUMN note TEXT")
        assert "migrate has failed" in fleet.cotal(*apply, code=1).stderr
        assert "no such table: baskets" in fleet.cotal("logs", "migrate").stdout
        assert_serves(load, "2", "Grand Bazaar")
        assert pids(fleet, "redis", *WEB, *WORKERS) == serving

    assert load.failures == []
    until(lambda: not shop.unpacked(), "every order is packed")
    assert shop.column("SELECT order_id FROM parcels ORDER BY 1") == sorted(load.orders)


def test_without_stop_scope_main_a_restart_loses_the_running_tasks(fleet, shop):
    """This control shows that Celery does not bring a lost task back by itself."""
    edit(shop.fleet_file, "stopScope: main", "stopScope: tree")
    fleet.cotal("apply", "-f", shop.fleet_file)
    with Load(shop) as load, load.tasks_held():
        fleet.cotal("restart", "worker", "--at-once")
    last = load.order()
    until(lambda: last not in shop.unpacked(), "the queue is empty")
    until(lambda: not any(map(shop.tasks_in_hand, WORKERS)), "the workers are idle")
    assert len(shop.unpacked()) >= 4
