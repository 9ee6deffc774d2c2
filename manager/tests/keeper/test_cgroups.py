"""The keeper's decisions about cgroups. Plain files stand in for the kernel's, which only the
guest of `make test-vm` may touch.
"""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from cotal_keeper import cgroup, delegation, limits, procfs, reopen, usage
from cotal_keeper.cgroup import Cgroup
from cotal_keeper.protocol import Limits, ProcessExit, Refused, SeatConfig
from smoke.rig.keepers import AWAIT_GO, Manager, uid_of
from smoke.rig.processes import alive, until
from smoke.rig.sandboxes import bare_sandbox

MIB = 1024 * 1024
ALL = "cpu memory pids"
FILES = (*limits.settings(Limits()), "cgroup.procs", "cgroup.kill", "cgroup.freeze")


@pytest.fixture
def find_in(tmp_path, monkeypatch):
    """Return a function that looks for a delegation, as if this process were in that cgroup."""
    monkeypatch.setattr(cgroup, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroup, "PROC", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "cgroup.controllers").touch()
    (tmp_path / str(os.getpid())).mkdir()

    def find(path, systemd_says="no", variable=""):
        (tmp_path / f"{os.getpid()}/cgroup").write_text(f"0::/{path}\n")
        (tmp_path / "systemctl").write_text(f"#!/bin/sh\necho {systemd_says}\n")
        (tmp_path / "systemctl").chmod(0o755)
        monkeypatch.setenv(delegation.VARIABLE, variable)
        return str(delegation.find().relative_to(tmp_path))

    return find


def test_only_systemds_word_on_our_own_unit_proves_a_delegation(find_in, tmp_path):
    ours = "cotal-keeper.service"
    assert find_in(ours, variable=ours) == find_in(f"{ours}/keeper", variable=ours) == ours
    assert find_in("run-u7.scope", "yes") == "run-u7.scope"
    for path, systemd_says in (
        ("", "yes"),
        ("run-u7.scope", "no"),
        ("ci-runner.service", "yes"),
        (f"{ours}/12-abc", "yes"),
    ):
        with pytest.raises(delegation.NotDelegated, match="cotal service install"):
            find_in(path, systemd_says, variable=ours)
    (tmp_path / "cgroup.controllers").unlink()
    with pytest.raises(delegation.NotDelegated, match="cgroup v2"):
        find_in(ours, variable=ours)


