"""However `cotal exec` is cut short, nothing of the command is left, and all are told the truth."""

import signal
import subprocess

import psutil
import pytest

from smoke.rig.processes import alive, frozen, kill, until
from smoke.rig.site import BIN

# The child leaves the command's session and loses its parent, as a daemon does.
TREE = "(setsid sleep 600 & echo $! $$ > pids.new); mv pids.new pids; "


class Caller:
    def __init__(self, site, script="exec sleep 600", *flags):
        site.spawn("a")
        self.site = site
        argv = [BIN / "cotal", "exec", "a", *flags, "--", "sh", "-c", TREE + script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(argv, env=site.env, text=True, **pipes)
        until(site.flag("pids").exists)
        self.pids = list(map(int, site.flag("pids").read_text().split()))

    def outcome(self):
        until(lambda: self.process.poll() is not None, "`cotal exec` exits")
        out, err = self.process.communicate()
        assert "Traceback" not in err, err
        return self.process.returncode, out, err

    def is_gone(self):
        return not any(map(alive, self.pids))

    def recorded(self):
        def ended():
            return [e for e in self.site.history("a") if e["kind"] == "exec-ended"]

        (event,) = until(ended)
        return event.get("signal", event.get("code")), event.get("cause")


def test_what_a_finished_command_leaves_behind_is_ended(fleet):
    caller = Caller(fleet, "echo done")
    assert caller.outcome() == (0, "done\n", "") and caller.is_gone()
    assert caller.recorded() == (0, None)


def test_a_signal_reaches_the_command_and_a_second_one_kills_it(fleet):
    caller = Caller(fleet, "trap 'echo caught' TERM; echo set; while :; do sleep 1; done")
    assert caller.process.stdout.readline() == "set\n"
    caller.process.terminate()
    assert caller.process.stdout.readline() == "caught\n"
    caller.process.terminate()
    assert caller.outcome()[0] == 137 and caller.is_gone()
    assert caller.recorded() == ("SIGKILL", "interrupted")


@pytest.mark.slow
def test_a_time_out_ends_even_a_command_that_ignores_signals(fleet):
    caller = Caller(fleet, "trap '' TERM; exec sleep 600", "--timeout", "5")
    code, _, err = caller.outcome()
    assert (code, "has been ended" in err, caller.is_gone()) == (3, True, True)
    assert caller.recorded() == ("SIGKILL", "interrupted")


def test_a_stopping_manager_ends_the_command_and_says_so(fleet):
    caller = Caller(fleet, "echo up; exec sleep 600")
    assert caller.process.stdout.readline() == "up\n"
    fleet.manager.terminate()
    code, _, err = caller.outcome()
    assert (code, "is stopping" in err, caller.is_gone()) == (3, True, True)
    assert fleet.manager.wait() == 0
    fleet.start()
    assert caller.recorded() == ("SIGTERM", "manager-stopped")


def test_a_killed_manager_leaves_no_command_and_the_next_does_not_run_it_again(fleet):
    caller = Caller(fleet)
    fleet.kill_manager()
    until(caller.is_gone)
    fleet.start()
    code, _, err = caller.outcome()
    assert (code, "has been restarted" in err, "outcome is unknown" in err) == (3, True, True)
    assert caller.recorded() == ("SIGTERM", "manager-lost")
    assert fleet.kinds("a").count("exec-started") == 1


def test_a_command_is_killed_if_its_supervisor_is(fleet):
    caller = Caller(fleet, "echo up; exec sleep 600")
    assert caller.process.stdout.readline() == "up\n"
    kill(psutil.Process(caller.pids[1]).ppid())
    code, _, err = caller.outcome()
    assert (code, "supervised" in err) == (3, True)
    until(caller.is_gone)
    assert caller.recorded() == (None, "supervisor-lost")


@pytest.mark.slow
def test_a_caller_that_vanishes_loses_its_command_but_one_that_only_waits_does_not(fleet):
    fleet.spawn("b")
    argv = [BIN / "cotal", "exec", "b", "-n", "--", "head", "-c", "5000000", "/dev/zero"]
    unread = subprocess.Popen(argv, env=fleet.env, stdout=subprocess.PIPE, bufsize=0)
    assert unread.stdout.read(1)
    caller = Caller(fleet)
    with frozen(caller.process.pid):
        until(caller.is_gone)
        assert caller.recorded() == ("SIGTERM", "caller-lost")
    code, _, err = caller.outcome()
    assert (code, "heard nothing from this caller" in err) == (3, True)
    assert (len(unread.communicate(timeout=60)[0]), unread.returncode) == (4_999_999, 0)


@pytest.mark.slow
def test_a_stream_goes_on_exactly_after_the_broker_is_killed(fleet):
    fleet.spawn("a")
    lines = b"".join(b"%d\n" % number for number in range(1_000_000))
    received, broker = bytearray(), fleet.pid("broker")

    async def take(data):
        if len(received) > len(lines) // 3 and alive(broker):
            psutil.Process(broker).send_signal(signal.SIGKILL)
        received.extend(data)

    done = fleet.run(fleet.client.exec("a", ["cat"], stdin=lines, stdout=take))
    assert (done.code, received == lines, alive(broker)) == (0, True, False)
