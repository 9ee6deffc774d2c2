"""A real keeper, through its socket."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal_keeper import client, framing, procfs
from cotal_keeper.protocol import Refused
from cotal_keeper.restarts import backoff_s
from smoke.rig.keepers import UID, Manager, kill_both, kill_one
from smoke.rig.processes import alive, until


def code_of(call, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return caught.value.code


def test_a_terminal_is_a_controlling_one_with_a_size(manager):
    manager.start("stty size; echo via-tty > /dev/tty; test -t 0 -a -t 1 -a -t 2", tty=True)
    assert manager.finished() == "24 80\nvia-tty\n"
    assert manager.seat()["last_exit"]["code"] == 0


@pytest.mark.parametrize("killed", [[], ["keeper", "standby", "keeper"]])
def test_an_agent_inherits_no_descriptor_limit_or_ignored_signal_of_the_keepers(home, killed):
    keeper = 'ulimit -Sn 64; trap "" USR1; exec "$0" -m cotal_keeper "$1"'
    subprocess.Popen(["sh", "-c", keeper, sys.executable, home.root])
    manager = Manager(home)
    for number in range(40):
        manager.start(["sleep", "3600"], alias=f"n{number}", uid=f"{number:x}".ljust(32, "e"))
    for role in killed:
        kill_one(home, role)
    manager.start("ulimit -Sn; grep -E 'Sig(Ign|Blk)' /proc/self/status; exec ls /proc/self/fd")
    limit, _, blocked, _, ignored, *descriptors = manager.finished().split()
    reserved_by_glibc = 0b11 << 31
    assert (limit, int(blocked, 16), int(ignored, 16) & ~reserved_by_glibc) == ("64", 0, 0)
    assert descriptors == ["0", "1", "2", "3"]


FAMILY = """
import ctypes, os, resource, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def child(change, orphan=False):
    if os.fork() == 0:
        if orphan and os.fork():
            os._exit(0)
        change()
        os.write(1, b"+")
        time.sleep(3600)
