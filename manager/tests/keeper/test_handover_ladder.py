"""The crash ladder of the keeper and its standby: one of them is killed at each of their steps.

Every row takes agents through their whole lives, a hand-over in each direction and an upgrade.
"""

import fcntl
import os
import re
import time
from dataclasses import replace

import psutil
import pytest

from cotal_keeper import client, log_times, logs
from cotal_keeper.protocol import ProcessConfig, Refused, SeatConfig
from smoke.rig import keepers, services
from smoke.rig.keepers import UID, Manager, kill_one, pair
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import descendants, kill, reap_zombies, until
from smoke.rig.reporter import Reporter
from smoke.rig.resumable import Resumable
from smoke.rig.sandboxes import bare_sandbox

BOTH = ("before", "after")
WORK = [
    "write-record",
    "sync-records",
    "hold-streams",
    "spawn",
    "hold-pidfd",
    "record-event",
    "note-exit",
    "release-pidfd",
    "release-streams",
    "signal",
    "finish-cleanup",
    "remove-record",
]
STREAMS = ["stage-output", "copy-output", "log-output", "stage-input", "write-input", "clear-stage"]
TYPED = b"".join(b"%d\n" % number for number in range(1200))
# It notes each start, echoes its input, and notes each SIGTERM. It exits once told to.
SUBJECT = """
echo start >> starts; stty raw -echo 2>/dev/null; trap 'echo TERM >> terms' TERM; echo ready
exec 3<&0; cat <&3 & until [ -e go ]; do sleep 0.01; done; exit 5
"""


@pytest.fixture(scope="module")
def wired_path(tmp_path_factory):
    return keepers.wired_copy(tmp_path_factory.mktemp("wired"))


class Row:
    def __init__(self, home):
        self.home = home
        client.start(home)
        self.manager = Manager(home)
        pair(home)
        self._armed = None

    def arm(self, step, when, victim="itself"):
        self._armed = self.home.root / f"armed.{step}.{when}.{victim}"
        self._armed.touch()

    def await_kill(self):
        try:
            until(lambda: not self._armed.exists())
        except AssertionError:
            raise NotMeasured("the step was never reached") from None
        pair(self.home)

    def start_subject(self, tty):
        self.manager.start(SUBJECT, tty=tty, grace_s=3600)
        until(self.manager.output)
        return self.manager.seat()["pid"]

    def check_streams(self, tty):
        """Check that input arrives once, and that the log and the screen have its echo once."""
        manager, expected = self.manager, b"ready\n" + TYPED + b"end"
        assert manager.type(TYPED, "first")()["written"] == len(TYPED)
        manager.type(b"end", "second")()
        until(lambda: manager.output().endswith("end"))
        assert manager.output().encode() == expected
        assert not tty or manager.terminal_output() == expected
        self.check_that_all_output_has_times()

    def check_that_all_output_has_times(self):
        chunk, times = logs.Chunk(b"", "0:0", 1), []
        while chunk.remaining_bytes:
            chunk = logs.read(self.home.agent_log("a"), chunk.cursor, timed=True)
            times += [at_ms for _, at_ms in chunk.times]
        assert times and None not in times and times == sorted(times)

    def check_the_rest_of_its_life(self, pid):
        manager, root = self.manager, self.home.root
        assert manager.seat()["pid"] == pid
        ended = manager.end()
        until((root / "terms").exists)
        (root / "go").touch()
        manager.finished()
        assert ended()["seat"]["last_exit"]["code"] == 5
        manager.clean("echo cleanup >> cleanups")()
        manager.ask("forget", alias="a", uid=UID)
        counts = [(root / name).read_text().count("\n") for name in ("starts", "cleanups")]
        assert counts == [1, 1]
        assert manager.events("a") == [("started", None), ("exited", 5)]
        assert (manager.seat(), list(self.home.seats.glob("a.*"))) == (None, [])

    def check_that_nothing_is_left(self):
        assert self.manager.others() == []
        for role, pid in pair(self.home).items():
            until(lambda pid=pid: not _agents_descriptors(pid), f"the {role} holds no pidfd")


