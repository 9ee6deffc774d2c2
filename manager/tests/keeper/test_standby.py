"""How the standby behaves, and what stays true of exits and output when it has had to step in."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from cotal import files
from cotal_keeper import client, procfs
from cotal_keeper.protocol import Refused, SeatConfig
from smoke.rig.keepers import (
    AWAIT_GO,
    UID,
    Manager,
    copy_of_the_keeper,
    go,
    kill_both,
    kill_one,
    pair,
)
from smoke.rig.processes import alive, frozen, kill, until
from smoke.rig.sandboxes import bare_sandbox

OLD_KERNEL = "_PIDFD_GET_INFO = 0"
HELD_AFTER_FORK = """
import pathlib, sys, time

def take_keepers_lock(lock, real=take_keepers_lock, home=pathlib.Path(sys.argv[1])):
    while (home / "hold").exists():
        (home / "forked").touch()
        time.sleep(0.01)
    real(lock)
"""
ONLY_FORMAT_1 = "CONTAINED_FORMAT = FORMAT"


def exit_unseen(manager, reap):
    """Let the agent exit while the keeper is frozen, and have its parent reap it first."""
    pid = manager.seat()["pid"]
    with frozen(pair(manager.home)["keeper"]):
        go(manager.home)
        until(lambda: not alive(pid))
        if reap:
            os.waitpid(pid, 0)
        else:
            until(lambda: not psutil.pid_exists(pid))
    manager.finished()
    return manager.seat()["last_exit"]


def test_the_standby_passes_on_a_status_that_the_kernel_does_not_keep(start_copy):
    manager = start_copy(libc=OLD_KERNEL)
    manager.start(f"{AWAIT_GO}; kill -USR1 $$")
    kill_one(manager.home, "keeper")
    assert exit_unseen(manager, reap=False).get("signal") == "SIGUSR1"


@pytest.mark.parametrize("old_kernel", [False, True])
def test_an_agent_that_init_has_reaped_has_its_true_status_or_none(start_copy, old_kernel):
    manager = start_copy(libc=OLD_KERNEL * old_kernel)
    manager.start(f"{AWAIT_GO}; exit 3")
    for role in ("keeper", "standby"):
        kill_one(manager.home, role)
    last_exit = exit_unseen(manager, reap=True)
    kernel = tuple(map(int, os.uname().release.split(".")[:2]))
    if old_kernel or kernel < (6, 15):
        assert last_exit.keys() == {"at", "detail"} and "unknown" in last_exit["detail"]
    else:
        assert last_exit["code"] == 3


def test_a_zombie_that_nobody_reaps_gives_its_status(start_copy):
    manager = start_copy(libc=OLD_KERNEL)
    manager.start(f"{AWAIT_GO}; exit 3")
    for role in ("keeper", "standby"):
        kill_one(manager.home, role)
    go(manager.home)
    manager.finished()
    assert manager.seat()["last_exit"]["code"] == 3


def test_a_status_that_is_hidden_is_not_taken_for_success(reaper):
    """The kernel shows 0 to a reader that may not see the status."""
    if os.getuid() != 0:
        pytest.skip("this needs a second account")
    zombie = subprocess.Popen(["false"])
    until(lambda: not alive(zombie.pid))
    assert procfs.status_of_zombie(zombie.pid) == 1
    os.seteuid(65534)
    try:
        assert procfs.status_of_zombie(zombie.pid) is None
    finally:
        os.seteuid(0)


def test_a_pipe_that_is_not_being_read_still_takes_many_small_inputs(manager):
    manager.start(f"{AWAIT_GO}; exec cat")
    results = [manager.type(b"x", f"i{number}", enter=True)() for number in range(256)]
    assert {result["problem"] for result in results} == {None}


SMALL_NEW_PIPES = """
def pipe2(flags, real=os.pipe2):
    ends = real(flags)
    if __file__.startswith("/proc/"):
        fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, 4096)
    return ends
os.pipe2 = pipe2
"""


def test_output_is_whole_when_a_later_keeper_gets_only_small_pipes(start_copy):
    """That is what Linux gives an account that has many pipes, unless it is root."""
    manager = start_copy(staging=SMALL_NEW_PIPES)
    manager.start(f"{AWAIT_GO}; head -c 1000000 /dev/zero")
    kill_one(manager.home, "keeper")
    go(manager.home)
    assert len(manager.finished()) == 1_000_000


FORK_FAILS_AT_FIRST = """
def fork(real=os.fork, failures=[1, 2]):
    if sys.argv[0] == "-c" and failures and failures.pop():
        raise BlockingIOError(11, "Resource temporarily unavailable")
    return real()
