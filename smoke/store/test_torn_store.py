"""A store whose files a power cut has torn is repaired, or status says that it is damaged."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cotal_manager.store import repair
from smoke.rig import tripwire
from smoke.rig.healing import (
    cut_power,
    cut_tail,
    last_block,
    loss_shown,
    on_servers,
    program,
    quick,
    takes_work,
    why_not_serving,
    zero_tail,
)
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN


def after_a_power_cut(site, version="2.9"):
    """Cut the power while `a` runs and `idle` is stopped. The last writes are lease renewals."""
    quick(site, version).start().spawn("a")
    site.spawn("idle")
    site.call("stop", names=["idle"])
    assert "retired" in site.kinds("idle")
    size = last_block(site).stat().st_size
    until(lambda: last_block(site).stat().st_size > size + 1000)
    cut_power(site)
    # The cut may have come before the last renewal's answer, and then no known write would be lost.
    renewals = re.findall(rb'\{"writeId":"\w+","epoch":[^}]+\}', last_block(site).read_bytes())
    (site.home.mirror / "lease.json").write_bytes(renewals[-1])


def check_recovered(site):
    site.await_agent("a", state="running")
    until(lambda: takes_work(site))
    assert site.agent("idle")["state"] == "stopped"
    assert site.kinds("later").count("started") == 1
    until(lambda: site.cotal("status", "--components", code=None).returncode == 0)
    assert len(site.events("rebuilt a lost slot from its seat")) <= 1


def copies(site):
    return [path.read_bytes() for path in site.home.root.glob("damaged/**/*.blk")]


@on_servers("2.9", also=["2.10", "newest"])
def test_a_block_whose_last_200_bytes_are_zeros_costs_only_those_writes(site, version):
    after_a_power_cut(site, version)
    torn = zero_tail(last_block(site), 200)
    check_recovered(site.start())
    until(lambda: site.events("rebuilt this host's rows"))
    assert "storeLoss" not in site.call("status")
    assert copies(site) == ([torn] if version == "2.9" else [])


@pytest.mark.parametrize("tear", ["end", "hole"])
def test_a_tear_that_takes_an_acknowledged_write_raises_the_alarm(site, tear):
    after_a_power_cut(site)
    data = last_block(site).read_bytes()
    stop = data.rindex(b'"desired":"stopped"')
    punch_hole(last_block(site), stop, len(data) - stop if tear == "end" else 8)
    assert "torn" in loss_shown(site.start())


@on_servers("2.9", also=["2.10", "newest"])
def test_a_torn_history_keeps_its_earlier_events_and_records_new_ones(site, version):
    after_a_power_cut(site, version)
    zero_tail(last_block(site, "HISTORY"), 200)
    cut_tail(last_block(site), 500)
    check_recovered(site.start())
    assert "gap" in [event["kind"] for event in site.history()]


def server_without_repair(site, *, locked):
    """Start the server directly, as the first release does (`locked`) or as somebody else would."""
    lock = [sys.executable, "-m", "cotal_manager.trust.run_locked", site.home.lock("broker")]
    argv = [*(lock if locked else ()), program("2.9"), "-c", "nats.conf"]
    server = subprocess.Popen(argv, cwd=site.home.broker, stderr=subprocess.PIPE)
    assert any(b"Server is ready" in line for line in server.stderr)
    return server


def test_a_server_that_was_started_on_a_torn_block_is_restarted_and_repaired(site):
    after_a_power_cut(site)
    zero_tail(last_block(site), 200)
    server = server_without_repair(site, locked=True)
    site.launch_manager()
    assert server.wait(30) == -signal.SIGKILL
    check_recovered(site.await_manager())


def test_a_damaged_store_that_is_not_ours_to_repair_fails_status_and_nothing_spins(site):
    after_a_power_cut(site)
    zero_tail(last_block(site), 200)
    server = server_without_repair(site, locked=False)
    site.launch_manager("--start-broker", "false")
    until(lambda: "the store is damaged" in why_not_serving(site))
    report = site.cotal("status", "--components", code=None)
    assert report.returncode != 0 and "the store is damaged" in report.stdout
    assert "broker/store" in report.stdout
    assert site.cotal("spawn", "--timeout", "1", "b", "--", "sleep", "1h", code=None).returncode
    assert site.events("rebuilt a lost slot from its seat") == []
    assert (server.poll(), site.agent_pids()) == (None, [])

    # The remedy that it prints.
    kill(server.pid)
    site.cotal("down")
    (site.home.broker / "store").rename(site.folder / "aside")
    site.start().await_agent("a", state="running")


@pytest.mark.slow_except(step="repair-block", when="after")
@pytest.mark.parametrize(
    ("step", "when"),
    [("mark-repair", "after"), ("repair-block", "before"), ("repair-block", "after")],
)
def test_a_manager_killed_during_a_repair_leaves_one_that_the_next_finishes(site, step, when):
    after_a_power_cut(site)
    (site.home.root / "mark.json").unlink()  # As under the first release: every loss is a real one.
    torn = zero_tail(last_block(site), 200)
    (armed := site.flag("armed")).touch()
    wired = [sys.executable, "-P", Path(tripwire.__file__), step, when, "manager", armed]
    assert site.launch_manager(command=wired).wait(30) == -signal.SIGKILL
    check_recovered(site.start())
    assert torn in copies(site) and "repaired" in loss_shown(site)


@pytest.mark.slow
def test_the_brokers_own_unit_repairs_too_and_the_manager_tells_the_fleet(site):
    after_a_power_cut(site)
    (site.home.root / "mark.json").unlink()
    zero_tail(last_block(site), 200)
    unit = subprocess.Popen([BIN / "manager", "broker"], env=site.env, stderr=subprocess.DEVNULL)
    check_recovered(site.start("--start-broker", "false"))
    assert unit.poll() is None and "repaired" in loss_shown(site)


KEYS = [f"filler.k{number:02}" for number in range(40)]


def punch_hole(path, start, count):
    data = path.read_bytes()
    path.write_bytes(data[:start] + bytes(count) + data[start + count :])


def cut_last_record(path):
    data = path.read_bytes()
    cut_tail(path, len(data) - data.rindex(b"$KV.") + 22)


TEARS = {
    # The damage, and how many of the rows may go back to their earlier value.
    "one zero": (lambda path: zero_tail(path, 1), 1),
    "half a checksum": (lambda path: zero_tail(path, 4), 1),
    "a checksum": (lambda path: zero_tail(path, 8), 1),
    "a sector": (lambda path: zero_tail(path, 512), 2),
    "a page": (lambda path: zero_tail(path, 4096), 12),
    "zeros after the end": (lambda path: path.write_bytes(path.read_bytes() + bytes(300)), 0),
    "one byte short": (lambda path: cut_tail(path, 1), 1),
    "a page short": (lambda path: cut_tail(path, 4096), 12),
    "a record short": (cut_last_record, 1),
    "a hole": (lambda path: punch_hole(path, path.stat().st_size - 8000, 1024), 4),
    "a hole in one record": (lambda path: punch_hole(path, path.stat().st_size - 500, 64), 1),
    "a hole at the start": (lambda path: punch_hole(path, 0, 512), 0),
    "a torn index": (lambda path: zero_tail(path.with_suffix(".idx"), 5), 0),
}


@pytest.mark.slow
def test_after_any_tear_every_readable_row_is_there_and_new_writes_read_back(site):
    quick(site, "2.9").start().lose_seats()
    rows = site.rows()
    for value in (b"old", b"new"):
        for key in KEYS:
            rows.put(key, value * 100)
    # A clean stop brings the index up to date, so it has marked the old values as deleted.
    site.cotal("down", code=None)
    shutil.copytree(site.home.broker, whole := site.folder / "whole")

    for name, (tear, most_lost) in TEARS.items():
        shutil.rmtree(site.home.broker)
        shutil.copytree(whole, site.home.broker)
        tear(last_block(site))
        repair.repair(site.home)
        # The second start shows that what the first has left on the disk is sound too.
        for start in range(2):
            server, rows = server_without_repair(site, locked=False), site.rows()
            assert set(KEYS) <= set(rows.names()), name
            values = [site.run(rows.bucket.get(key)).value[:3] for key in KEYS]
            assert values.count(b"new") >= len(KEYS) - most_lost, name
            for number in range(20):
                rows.put(f"filler.n{number}", [start, number])
                assert rows.get(f"filler.n{number}") == [start, number], name
            kill(server.pid)


def test_a_store_that_was_only_killed_is_left_as_it_is(site):
    quick(site, "2.9").start().lose_seats()
    rows, sizes = site.rows(), []
    # Enough overwriting for the server to compact a block, and then to begin another.
    for number in range(400):
        rows.put(KEYS[number % 7], b"x" * 50_000)
        rows.put(f"filler.kept{number}", b"y" * 20_000)
        sizes.append(last_block(site).stat().st_size)
    assert last_block(site).stem != "1" and sizes != sorted(sizes)
    kill(site.pid("broker"))
    assert "storeLoss" not in site.start().call("status") and copies(site) == []