def _agents_descriptors(pid):
    try:
        links = [os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")]
    except FileNotFoundError:
        return True
    return [link for link in links if re.match("anon_inode:.pidfd|pidfd:|/dev/pt", link)]


@pytest.fixture
def row(home, wired_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", wired_path)
    return Row(home)


@pytest.mark.slow_except(step="spawn", when="after", victim="itself")
@pytest.mark.parametrize(("when", "victim"), [*((w, "itself") for w in BOTH), ("after", "parent")])
@pytest.mark.parametrize("step", WORK)
def test_a_seats_life(row, step, when, victim):
    row.arm(step, when, victim)
    row.check_the_rest_of_its_life(row.start_subject(tty=True))
    row.await_kill()
    row.check_that_nothing_is_left()


@pytest.mark.slow_except(when="after")
@pytest.mark.parametrize("when", BOTH)
def test_an_end_that_is_recorded_in_place(row, when):
    pid = row.start_subject(tty=False)
    row.arm("rewrite-sector", when)
    row.manager.end()
    row.await_kill()
    row.check_the_rest_of_its_life(pid)
    row.check_that_nothing_is_left()


@pytest.mark.slow_except(step="record-event", when="after")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["write-record", "spawn", "hold-pidfd", "record-event"])
def test_a_group_of_starts(row, step, when):
    manager, aliases = row.manager, [f"n{number}" for number in range(20)]
    row.arm(step, when)
    with keepers.frozen(pair(row.home)["keeper"]):
        script = "echo ran; exec sleep 3600"
        started = [manager.begin_start(script, alias=each, restart="always") for each in aliases]
    assert [answer() for answer in started] == [{}] * len(aliases)
    row.await_kill()
    until(lambda: all(map(manager.output, aliases)))
    assert len(manager.others()) == len(list(row.home.seats.iterdir())) == len(aliases)
    for alias in aliases:
        assert (manager.output(alias), manager.events(alias)) == ("ran\n", [("started", None)])


@pytest.mark.slow_except(when="after")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("what", ["job", "restart", "cleanup"])
def test_a_process_that_exits_as_soon_as_it_has_started_runs_once(row, what, when):
    manager, run = row.manager, "echo ran >> runs; echo ran"
    if what == "restart":
        first = "[ -e go ] || { touch waiting; until [ -e go ]; do sleep 0.01; done; exit 1; }"
        manager.start(f"{first}; {run}", restart="on-failure")
        until((row.home.root / "waiting").exists)
    row.arm("spawn", when)
    if what == "job":
        manager.start(f"{run}; exit 7")
        assert (manager.finished(), manager.seat()["last_exit"]["code"]) == ("ran\n", 7)
    elif what == "restart":
        (row.home.root / "go").touch()
        assert (manager.finished(), manager.seat()["restarts"]) == ("ran\n", 1)
        assert [code for _, code in manager.events("a")] == [None, 1, None, 0]
    else:
        manager.clean(run)()
        assert manager.output() == "ran\n"
    assert (row.home.root / "runs").read_text() == "ran\n"
    row.await_kill()
    row.check_that_nothing_is_left()


@pytest.mark.slow_except(step="enter-sandbox", when="after", what="job")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["build-sandbox", "enter-sandbox", "signal"])
@pytest.mark.parametrize("what", ["job", "cleanup"])
def test_a_sandboxed_process_runs_once_and_leaves_no_sandbox(row, what, step, when):
    manager = row.manager
    program = manager.program("echo ran >> runs; echo $$; sleep 3600 &")
    program = replace(program, sandbox=bare_sandbox())
    row.arm(step, when)
    if what == "job":
        manager.ask("start", **SeatConfig("a", UID, "u", program, "never", 60, True, "").frame())
        assert (manager.finished(), manager.seat()["last_exit"]["code"]) == ("2\n", 0)
    else:
        manager.ask("clean", alias="a", uid=UID, program=program.frame(), timeout_s=60)
        assert manager.output() == "2\n"
    assert (row.home.root / "runs").read_text() == "ran\n"
    row.await_kill()
    row.check_that_nothing_is_left()