os.fork = fork
"""


def test_a_standby_that_cannot_fork_waits_until_it_can(start_copy):
    manager = start_copy(standby=FORK_FAILS_AT_FIRST)
    manager.start(["sleep", "3600"], tty=True)
    pid = manager.seat()["pid"]
    kill_one(manager.home, "keeper")
    assert manager.seat()["pid"] == pid and alive(pid)
    assert "cannot start a keeper yet" in manager.home.own_log("keeper").read_text()


def test_an_exit_is_seen_once_the_keeper_has_descriptors_again(manager):
    manager.start(f"{AWAIT_GO}; exit 3")
    for role in ("keeper", "standby"):
        kill_one(manager.home, role)
    keeper, pid = pair(manager.home)["keeper"], manager.seat()["pid"]
    limits = resource.prlimit(keeper, resource.RLIMIT_NOFILE)
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, (3, limits[1]))
    go(manager.home)
    until(lambda: not alive(pid))
    manager.ask("ping")
    manager.ask("ping")
    resource.prlimit(keeper, resource.RLIMIT_NOFILE, limits)
    manager.finished()
    assert manager.seat()["last_exit"]["code"] == 3


def test_no_keeper_starts_afresh_while_only_the_standby_is_there(manager):
    manager.start(["sleep", "3600"])
    pid, pids = manager.seat()["pid"], pair(manager.home)
    with frozen(pids["standby"]):
        kill(pids["keeper"])
        assert files.lock_holder(manager.home.lock("keeper")) == pids["standby"]
        rival = client.start(manager.home)
        assert until(rival.poll) == 1
    assert manager.seat()["pid"] == pid and alive(pid)


@pytest.mark.slow
def test_a_frozen_standby_is_replaced_before_it_misses_anything(manager):
    standby = pair(manager.home)["standby"]
    with frozen(standby):
        for number in range(300):
            manager.start(["sleep", "3600"], alias=f"n{number}", restart="always")
    kill_one(manager.home, "keeper")
    assert not alive(standby) and len(manager.others()) == 300


def test_a_keeper_that_cannot_save_its_state_is_not_resumed_from_an_older_one(manager):
    keeper = pair(manager.home)["keeper"]
    limits = resource.prlimit(keeper, resource.RLIMIT_FSIZE)
    resource.prlimit(keeper, resource.RLIMIT_FSIZE, (4096, limits[1]))
    for number in range(5):
        manager.start(["sleep", "3600"], alias=f"n{number}")
    assert client.hello(manager.home, 30).standby_pid is None
    kill(keeper)
    assert [seat.fate for seat in client.hello(manager.home, 30).seats] == ["lost"] * 5


def test_a_killed_keeper_comes_back_as_the_same_code_whatever_is_on_disk(start_copy):
    manager = start_copy(protocol="FEATURES = ('copied',)")
    manager.start(["sleep", "3600"])
    pid = manager.seat()["pid"]
    shutil.rmtree(os.environ["PYTHONPATH"])
    for role in ("standby", "keeper"):
        kill_one(manager.home, role)
    assert (manager.ask("hello")["features"], manager.seat()["pid"]) == (["copied"], pid)


CRASH_ON_RESUME = """
def crash(*_):
    import sys, time
    with open(sys.argv[1] + "/tries", "a") as file:
        print(time.monotonic(), file=file)
    raise SystemExit("this state is beyond me")
if "COTAL_HANDOVER" in os.environ:
    Keeper.serve = crash
