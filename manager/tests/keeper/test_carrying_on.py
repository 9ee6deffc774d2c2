"""What a keeper carries on with after the last one was killed: timers, probes and stops."""

import os
import signal
import sys
import time

import pytest

from cotal import files
from cotal_keeper import client
from cotal_keeper.protocol import ProbeConfig, Refused
from smoke.rig.keepers import (
    AWAIT_GO,
    UID,
    Manager,
    go,
    kill_one,
    pair,
)
from smoke.rig.processes import alive, frozen, kill, until


def test_the_backoff_and_the_restart_limit_carry_on(manager):
    manager.start("exit 1", restart="always", max_restarts=4, restart_window_s=3600)
    before = until(lambda: (seat := manager.seat())["restarts"] >= 3 and seat)
    kill_one(manager.home, "keeper")
    manager.finished()
    assert "restart limit of 4" in manager.seat()["problem"]
    assert manager.events("a") == [("started", None), ("exited", 1)] * 5
    assert manager.seat()["last_exit"]["at"] >= before.get("next_start_at", 0)


def keep_killing_until(manager, condition):
    """Kill so often that a timer which began anew with each keeper would never be due."""

    def killed_again():
        kill_one(manager.home, "keeper")
        return condition()

    until(killed_again)


def test_a_deadline_and_then_a_grace_run_out_however_often_the_keeper_dies(manager):
    manager.start("trap 'echo TERM' TERM; while :; do sleep 0.05; done", grace_s=1, deadline_s=1)
    keep_killing_until(manager, lambda: manager.seat()["activity"] == "gone")
    last_exit = manager.seat()["last_exit"]
    assert (last_exit["cause"], last_exit["signal"]) == ("deadline", "SIGKILL")


def test_a_stop_that_is_under_way_finishes_with_no_second_signal(manager):
    manager.start(f"trap 'echo TERM' TERM; echo up; {AWAIT_GO} 2>/dev/null; exit 4", grace_s=3600)
    until(manager.output)
    manager.end()
    until(lambda: "TERM" in manager.output() and manager.seat())
    for role in ("keeper", "standby", "keeper"):
        kill_one(manager.home, role)
    go(manager.home)
    until(lambda: client.hello(manager.home, 30).seats[0].activity == "gone")
    assert (manager.output(), manager.seat()["last_exit"]["code"]) == ("up\nTERM\n", 4)


def test_liveness_failures_are_counted_across_keepers(manager):
    probe = ProbeConfig("tcp", 1, port=0, every_s=0.6, failures=3)
    manager.start(["sleep", "3600"], liveness=probe)
    keep_killing_until(manager, lambda: manager.seat()["activity"] == "gone")
    assert manager.seat()["last_exit"]["cause"] == "liveness"


@pytest.mark.slow
def test_a_stall_and_an_overdue_probe_are_noticed_across_keepers(manager):
    probe = ProbeConfig("command", 1, argv=["test", "-e", "go"])
    manager.start(["sleep", "3600"], probe=probe, stalled_after_s=1)
    keep_killing_until(manager, lambda: (s := manager.seat())["overdue"] and "conditions" in s)
    go(manager.home)
    until(lambda: manager.seat()["ready"])


def test_a_log_pattern_that_a_hand_over_splits_is_found(manager):
    probe = ProbeConfig("log", 3600, text="now ready")
    manager.start(f"printf 'now re'; {AWAIT_GO}; echo ady; exec sleep 3600", probe=probe)
    until(lambda: "output_at" in manager.seat())
    kill_one(manager.home, "keeper")
    go(manager.home)
    until(lambda: manager.seat()["ready"])


def test_a_memory_ceiling_holds_after_a_hand_over(manager):
    grow = f"{sys.executable} -c 'import time; x = b\"x\" * 80_000_000; time.sleep(3600)'"
    manager.start(f"{AWAIT_GO}; {grow}", max_memory_bytes=40_000_000)
    kill_one(manager.home, "keeper")
    go(manager.home)
    manager.finished()
    assert manager.seat()["last_exit"]["cause"] == "memory"


def test_a_cleanup_carries_on_and_is_not_run_again_once_it_has_succeeded(manager):
    script = f"echo began; {AWAIT_GO}; echo ended"
    done = manager.clean(script)
    until(manager.output)
    kill_one(manager.home, "keeper")
    go(manager.home)
    until(lambda: not manager.others())
    kill_one(manager.home, "keeper")
    assert (done(), manager.clean(script)(), manager.output()) == ({}, {}, "began\nended\n")


def test_old_epochs_and_ended_lifecycles_are_still_refused(manager):
    manager.end()()
    newer = Manager(manager.home, epoch=2)
    kill_one(manager.home, "keeper")
    with pytest.raises(Refused, match="obeys epoch 2"):
        Manager(manager.home, epoch=1)
    with pytest.raises(Refused, match="already been ended"):
        newer.start("true")


def test_a_screen_keeps_its_size_its_keyframe_and_its_last_output(manager):
    manager.start(f"printf one; {AWAIT_GO}; printf two", tty=True)
    until(manager.output)
    manager.ask("resize", alias="a", size=[30, 100])
    rendered = {"matches": {"blocked": "one"}, "answers": [], "size": [30, 100], "offset": 3}
    manager.ask("rendered", alias="a", process=f"{UID}.0", keyframe="S0VZ", **rendered)
    before = manager.ask("tape", alias="a"), manager.seat()
    kill_one(manager.home, "keeper")
    assert (manager.ask("tape", alias="a"), manager.seat()) == before
    go(manager.home)
    manager.finished()
    kill_one(manager.home, "keeper")
    assert manager.terminal_output() == b"two"


@pytest.mark.slow
def test_what_exited_in_time_while_no_keeper_served_has_not_missed_its_deadline(manager):
    pids, began = pair(manager.home), time.monotonic()
    manager.start(AWAIT_GO, deadline_s=3)
    pid = manager.seat()["pid"]
    with frozen(pids["standby"]):
        kill(pids["keeper"])
        go(manager.home)
        until(lambda: not alive(pid) and time.monotonic() > began + 3.5)
    manager.finished()
    assert manager.seat()["last_exit"].keys() == {"at", "code"}


@pytest.mark.slow
def test_what_became_ready_in_time_while_no_keeper_served_is_not_called_late(manager):
    pids = pair(manager.home)
    script = f"{AWAIT_GO}; echo ready; touch said; exec sleep 3600"
    manager.start(script, probe=ProbeConfig("log", 5, text="ready"))
    began = time.monotonic()
    with frozen(pids["standby"]):
        kill(pids["keeper"])
        go(manager.home)
        until(lambda: (manager.home.root / "said").exists() and time.monotonic() > began + 5)
    until(lambda: manager.seat()["ready"])
    assert manager.events("a") == [("started", None)]


def test_a_shutdown_that_is_under_way_finishes(manager):
    manager.start(f"trap 'echo TERM' TERM; echo up; {AWAIT_GO} 2>/dev/null", grace_s=3600)
    until(manager.output)
    os.kill(pair(manager.home)["keeper"], signal.SIGTERM)
    until(lambda: "TERM" in manager.output())
    kill_one(manager.home, "keeper")
    assert client.hello(manager.home, 30).halting
    go(manager.home)
    until(lambda: files.lock_holder(manager.home.lock("keeper")) is None)
    assert manager.home.keeper_halted.exists()