@pytest.mark.slow_except(step="spawn")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["spawn", "spawn-as"])
def test_a_start_that_outlasts_a_keeper_and_a_standby_runs_once(row, step, when):
    """No process is left for the next keeper to find, whether or not one had been started."""
    manager, runs = row.manager, row.home.root / "runs"
    program = manager.program("echo ran >> runs; echo ran")
    standby = pair(row.home)["standby"]
    row.arm(step, when)
    with services.reserved_ports(1) as port, row.home.lock("keeper").open("a") as lock:
        if step == "spawn-as":
            program = replace(program, sockets=[f"127.0.0.1:{port}"])
        with keepers.frozen(standby):
            config = SeatConfig("a", UID, "actor", program, "never", 60, True, "")
            started = manager.send("start", **config.frame())
            until(lambda: [process.pid for process in descendants()] == [standby])
            fcntl.lockf(lock, fcntl.LOCK_EX, 1, 0)  # The next keeper waits for this byte.
        until(lambda: len(descendants()) == 2)
        kill(standby)
        reap_zombies()
        fcntl.lockf(lock, fcntl.LOCK_UN, 1, 0)
        row.await_kill()
    started()
    assert manager.finished() == "ran\n"
    assert runs.read_text() == "ran\n"
    assert manager.seat()["last_exit"].get("code") == (0 if when == "before" else None)


@pytest.mark.slow_except(step="write-record", when="before")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["feed-screen", "save-session", "write-record"])
def test_a_report_of_a_session(row, step, when):
    tool = Resumable(row.manager)
    tool.start()
    row.arm(step, when)
    tool.move_to("one")
    row.await_kill()
    assert '"session":"one"' in next(row.home.seats.iterdir()).read_text()
    tool.crash()
    assert tool.starts(2) == ["begin first", "resume one"]
    assert row.manager.events("a").count(("session", None)) == 2


@pytest.mark.slow_except(step="settle-session", when="after")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["settle-session", "write-record", "spawn"])
def test_giving_up_a_session(row, step, when):
    tool = Resumable(row.manager)
    (row.home.root / "slow").touch()
    tool.begin(resumes=True)
    tool.starts(1)
    row.arm(step, when)
    (row.home.root / "slow").unlink()
    row.await_kill()
    until(lambda: "ready" in row.manager.output())
    assert tool.starts(2) == ["resume first", f"begin {row.manager.seat()['session']}"]
    assert row.manager.events("a").count(("session-given-up", None)) == 1


@pytest.mark.slow_except(step="hold-socket", when="after")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["hold-socket", "spawn-as", "close-socket"])
def test_a_sockets_life(row, step, when):
    manager = row.manager
    services.write_programs(row.home.root)
    with services.reserved_ports(1) as port:
        program = manager.program([services.PYTHON, "web.py", "v1"])
        program = replace(program, sockets=[f"127.0.0.1:{port}"])
        row.arm(step, when)
        manager.ask(
            "start", **SeatConfig("a", UID, "actor", program, "always", 60, True, "").frame()
        )
        assert services.ask(port) == ["a", "v1", str(manager.seat()["pid"])]
        manager.end()()
        manager.ask("forget", alias="a", uid=UID)
        assert services.is_open(port)
        manager.ask("keep-sockets", alias="a", addresses=[])
        row.await_kill()
        until(lambda: not services.is_open(port))
    row.check_that_nothing_is_left()


@pytest.mark.slow
def test_a_start_that_must_succeed_is_still_refused(row):
    (row.home.root / "broken").write_text("neither a binary nor a script")
    (row.home.root / "broken").chmod(0o700)
    row.arm("spawn", "before")
    with pytest.raises(Refused, match="neither a binary"):
        row.manager.start(["./broken"], restart="always")
    assert (row.manager.seat(), list(row.home.seats.iterdir())) == (None, [])
    row.await_kill()


@pytest.mark.slow
def test_a_process_of_another_account_inherits_no_blocked_signal(row):
    if os.getuid() != 0:
        pytest.skip("this needs a second account")
    program = ProcessConfig(["/bin/grep", "SigBlk", "/proc/self/status"], "/", {}, ids=[65534] * 2)
    row.arm("spawn-as", "before")
    row.manager.ask("clean", alias="a", uid=UID, program=program.frame(), timeout_s=60)
    assert int(row.manager.output().split()[1], 16) == 0
    row.await_kill()


@pytest.mark.slow_except(when="after", tty=True)
@pytest.mark.parametrize("tty", [False, True])
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", [*STREAMS, "record-time", "extend-time", "feed-screen"])
def test_input_and_output(row, step, when, tty):
    row.start_subject(tty)
    # Output that follows `ready` at once would only extend its span, and record no time of its own.
    time.sleep(2 * log_times.RESOLUTION_MS / 1000)
    row.arm(step, when)
    row.check_streams(tty)
    row.await_kill()


