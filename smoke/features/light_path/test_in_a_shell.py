"""The frequent commands in a shell's pipes, and under Ctrl-C."""

import os
import signal
import subprocess
import sys

import pytest

from smoke.rig.both_paths import Seen, finish, start
from smoke.rig.processes import until
from smoke.rig.site import BIN

_CTRL_C_AT_AN_IMPORT = """
import signal, sys
def interrupt(event, details):
    if event == "import" and details[0] == "cotal.commands":
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
from cotal_cli.main import main
main()
"""


def counter(site, name, count):
    site.spawn(name, ["sh", "-c", f"seq {count}; exec sleep 3600"])
    until(lambda: site.output(name).endswith(f"{count}\n"))


def test_a_credential_from_a_pipe_serves_every_connection_of_a_command(fleet):
    """`--creds <(pass show fleet)` can be read only once, and a merge connects a second time."""
    counter(fleet, "a", 200000)
    fleet.spawn("b")
    creds = fleet.call("issue-creds", name="piped", role="admin")["text"].encode()
    line = ["logs", "a", "b", "--since", "1h", "--creds", "/dev/stdin"]
    seen = finish(start(fleet, line, light=True), creds)
    assert (seen.code, seen.stdout.count("\n"), seen.stderr) == (0, 200000, "")


@pytest.mark.parametrize("options", ["--since 1h", "-f", "-f -t", "-f --text"])
def test_logs_end_without_a_word_when_their_reader_has_left(fleet, options):
    fleet.spawn("quiet")
    counter(fleet, "talker", 50000)
    line = ["logs", "quiet", "talker", "-n", "50000", *options.split()]
    reading, writing = os.pipe()
    command = start(fleet, line, light=True, stdout=writing)
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert pipe.readline().endswith(b"talker | 1\n")
    assert finish(command) == Seen(1, "", "")


def test_ctrl_c_on_a_followed_log_reports_no_outage(fleet):
    fleet.spawn("ticker", ["sh", "-c", "while sleep 0.5; do echo tick; done"])
    fleet.spawn("quiet")
    command = start(fleet, ["logs", "-f", "--text", "-n", "0", "ticker", "quiet"], light=True)
    for _ in range(2):  # By the second line, a request for the quiet agent's output is waiting.
        assert command.stdout.readline() == b"ticker | tick\n"
    command.send_signal(signal.SIGINT)
    assert finish(command)._replace(stdout="") == Seen(130, "", "")


@pytest.mark.parametrize("command", ["ps", "up"])
def test_ctrl_c_while_a_command_loads_shows_no_traceback(site, command):
    argv = [sys.executable, "-c", _CTRL_C_AT_AN_IMPORT, command]
    done = subprocess.run(argv, env=site.env, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize("unbuffered", ["", "1"], ids=["buffered", "unbuffered"])
def test_output_that_cannot_be_written_is_an_error(fleet, options, unbuffered):
    env = fleet.env | {"PYTHONUNBUFFERED": unbuffered}
    with open("/dev/full", "w") as full:
        argv = [BIN / "cotal", "status", *options]
        seen = finish(subprocess.Popen(argv, env=env, stdout=full, stderr=subprocess.PIPE))
    assert seen.code == 1 and seen.stderr.startswith("error: No space left on device\n")