def test_the_kernels_limit_is_a_quarter_above_the_ceiling_and_at_least_64_mib():
    assert [limits.kernel_limit_bytes(n * MIB) // MIB for n in (1, 256, 1024)] == [65, 320, 1280]


def test_a_command_beside_an_agent_is_bounded_but_never_starved_or_refused():
    tight, wide = Limits(MIB, 0.01, 1), Limits(4096 * MIB, 8, 1000)
    assert limits.for_commands(tight, ALL.split()) == Limits(1024 * MIB, 1, 256)
    assert limits.for_commands(wide, ALL.split()) == wide
    assert limits.for_commands(wide, []) == Limits(4096 * MIB)
    assert limits.for_commands(Limits(), ALL.split()) is None


def test_without_a_ceiling_only_a_kill_is_put_down_to_memory():
    killed, failed = ProcessExit(0, signal="SIGKILL"), ProcessExit(0, code=1)
    assert "out of memory" in limits.memory_kill(Limits(), {"oom_kill": 1}, killed)
    assert limits.memory_kill(Limits(), {"oom_kill": 1}, failed) is None
    assert limits.memory_kill(Limits(MIB), {"oom_kill": 0}, killed) is None
    assert "out of memory" in limits.memory_kill(Limits(MIB), {"oom_kill": 1, "oom": 0}, failed)


def test_usage_leaves_out_the_page_cache_and_survives_a_charge_that_began_anew(tmp_path):
    (tmp_path / "memory.stat").write_text(f"anon 100\nshmem 20\nfile {900 * MIB}\nsock 3\n")
    (tmp_path / "cpu.stat").write_text("usage_usec 2500000\n")
    tree = usage.measure({1: Cgroup(tmp_path)})[1]
    assert (tree.memory_bytes(), tree.cpu_s) == (123, 2.5)
    (tmp_path / "below").mkdir()
    (tmp_path / "below/cgroup.procs").write_text(f"{os.getpid()}\n")
    assert usage.measure({1: Cgroup(tmp_path)})[1].memory_bytes() > MIB


@pytest.fixture
def delegated(home):
    """Return a manager whose keeper takes a plain folder for its unit, and the cgroup of `a`."""
    unit = home.root / "unit"
    seat = unit / cgroup.name_for(inode := home.root.stat().st_ino, mark_of_a(inode))
    seat.mkdir(parents=True)
    for name in FILES:
        (seat / name).touch()
    (unit / "cgroup.subtree_control").write_text(ALL)
    script = f"""if True:
        import pathlib, runpy
        from cotal_keeper import delegation, tree_cgroups
        tree_cgroups.MOUNT = pathlib.Path({str(unit)!r})
        delegation.find = lambda: tree_cgroups.MOUNT
        delegation.take = lambda unit: (unit / "cgroup.subtree_control").write_text({ALL!r})
        runpy.run_module("cotal_keeper", run_name="__main__")
    """
    subprocess.Popen([sys.executable, "-c", script, home.root])
    return Manager(home), seat


def mark_of_a(inode):
    return procfs.mark_for(inode, uid_of("a"))


def start_limited(manager, script, wanted, **more):
    program = replace(manager.program(script), limits=wanted, **more)
    config = SeatConfig("a", uid_of("a"), "actor", program, "never", 0.2, True, "")
    manager.ask("start", **replace(config, max_memory_bytes=wanted.memory_bytes).frame())


def test_a_keeper_without_cgroups_starts_nothing_that_it_cannot_limit(manager):
    for wanted in (Limits(cores=1), Limits(processes=9)):
        with pytest.raises(Refused, match="needs a cgroup"):
            start_limited(manager, "touch ran", wanted)
    assert manager.seat() is None and not (manager.home.root / "ran").exists()


def test_a_process_joins_its_cgroup_first_and_its_limits_come_back_after_a_reset(delegated):
    manager, seat = delegated
    start_limited(manager, f"cat {seat}/cgroup.procs; {AWAIT_GO}", Limits(400 * MIB, 0.5, 30))
    assert until(manager.output) == "0"
    wanted = {
        "cpu.max": "50000 100000",
        "pids.max": "30",
        "memory.oom.group": "1",
        "memory.swap.max": "0",
        "memory.max": str(500 * MIB),
    }
    assert {name: (seat / name).read_text() for name in wanted} == wanted
    (seat / "cgroup.freeze").write_text("1")
    for name in (*wanted, "../cgroup.subtree_control"):
        (seat / name).write_text("")
    (seat / "../cgroup.procs").write_text("1\n")
    until(lambda: (seat / "cgroup.freeze").read_text() == "0")
    assert {name: (seat / name).read_text() for name in wanted} == wanted


def test_a_sandboxed_process_joins_its_cgroup_and_sees_no_other(delegated):
    manager, seat = delegated
    script = f"echo $(ls unit) $(cat {seat}/cgroup.procs); {AWAIT_GO}"
    start_limited(manager, script, Limits(processes=9), sandbox=bare_sandbox())
    assert until(manager.output).split() == [seat.name, str(manager.seat()["pid"])]


def test_a_sandboxed_process_cannot_mount_its_cgroup_anew(delegated):
    manager, _ = delegated
    script = "for flags in -U -UC; do unshare $flags echo $flags 2>/dev/null; done"
    start_limited(manager, script, Limits(processes=9), sandbox=bare_sandbox())
    assert manager.finished() == "-U\n"


def test_only_the_trees_with_limits_are_frozen_while_the_unit_has_no_controllers(tmp_path):
    for name, most in (("1-a", "30"), ("1-b", "max")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "pids.max").write_text(most)
        (tmp_path / name / "cgroup.freeze").write_text("0")
    (tmp_path / "cgroup.subtree_control").write_text(ALL)
    reopen.reopen(tmp_path)
    assert [path.read_text() for path in sorted(tmp_path.glob("*/cgroup.freeze"))] == ["1", "0"]
    assert (tmp_path / "cgroup.subtree_control").read_text() == "-cpu -memory -pids"


def test_a_kill_by_the_kernel_has_memory_as_its_cause(delegated):
    manager, seat = delegated
    start_limited(manager, "exec sleep 3600", Limits(400 * MIB))
    (seat / "memory.events").write_text("oom 1\noom_kill 1\n")
    os.kill(manager.seat()["pid"], signal.SIGKILL)
    manager.finished()
    ended = manager.seat()["last_exit"]
    assert ended.get("cause") == "memory"
    assert "at 500MiB, over its ceiling of 400MiB" in ended["detail"]


def test_a_stop_ends_every_process_of_the_cgroup_and_waits_until_it_is_empty(delegated):
    manager, seat = delegated
    start_limited(manager, "exec sleep 3600", Limits())
    unmarked = subprocess.Popen(["sleep", "3600"])
    (seat / "cgroup.procs").write_text(f"{unmarked.pid}\n")
    (seat / "cgroup.events").write_text("populated 1\n")
    ended = manager.end()
    until(lambda: not alive(unmarked.pid))
    assert unmarked.wait() == -signal.SIGTERM
    until((seat / "cgroup.kill").read_text)
    assert manager.seat()["activity"] == "ending"
    (seat / "cgroup.events").write_text("populated 0\n")
    assert ended()["seat"]["activity"] == "gone"


def test_a_keeper_ends_and_removes_the_cgroups_of_its_home_that_nothing_tells_of(home, request):
    inode = home.root.stat().st_ino
    empty, stray, foreign = (home.root / "unit" / n for n in (f"{inode}-a", f"{inode}-b", "7-c"))
    for folder in (empty, stray, foreign):
        folder.mkdir(parents=True)
    left = subprocess.Popen(["sleep", "3600"])
    (stray / "cgroup.procs").write_text(f"{left.pid}\n")
    (stray / "cgroup.events").write_text("populated 1\n")
    request.getfixturevalue("delegated")
    until(lambda: not alive(left.pid))
    assert (empty.exists(), foreign.exists()) == (False, True)