@pytest.mark.slow_except(step="write-input", when="after", at="enter")
@pytest.mark.parametrize("at", ["text", "enter"])
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["stage-input", "write-input"])
def test_a_prompt(row, step, when, at):
    tool = Reporter(row.manager, "idle")
    if at == "text":
        row.arm(step, when)
    tool.send("prompt", b"once", prompt_id="one")()
    assert tool.stage() == "typing"
    if at == "enter":
        row.arm(step, when)
    tool.await_settled()
    row.await_kill()
    tool.becomes("working")
    assert (tool.stage(), tool.all_keys()) == ("begun", b"once\r")


@pytest.mark.slow_except(step="write-input", when="after")
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["stage-input", "write-input"])
def test_an_answer_in_a_prompts_turn(row, step, when):
    tool = Reporter(row.manager, "idle")
    tool.send("prompt", b"once", prompt_id="one")()
    tool.await_settled()
    tool.becomes("working")
    tool.status_id = tool.becomes("blocked")
    row.arm(step, when)
    tool.send("answer", b"y", input_id="first", enter=False)()
    row.await_kill()
    assert (tool.all_keys(), tool.stage()) == (b"once\ry", "begun")


@pytest.mark.slow
@pytest.mark.parametrize("when", BOTH)
@pytest.mark.parametrize("step", ["rotate-log", "rotate-times", "replace-state"])
def test_a_flood(row, step, when):
    row.arm(step, when)
    row.manager.start("stty raw; seq 1600000", tty=True)
    row.manager.finished()
    files = [file for file in logs.generations(row.home.agent_log("a")) if file.exists()]
    logged = b"".join(file.read_bytes() for file in reversed(files))
    is_whole = logged == b"".join(b"%d\n" % number for number in range(1, 1600001))
    assert is_whole and logged.endswith(row.manager.terminal_output())
    row.check_that_all_output_has_times()
    row.await_kill()


HANDOVERS = [
    ("keeper", "start-keeper", "before", "itself"),
    ("keeper", "start-keeper", "before", "parent"),
    *(
        (cause, step, when, victim)
        for cause in ("keeper", "upgrade")
        for step in ("load-state", "finish-read", "replace-state", "serve")
        for when in BOTH
        for victim in ("itself", "parent")
    ),
    ("standby", "become-standby", "before", "itself"),
    *(("standby", "greet", when, "itself") for when in BOTH),
    *(("standby", "take-lock", when, victim) for when in BOTH for victim in ("itself", "parent")),
    *(
        ("upgrade", step, when, victim)
        for step in ("try-new-code", "hold-code")
        for when in BOTH
        for victim in ("itself", "parent")
    ),
    ("upgrade", "hold-old-code", "after", "itself"),
    ("upgrade", "move-standby", "before", "itself"),
]


@pytest.mark.slow_except(step="hold-code", when="after", victim="itself")
@pytest.mark.parametrize(("cause", "step", "when", "victim"), HANDOVERS)
def test_a_hand_over(row, monkeypatch, cause, step, when, victim):
    """A second kill comes while the keeper or the standby is being replaced."""
    pid = row.start_subject(tty=True)
    row.arm(step, when, victim)
    if cause == "upgrade":
        # The same code under another path, so that the standby has to move too.
        monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{row.home.root}")
        client.upgrade(row.home, 30)
    else:
        kill_one(row.home, cause)
    row.await_kill()
    row.check_streams(tty=True)
    row.check_the_rest_of_its_life(pid)
    row.check_that_nothing_is_left()


@pytest.mark.slow
@pytest.mark.parametrize("when", BOTH)
def test_the_standby_dies_as_it_notes_an_exit(row, when):
    pid = row.start_subject(tty=False)
    kill_one(row.home, "keeper")
    row.arm("note-status", when)
    with keepers.frozen(pair(row.home)["keeper"]):
        (row.home.root / "go").touch()
        until(lambda: psutil.Process(pid).ppid() == os.getpid())
    row.manager.finished()
    assert row.manager.seat()["last_exit"]["code"] == 5
    row.await_kill()
