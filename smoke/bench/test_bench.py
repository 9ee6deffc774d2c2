"""The benchmark gives every contender the same conditions, and its report hides no loss."""

import collections
import configparser
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from smoke.bench import contenders, race, report, typing_in, usage
from smoke.rig import processes
from smoke.rig.outcomes import NotMeasured

PAGE = Path(__file__).parents[2] / "docs/performance.md"


@contextlib.contextmanager
def configured(kind, folder, count=1000):
    contender = kind(folder, count)
    with contextlib.closing(contender.agents):
        yield contender


@pytest.mark.parametrize("kind", [*contenders.ALL, typing_in.Tmux])
def test_no_contender_gets_the_callers_environment(kind, tmp_path, monkeypatch):
    """pm2 stores its environment with each process, and reads every copy back for a listing."""
    monkeypatch.setenv("SOMETHING_OF_THE_CALLERS", "x")

    with configured(kind, tmp_path) as contender:
        assert contender.command("sh", "-c", "env >seen").wait() == 0

    names = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    settings = {name for name in names if name.startswith((kind.name.upper(), "PWD"))}
    assert names - settings == {"PATH", "HOME", "LANG"}


def test_each_contender_runs_each_row_once():
    runs = collections.Counter((kind.name, row) for kind in contenders.ALL for row in kind.rows)

    names = ("cotal", *report.PEERS, "floor")
    assert runs.keys() >= {(name, row) for name in names for row in contenders.Contender.rows}
    assert set(runs.values()) == {1}


def test_circus_listens_on_no_network(tmp_path):
    """By default it takes two TCP ports, and joins a multicast group."""
    settings = configparser.ConfigParser(interpolation=None)
    with configured(contenders.Circus, tmp_path):
        settings.read(tmp_path / "c.ini")

    keys = ("endpoint", "pubsub_endpoint", "multicast_endpoint")
    assert [settings["circus"][key].partition(":")[0] for key in keys] == ["ipc", "ipc", ""]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [contenders.Cotal, contenders.Floor, contenders.DurableLoop])
def test_a_race_runs_from_start_to_stop(kind, tmp_path):
    with processes.contained():
        found = race.race(kind(tmp_path, 10))

    assert found.keys() == kind.rows - {"rest"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in contenders.ALL if kind.name != "floor"])
def test_every_tool_keeps_both_streams_of_an_agent_in_a_file(kind, tmp_path_factory):
    if not (contenders.PEERS / "venv/bin/circusd").exists():
        raise NotMeasured("the peers are not installed; `scripts/setup peers` installs them")
    folder = tmp_path_factory.mktemp("logs")

    def is_kept(text):
        return any(text in log.read_bytes() for log in folder.rglob("*.log"))

    with processes.contained(), configured(kind, folder, 1) as contender:
        (folder / "agent.sh").write_text("echo to-out; echo to-err >&2; read _ <held\n")
        race.finish(contender.up())
        processes.until(lambda: is_kept(b"to-out") and is_kept(b"to-err"))


def test_memory_does_not_shrink_because_the_benchmark_shares_its_python():
    idle = [sys.executable, "-S", "-c", "print(flush=True); input()"]
    with subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        python.stdout.readline()
        ours = usage.memory_mib([python.pid])
        kernels = psutil.Process(python.pid).memory_full_info()
        with_this_one = usage.memory_mib([python.pid, os.getpid()])
        this_one = usage.memory_mib([os.getpid()])
        python.communicate(b"\n")

    assert ours == pytest.approx(kernels.rss / 2**20, rel=0.05)
    assert ours > kernels.pss / 2**20 + 1
    assert with_this_one < ours + this_one - 1, "pages that a tool's processes share count once"


def test_a_file_in_memory_counts_though_it_is_not_mapped():
    with open(os.memfd_create("state"), "wb", buffering=0) as file:
        file.write(bytes(16 * 2**20))
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[file.fileno()]) as holder:
            assert 16 < usage.memory_mib([holder.pid]) < 32


def _row(label, key, **figures):
    samples = {(key, name, 1000): values for name, values in figures.items()}
    (table,) = report.tables(samples, [1000])
    (line,) = (line for line in table.splitlines() if label in line)
    return [cell.strip() for cell in line.strip("|").split("|")]


def test_a_peer_that_is_faster_shows_though_the_target_is_met():
    row = _row("Stopping", "stop", cotal=[1, 3, 1.5], pm2=[2], supervisord=[0.5], circus=[1])

    assert row[1] == "1.5 s (1 to 3)"
    assert row[-2:] == ["**3.00 of supervisord**", "1 of pm2: met, at 0.75"]


def test_the_best_peer_may_be_circus_and_is_never_the_floor():
    row = _row("Cold", "up", cotal=[2], pm2=[8], supervisord=[5], circus=[2.5], floor=[0.5])

    assert row[-2:] == ["0.80 of circus", "0.6 of the best: **missed**, at 0.80"]


def test_the_loaded_floor_adds_what_a_small_fleet_takes_more_than_the_loops():
    starts = {("durable loop", 1000): 1.25, ("durable loop", 10): 0.25, ("cotal", 10): 1}
    samples = {("up", *fleet): [seconds] for fleet, seconds in starts.items()}

    tables = "".join(report.tables(samples | {("up", "supervisord", 1000): [4]}, [10, 1000]))

    assert "code to load | 2 s (2 to 2) | supervisord: 4 s (4 to 4) | 0.50 |" in tables


def test_the_page_has_a_place_for_each_table_and_keeps_its_text():
    page, tables = PAGE.read_text(), report.tables({}, [10, 100, 1000], even_empty=True)

    pasted = report.pasted(page, tables)

    assert [table for table in tables if table not in pasted] == []
    prose = [[line for line in t.splitlines() if not line.startswith("|")] for t in (page, pasted)]
    assert prose[0] == prose[1]