"""


def tries(home):
    path = home.root / "tries"
    return [float(line) for line in path.read_text().split()] if path.exists() else []


@pytest.mark.slow
def test_a_keeper_that_keeps_crashing_waits_ever_longer_and_takes_up_a_fix(start_copy):
    manager = start_copy(keeper=CRASH_ON_RESUME)
    manager.start(["sleep", "3600"])
    pid = manager.seat()["pid"]
    kill(pair(manager.home)["keeper"])
    moments = until(lambda: len(found := tries(manager.home)) >= 5 and found)
    assert moments[4] - moments[3] >= 1, "the pause doubles"
    shutil.rmtree(os.environ["PYTHONPATH"])
    assert manager.seat()["pid"] == pid and alive(pid)


def test_the_standby_of_a_keeper_that_keeps_crashing_can_be_stopped(start_copy):
    manager = start_copy(keeper=CRASH_ON_RESUME)
    manager.start(["sleep", "3600"])
    pids = pair(manager.home)
    kill(pids["keeper"])
    until(lambda: len(tries(manager.home)) >= 3)
    os.kill(pids["standby"], signal.SIGTERM)
    until(lambda: client.may_have_left_strays(manager.home))


@pytest.mark.parametrize(
    ("ending", "reason"), [("FORMAT = 0", "has format 1"), ("def (", "SyntaxError")]
)
def test_code_that_cannot_load_the_state_is_not_moved_to(
    manager, tmp_path, monkeypatch, ending, reason
):
    manager.start(["sleep", "3600"])
    before = manager.ask("hello")["build"], manager.seat()
    monkeypatch.setenv("PYTHONPATH", copy_of_the_keeper(tmp_path / "new", state=ending))
    refusal = None
    try:
        client.upgrade(manager.home, 30)
    except Refused as error:
        refusal = error
    assert reason in str(refusal)
    kill_one(manager.home, "keeper")
    assert (manager.ask("hello")["build"], manager.seat()) == before


@pytest.mark.parametrize("what", ["agent", "cleanup"])
def test_code_that_would_ignore_a_sandbox_is_not_moved_to_while_there_is_one(
    manager, tmp_path, monkeypatch, what
):
    program = replace(manager.program(AWAIT_GO), sandbox=bare_sandbox())
    if what == "agent":
        manager.ask("start", **SeatConfig("a", UID, "u", program, "always", 0, True, "").frame())
    else:
        cleaned = manager.send("clean", alias="a", uid=UID, program=program.frame(), timeout_s=60)
        manager.seat()
    client.upgrade(manager.home, 30)
    monkeypatch.setenv("PYTHONPATH", copy_of_the_keeper(tmp_path / "old", state=ONLY_FORMAT_1))
    refusal = None
    try:
        client.upgrade(manager.home, 30)
    except Refused as error:
        refusal = error
    assert "`sandbox`" in str(refusal)

    if what == "agent":
        manager.end()()
        manager.ask("forget", alias="a", uid=UID)
    else:
        go(manager.home)
        cleaned()
    client.upgrade(manager.home, 30)


NOTE_SYNCS = """
from cotal_keeper import procfs
def sync(self, seats, real=SeatRecords.sync):
    real(self, seats)
    with open(self._folder.parent / "syncs", "a") as file:
        print(len(seats), "synced,", len(procfs.own_children()), "running", file=file)
SeatRecords.sync = sync
"""


def test_a_job_starts_only_once_its_record_is_on_disk_and_one_sync_serves_many(start_copy):
    manager = start_copy(records=NOTE_SYNCS)
    with frozen(pair(manager.home)["keeper"]):
        started = [manager.begin_start(["sleep", "3600"], alias=f"n{n}") for n in range(20)]
    assert [answer() for answer in started] == [{}] * 20
    assert (manager.home.root / "syncs").exists()
    assert (manager.home.root / "syncs").read_text() == "20 synced, 0 running\n"


@pytest.mark.parametrize("before_boot", [True, False])
def test_a_record_that_a_power_cut_left_empty_is_no_damage(manager, before_boot):
    manager.start(["sleep", "3600"], restart="always")
    kill_both(manager.home)
    (record,) = manager.home.seats.iterdir()
    record.write_bytes(b"")
    os.utime(record, (0, psutil.boot_time() - 60 if before_boot else time.time()))
    client.start(manager.home)
    hello = manager.ask("hello")
    assert (hello["seats"][0]["fate"], bool(hello["damaged"])) == ("lost", not before_boot)


def test_a_keeper_that_is_full_of_agents_can_still_replace_its_standby(home):
    keeper = 'ulimit -n 200; exec "$0" -m cotal_keeper "$1"'
    subprocess.Popen(["sh", "-c", keeper, sys.executable, home.root])
    manager, started = Manager(home), []
    with pytest.raises(Refused, match="out of descriptors"):
        for alias in (f"n{number}" for number in range(100)):
            manager.start(["sleep", "3600"], alias=alias)
            started.append(alias)
    assert 40 <= len(started) <= (200 - 32) // 3
    for role in ("standby", "keeper"):
        kill_one(home, role)
    assert all(alive(manager.seat(alias)["pid"]) for alias in started)


def test_an_exit_keeps_its_status_if_a_new_standby_reaps_it_before_the_keeper_looks(start_copy):
    manager = start_copy(standby_link=HELD_AFTER_FORK)
    root, standby = manager.home.root, pair(manager.home)["standby"]
    manager.start(f"{AWAIT_GO}; exit 3")
    pid = manager.seat()["pid"]
    (root / "hold").touch()
    kill(standby)
    until((root / "forked").exists)
    go(manager.home)
    until(lambda: not psutil.pid_exists(pid))
    (root / "hold").unlink()
    manager.finished()
    assert manager.seat()["last_exit"]["code"] == 3
