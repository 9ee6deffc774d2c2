"""Ctrl-Z leaves no program waiting for a shell, and a deliberate stop is shown and respected."""

import os
import signal
import sys

import psutil
import pytest

from cotal_keeper.protocol import Seat
from cotal_keeper.view import facts_of
from smoke.rig.keepers import UID, kill_one
from smoke.rig.processes import until

# It suspends itself as the real programs do: it leaves raw mode, signals, and awaits SIGCONT.
PROGRAM = r"""
import os, signal, sys, termios, tty
cooked = termios.tcgetattr(0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
tty.setraw(0, termios.TCSANOW)
os.write(1, b"\x1b]7501;state=working\aready")
while keys := os.read(0, 100):
    if keys == b"x":
        os.write(1, b" got")
        continue
    if sys.argv[1] == "SIGTSTP":
        termios.tcsetattr(0, termios.TCSANOW, cooked)
    os.kill(0, signal.Signals[sys.argv[1]])
    signal.sigwait([signal.SIGCONT])
    tty.setraw(0, termios.TCSANOW)
    os.write(1, b" back")
"""
LAUNCHER = ["sh", "-c", 'trap : TERM; "$@"; exit $?', "launcher"]


def start(manager, how="SIGTSTP", launcher=(), **options):
    argv = [*launcher, sys.executable, "-S", "-c", PROGRAM, how]
    manager.start(argv, tty=True, grace_s=3600, **options)
    until(lambda: manager.output().endswith("ready"))
    return psutil.Process(manager.seat()["pid"])


def send(manager, name):
    manager.ask("signal", alias="a", uid=UID, signal=name, signal_id=os.urandom(4).hex())


def shown(manager):
    facts = facts_of(Seat.parse(manager.seat()))
    return facts["note"], facts["activity"] and facts["activity"]["state"]


SUSPENDED = ("suspended; `cotal signal a SIGCONT` continues it", None)


@pytest.mark.parametrize(
    ("how", "launcher", "key"),
    [
        ("SIGTSTP", (), b"\x1a"),
        ("SIGTSTP", LAUNCHER, b"\x1b[122;5u"),
        ("SIGSTOP", (), b"\x1b[27;5;122~"),
        ("SIGSTOP", LAUNCHER, b"\x1a"),
    ],
    ids=["byte", "kitty", "xterm", "group"],
)
def test_a_program_is_continued_after_ctrl_z(manager, how, launcher, key):
    start(manager, how, launcher)
    manager.type(key, "suspend")()
    until(lambda: manager.output().endswith("back"))
    manager.type(b"x", "more")()
    until(lambda: manager.output().endswith("back got"))
    until(lambda: shown(manager) == (None, "working"))


def test_a_program_has_no_activity_until_it_is_back(manager):
    report = r"printf '\033]7501;state=idle\007'"
    manager.start(f"stty raw; {report}; head -c1; stty -raw; read line; stty raw; cat", tty=True)
    until(lambda: shown(manager) == (None, "idle"))
    manager.type(b"\x1a", "suspend")()
    until(lambda: shown(manager) == (None, None))
    manager.type(b"\n", "go on")()
    until(lambda: shown(manager) == (None, "idle"))


def test_an_operators_stop_is_shown_and_lasts_through_ctrl_z_and_a_new_keeper(manager, home):
    process = start(manager, launcher=LAUNCHER, full_screen=True)
    send(manager, "SIGSTOP")
    until(lambda: shown(manager) == SUSPENDED)
    manager.type(b"\x1a", "suspend")()
    kill_one(home, "keeper")
    assert shown(manager) == SUSPENDED
    assert {each.status() for each in [process, *process.children()]} == {psutil.STATUS_STOPPED}
    process.send_signal(signal.SIGCONT)
    until(lambda: shown(manager) == (None, "working"))
    send(manager, "SIGSTOP")
    until(lambda: shown(manager) == SUSPENDED)


def test_a_stop_just_after_ctrl_z_is_not_undone(manager):
    manager.start("exec sleep 3600", tty=True)
    manager.type(b"\x1a", "suspend")()
    send(manager, "SIGSTOP")
    until(lambda: "suspended" in manager.seat())


def test_a_stop_from_outside_is_shown(manager):
    process = start(manager)
    process.suspend()
    until(lambda: shown(manager) == SUSPENDED)
    send(manager, "SIGCONT")
    until(lambda: shown(manager) == (None, "working"))


@pytest.mark.parametrize("main_only", [False, True])
def test_a_suspended_agent_ends_by_its_stop_signal(manager, main_only):
    launcher = ["sh", "-c", 'exec 3<&0; "$@" <&3 & trap "kill $!; wait $!; exit" TERM; wait', "sh"]
    start(manager, launcher=launcher, full_screen=True, main_only=main_only)
    send(manager, "SIGSTOP")
    until(lambda: shown(manager) == SUSPENDED)
    manager.end()
    manager.finished()
    assert "signal" not in manager.seat()["last_exit"]