child(lambda: None)
child(os.setsid)
child(os.setsid, orphan=True)
bare = ["sh", "-c", "printf +; exec sleep 3600"]
child(lambda: (os.setsid(), os.execve("/bin/sh", bare, {})), orphan=True)
child(lambda: (os.setsid(), ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)), orphan=True)
child(lambda: (os.setsid(), resource.setrlimit(10, (-1, -1))))
signal.signal(signal.SIGTERM, signal.SIG_DFL)
time.sleep(3600)
"""


@pytest.mark.parametrize("dies", ["nothing", "keeper", "standby", "both"])
def test_ending_a_seat_ends_every_kind_of_descendant_and_no_neighbour(manager, dies):
    bystander = subprocess.Popen(["sleep", "3600"])
    manager.start([sys.executable, "-c", FAMILY])
    until(lambda: manager.output() == "++++++")
    if dies == "both":
        kill_both(manager.home)
        client.start(manager.home)
    elif dies != "nothing":
        kill_one(manager.home, dies)
    manager.start(["sleep", "3600"], alias="neighbour", uid="2" * 32)
    assert manager.end()()["seat"]["activity"] == "gone"
    assert {p.pid for p in manager.others()} == {bystander.pid, manager.seat("neighbour")["pid"]}


def test_a_tree_that_keeps_moving_to_new_pids_is_still_ended(manager):
    hop = "import os, signal\nsignal.signal(15, signal.SIG_IGN)\nos.write(1, b'+')\n"
    hop += (
        "for _ in range(20000):\n    os.fork() and os._exit(0)\n    os.setsid()\nprint('escaped')"
    )
    manager.start([sys.executable, "-c", hop], grace_s=0)
    assert (manager.finished(), manager.others()) == ("+", [])


def test_the_grace_is_given_and_a_slow_stop_delays_no_other(manager):
    on_term = "until [ -e go ]; do sleep 0.02; done; echo bye; exit 5"
    manager.start(f"trap '{on_term}' TERM; sleep 3600 & echo hi; wait", grace_s=3600)
    manager.start(["yes"], alias="flood", uid="2" * 32)
    until(manager.output)
    slow_end = manager.end()
    manager.start(["sleep", "3600"], alias="quick", uid="3" * 32, grace_s=3600)
    assert manager.end("quick", "3" * 32)()["seat"]["last_exit"]["signal"] == "SIGTERM"
    (manager.home.root / "go").touch()
    assert (slow_end()["seat"]["last_exit"]["code"], manager.output()) == (5, "hi\nbye\n")


def test_a_process_that_merely_has_the_same_pid_is_not_signalled(reaper):
    innocent = subprocess.Popen(["sleep", "3600"])
    present = procfs.look_up(innocent.pid)
    procfs.send(present._replace(birth=present.birth - 1), signal.SIGKILL)
    procfs.send(present, signal.SIGTERM)
    assert innocent.wait() == -signal.SIGTERM


def test_a_restart_waits_until_the_last_runs_leftovers_are_gone(manager):
    script = "trap '' TERM; exec 9>lock; flock -n 9 || echo overlap; sleep 3600 & echo ran"
    manager.start(script, restart="always")
    until(lambda: manager.output().count("ran") >= 3)
    assert "overlap" not in manager.output()


def test_backoff_starts_at_once_doubles_and_is_capped():
    assert [backoff_s(n, 0) for n in (0, 1, 2, 3, 8, 10**9)] == [0, 0.25, 0.5, 1, 30, 30]
    assert backoff_s(10**9, 1) == 15


def test_an_unwritable_log_never_blocks_the_agent(manager):
    manager.home.logs.mkdir()
    os.mkfifo(manager.home.agent_log("a"))
    manager.start("head -c 5000000 /dev/zero")
    assert (
        until(lambda: (seat := manager.seat())["activity"] == "gone" and seat)["dropped_bytes"]
        == 5_000_000
    )


def test_a_late_start_cannot_land_after_an_end(manager):
    assert manager.end()() == {"seat": None}
    assert code_of(manager.start, "sleep 3600") == "ended"
    assert manager.others() == []


def test_an_older_epoch_is_refused_once_a_newer_one_has_spoken(manager):
    Manager(manager.home, epoch=2)
    assert code_of(manager.start, "sleep 3600") == "stale-epoch"
    assert code_of(Manager, manager.home, epoch=1) == "stale-epoch"
    assert code_of(client.ask, manager.home, 30, op="end", alias="a", uid=UID) == "stale-epoch"


def test_an_alias_has_one_seat_and_a_repeated_start_is_harmless(manager):
    manager.start(["sleep", "3600"])
    manager.start(["sleep", "3600"])
    assert code_of(manager.start, ["sleep", "3600"], uid="2" * 32) == "occupied"
    assert code_of(manager.ask, "forget", alias="a", uid=UID) == "occupied"
    assert manager.end(uid="2" * 32)() == {"seat": None}
    assert len(manager.others()) == 1


def test_cleanup_runs_once_for_all_who_ask_meanwhile(manager):
    script = "echo ran; until [ -e go ]; do sleep 0.02; done"
    waiting = [manager.clean(script), manager.clean(script)]
    manager.ask("ping")
    (manager.home.root / "go").touch()
    assert ([answer() for answer in waiting], manager.output()) == ([{}, {}], "ran\n")


def test_a_cleanup_that_times_out_is_ended_whole(manager):
    with pytest.raises(Refused, match="timed out after 300ms"):
        manager.clean("trap '' TERM; setsid sleep 3600 & sleep 3600", timeout_s=0.3)()
    assert manager.others() == []


def test_a_timer_beyond_what_epoll_takes_does_not_end_the_keeper(manager):
    manager.clean("true", timeout_s=365 * 86400)()
    manager.start("echo alive", alias="b")
    assert manager.finished("b") == "alive\n"


def test_a_cleanup_whose_directory_is_gone_runs_in_an_empty_one(manager):
    manager.clean("ls -A; pwd", cwd="/no/such")()
    assert manager.output() == f"{manager.home.run}/empty\n"


def test_junk_on_the_socket_harms_nothing(manager):
    manager.start(["sleep", "3600"])
    for fields in ({"op": "nonsense"}, {"op": "seat", "alias": "../x"}, {"op": ["end"]}):
        assert code_of(client.ask, manager.home, 30, **fields) == "bad-request"
    with pytest.raises(ConnectionError):
        client.ask(manager.home, 30, op="ping", padding="x" * framing.MAX_REQUEST_BYTES)
    assert alive(manager.seat()["pid"])


def test_the_keeper_has_one_thread_and_imports_nothing_beyond_the_standard_library(manager):
    assert psutil.Process(manager.ask("hello")["pid"]).num_threads() == 1
    probe = "import sys; before = set(sys.modules); import cotal_keeper.__main__; "
    probe += (
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert set(subprocess.check_output([sys.executable, "-c", probe]).split()) == {
        b"cotal",
        b"cotal_keeper",
    }


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(
    st.lists(st.dictionaries(st.text(), json_values, max_size=3), max_size=4), st.integers(1, 50)
)
def test_frames_survive_any_splitting(frames, size):
    stream, decoder = b"".join(map(framing.encode, frames)), framing.Decoder(1 << 20)
    pieces = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [frame for piece in pieces for frame in decoder.feed(piece)] == frames


@given(st.lists(st.binary(max_size=30) | st.sampled_from([b"\n", b"{}", b"[" * 2000, b"1"])))
def test_any_bytes_give_frames_or_a_bad_frame(pieces):
    decoder = framing.Decoder(4096)
    try:
        frames = [frame for piece in pieces for frame in decoder.feed(piece)]
    except framing.BadFrame:
        return
    assert all(isinstance(frame, dict) for frame in frames)
    assert len(frames) == b"".join(pieces).count(b"\n")


def test_a_question_is_answered_once_however_often_it_is_rendered(manager):
    manager.start(r"stty raw -echo; printf '\033[6n'; exec cat", tty=True)
    until(manager.output)
    process = manager.ask("tape", alias="a")["process"]
    for answers in ([[4, "once"]], [[4, "once"], [5, "!"]]):
        manager.ask("rendered", alias="a", process=process, matches={}, answers=answers)
    assert until(lambda: "!" in manager.output() and manager.output()) == "\x1b[6nonce!"
