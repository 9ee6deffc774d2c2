"""The keeper shares work among seats, and leaves out what it can prove to be needless."""

import json
import os
import sys
from pathlib import Path

import pytest

from cotal_keeper import client
from smoke.rig.keepers import kill_both, kill_one, pair
from smoke.rig.processes import frozen, until

NOTE_SCANS = """
def marks(*arguments, real=marks, **options):
    open(__import__("sys").argv[1] + "/scanned", "w").close()
    return real(*arguments, **options)
"""
NOTE_WRITES = """
def flush(self, real=ClientConnection.flush):
    with open(__import__("sys").argv[1] + "/writes", "a") as file:
        print(self._unsent.count(b'"result":{}'), file=file)
    real(self)
ClientConnection.flush = flush
"""
NOTE_CONSOLES = """
def init(*arguments, real=Console.__init__):
    open(__import__("sys").argv[1] + "/console", "w").close()
    real(*arguments)
Console.__init__ = init
"""
SLOW_OUTBOX = """
def append(*arguments, real=Outbox.append):
    time.sleep(0.3)
    return real(*arguments)
Outbox.append = append
"""
# The leader outlives the stop signal, so only that signal can make the other process write.
NOTES_TERM = "trap 'touch termed; exit' TERM; touch ready; while :; do sleep 0.01; done"
DEAF = "import signal, subprocess, sys, threading; signal.signal(15, lambda *_: None)\n"
RELATIVES = {
    "child": "subprocess.run(['sh', '-c', sys.argv[1]])",
    "thread": "threading.Thread(target=subprocess.run, args=[['sh', '-c', sys.argv[1]]]).start()",
    "orphan": "subprocess.run(['sh', '-c', 'sh -c \"$0\" &', sys.argv[1]])",
}


def count_pidfds(pid):
    links = (os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())
    return sum("pidfd" in os.path.basename(link) for link in links)


def test_the_starts_that_arrive_together_are_answered_eight_to_a_write(start_copy):
    manager = start_copy(server=NOTE_WRITES)
    with frozen(pair(manager.home)["keeper"]):
        started = [
            manager.begin_start(["sleep", "3600"], alias=f"n{n}", restart="always")
            for n in range(20)
        ]
    assert [answer() for answer in started] == [{}] * 20
    counts = (manager.home.root / "writes").read_text().split()
    assert [count for count in counts if count != "0"] == ["8", "8", "4"]


def test_a_start_is_in_the_outbox_before_it_is_answered(start_copy):
    manager = start_copy(outbox=SLOW_OUTBOX)
    manager.start(["sleep", "3600"], restart="always")
    assert manager.events("a") == [("started", None)]
    manager.end()()
    assert [kind for kind, _ in manager.events("a")] == ["started", "exited"]


def test_a_childless_agent_is_ended_with_no_scan_even_beside_a_neighbours_daemon(start_copy):
    manager = start_copy(procfs=NOTE_SCANS)
    pair(manager.home)
    manager.start("(sleep 3600 &); touch ready; exec sleep 3600", alias="neighbour")
    until((manager.home.root / "ready").exists)
    manager.start(["sleep", "3600"])
    assert manager.end()()["seat"]["last_exit"]["signal"] == "SIGTERM"
    assert not (manager.home.root / "scanned").exists()
    manager.end("neighbour")()
    assert (manager.home.root / "scanned").exists()


@pytest.mark.parametrize("relative", RELATIVES)
def test_the_stop_signal_reaches_more_than_a_leader_that_only_seems_alone(manager, relative):
    pair(manager.home)
    script = f"{DEAF}{RELATIVES[relative]}\nopen('forked', 'w'); threading.Event().wait()"
    if relative == "child":
        script = f"open('forked', 'w'); {script}"
    manager.start([sys.executable, "-c", script, NOTES_TERM], grace_s=3600)
    until(lambda: all((manager.home.root / name).exists() for name in ("forked", "ready")))
    manager.end()
    until((manager.home.root / "termed").exists)


def test_an_end_is_recorded_in_place_and_outlasts_both_processes(manager):
    manager.start(["sleep", "3600"], restart="always")
    (record,) = manager.home.seats.iterdir()
    with record.open() as first:
        manager.end()()
        assert json.load(first)["seat"]["fate"] == "ended"
    kill_both(manager.home)
    client.start(manager.home)
    hello = manager.ask("hello")
    assert (hello["seats"][0]["fate"], hello["damaged"]) == ("ended", [])


@pytest.mark.parametrize("damage", [b"", b"x" * 4096], ids=["emptied", "overwritten"])
def test_a_damaged_record_is_written_anew_as_a_whole(manager, damage):
    manager.start(["sleep", "3600"], restart="always")
    (record,) = manager.home.seats.iterdir()
    record.write_bytes(damage)
    manager.end()()
    assert record.read_bytes().endswith(b"}\n")
    assert json.loads(record.read_bytes())["seat"]["fate"] == "ended"


def test_only_the_standby_holds_a_pidfd_of_the_keepers_own_child(manager):
    pids = pair(manager.home)
    for alias in "abc":
        manager.start(["sleep", "3600"], alias=alias)
    assert count_pidfds(pids["keeper"]) == 0
    until(lambda: count_pidfds(pids["standby"]) == 3)


def test_a_program_that_writes_plain_text_gets_no_console_even_in_the_next_keeper(start_copy):
    manager = start_copy(console=NOTE_CONSOLES)
    manager.start("echo plain; read line; echo $line")
    until(manager.output)
    kill_one(manager.home, "keeper")
    assert manager.seat()["output_at"] and not (manager.home.root / "console").exists()
    manager.type(b"typed", "1", enter=True)()
    assert manager.finished() == "plain\ntyped\n" and (manager.home.root / "console").exists()


def test_a_status_that_came_through_a_pipe_outlasts_the_keeper(manager):
    manager.start(r"printf '\033]7501;state=working\007'; exec sleep 3600")
    status = until(lambda: manager.seat().get("status"))
    kill_one(manager.home, "keeper")
    assert manager.seat().get("status") == status
