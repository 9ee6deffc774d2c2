"""`cotal exec`: what the command gets, its streams and terminal, and who may run one."""

import asyncio
import base64
import hashlib
import json
import os
import pwd
import random
import subprocess
import sys

import psutil
import pytest

from cotal.commands import EXEC_OPEN
from cotal.errors import CotalError
from cotal.models.execs import MAX_CHUNK_BYTES, OpenInput
from cotal_manager.features.exec.commands import MAX_SESSIONS
from smoke.rig import hosts, tools
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import alive, until
from smoke.rig.site import BIN
from smoke.rig.terminal import Terminal


def run(site, name, command, **options):
    return site.run(site.client.exec(name, command, **options))


def open_session(site, *command):
    return site.run(site.client.call(EXEC_OPEN, OpenInput(name="a", command=command)))


def shell(site, line):
    """Run a shell line in which `cotal` is the installed command."""
    env = site.env | {"PATH": f"{BIN}:{site.env['PATH']}"}
    argv = ["bash", "-c", line]
    return subprocess.run(argv, env=env, cwd=site.folder, capture_output=True, timeout=120)


def test_a_command_gets_the_agents_settings_in_any_state_and_is_in_the_history(fleet):
    (work := fleet.folder / "work").mkdir()
    fleet.flag("secrets").write_text("TOKEN=hunter2\n")
    settings = {"cwd": str(work), "env": {"MODE": "live"}, "envFiles": [str(fleet.flag("secrets"))]}
    agent = fleet.spawn("web", **settings)
    show = 'echo "$PWD $MODE $TOKEN $COTAL_NAME ${COTAL_LIFECYCLE_UID-none} ${COTAL_HOME-unset}"'
    done = fleet.cotal("exec", "web", "--", "sh", "-c", f"{show}; echo oops >&2; exit 7", code=7)
    assert done.stdout == f"{work} live hunter2 web {agent['lifecycleUid']} unset\n"
    assert done.stderr == "oops\n"

    started, ended = (e for e in fleet.history("web") if e["kind"].startswith("exec"))
    assert started.items() >= {"kind": "exec-started", "detail": "sh", "command": "exec"}.items()
    assert (ended["code"], ended["pid"], "@" in ended["requester"]) == (7, started["pid"], True)
    assert "oops" not in json.dumps(fleet.history()) + fleet.log()
    assert fleet.call("journal-verify")["parity"] and fleet.agent("web")["pid"] == agent["pid"]

    fleet.call("stop", names=["web"])
    assert run(fleet, "web", show).stdout == f"{work} live hunter2 web none unset\n".encode()
    for name, restart, state in (("loop", "always", "backoff"), ("dead", "never", "failed")):
        fleet.spawn(name, ["false"], restart=restart)
        fleet.await_agent(name, state=state)
        assert run(fleet, name, "echo $COTAL_NAME").stdout == f"{name}\n".encode()


def test_exit_codes_are_a_shells_and_cotals_own_failures_can_be_told_apart(fleet):
    (work := fleet.folder / "work").mkdir()
    fleet.spawn("a", cwd=str(work))
    (work / "plain").write_text("echo hi")
    (work / "orphan").write_text("#!/no/such/python\n")
    (work / "orphan").chmod(0o755)
    for program, code, words in (
        ("PASSWORD=hunter2", 127, b"no such program"),
        ("./plain", 126, b"Permission denied"),
        ("./orphan", 126, b"interpreter"),
    ):
        done = run(fleet, "a", [program])
        assert (done.code, words in done.stderr) == (code, True)
    assert "hunter2" not in json.dumps(fleet.history())

    killed = fleet.json("exec", "a", "--", "sh", "-c", "echo hi; kill -USR1 $$", code=138)
    assert (killed["code"], killed["signal"], killed["stdout"]) == (138, "SIGUSR1", "hi\n")
    assert fleet.json("exec", "b", "--", "true", code=1)["error"]["code"] == "not-found"
    work.rename(fleet.flag("gone"))
    refused = fleet.cotal("exec", "a", "--error-code", "125", "--", "true", code=125)
    assert "cannot enter the directory" in refused.stderr


@pytest.mark.slow_except(megabytes=3)
@pytest.mark.parametrize("megabytes", [3, 100])
def test_streams_stay_apart_and_exact_and_a_closed_pipe_ends_the_command(fleet, megabytes):
    fleet.spawn("a")
    data = random.Random(1).randbytes(megabytes * 1_000_000)
    fleet.flag("in").write_bytes(data)
    manager = psutil.Process(fleet.manager.pid)
    before = manager.memory_info().rss
    done = shell(fleet, "cotal exec a -- tee /dev/stderr <in 2>err | sha256sum")
    assert done.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert fleet.flag("err").read_bytes() == data
    assert manager.memory_info().rss - before < 30_000_000

    line = "yes | cotal exec a -- sh -c 'echo $$; exec cat' | head -1; exit ${PIPESTATUS[1]}"
    done = shell(fleet, line)
    assert (done.returncode, done.stderr, alive(int(done.stdout))) == (141, b"", False)
    assert run(fleet, "a", ["head", "-c2"], stdin=data).stdout == data[:2]


def test_a_slow_caller_gets_all_that_a_commands_last_process_writes(fleet):
    fleet.spawn("a")
    sizes = []

    async def slowly(data):
        if not sizes:
            await asyncio.sleep(2)  # This is longer than a process may linger.
        sizes.append(len(data))

    done = run(fleet, "a", "head -c 3000000 /dev/zero &", stdout=slowly)
    assert (done.code, sum(sizes)) == (0, 3_000_000)


def test_a_repeated_request_runs_nothing_twice_and_a_full_buffer_takes_no_more(fleet):
    fleet.spawn("a")
    script = "echo $$ >> runs; head -c 6; exec yes"
    opened = [open_session(fleet, "sh", "-c", script) for _ in "12"]
    session = {"session": opened[0].session}

    def write(offset, data, **options):
        encoded = base64.b64encode(data).decode()
        return fleet.call("exec-write", **session, offset=offset, base64=encoded, **options)

    def read(offset):
        return base64.b64decode(fleet.call("exec-read", **session, stdoutOffset=offset)["stdout"])

    for _ in "12":
        fleet.call("exec-start", **session)
    assert all(write(*part)["taken"] for part in ((0, b"abc"), (0, b"abc"), (3, b"def"), (0, b"a")))
    until(lambda: len(read(0)) == MAX_CHUNK_BYTES)
    assert (read(0)[:8], read(4)[:4], read(4)[:4]) == (b"abcdefy\n", b"efy\n", b"efy\n")
    assert fleet.refusal("exec-read", **session).code == "conflict"
    assert fleet.refusal("exec-write", **session, offset=7).code == "conflict"

    # `yes` reads nothing, and nobody reads what it writes.
    with pytest.raises(CotalError, match="did not finish"):
        for number in range(4):
            write(6 + number * MAX_CHUNK_BYTES, bytes(MAX_CHUNK_BYTES), timeout_s=1)
    (pid,) = map(int, fleet.flag("runs").read_text().split())
    assert psutil.Process(pid).io_counters().write_chars < 4 * MAX_CHUNK_BYTES

    fleet.call("exec-control", **session, close=True)
    assert not alive(pid) and fleet.refusal("exec-start", **session).code == "not-found"
    for _ in range(MAX_SESSIONS - 1):
        open_session(fleet, "true")
    with pytest.raises(CotalError, match="its limit"):
        open_session(fleet, "true")


def test_bash_python_and_vim_work_on_a_terminal_which_is_then_restored(fleet):
    fleet.spawn("a", env={"PS1": "ready> "})
    user = Terminal.cotal(fleet, "exec", "a", "--", "bash", "--norc", rows=30, columns=100)
    user.sees("ready>")
    user.press("stty size; echo $TERM\r")
    user.sees("30 100\nxterm-256color")
    user.press(f"{sys.executable} -q\r")
    user.sees(">>>")
    user.press("import time; print(6 * 7); time.sleep(600)\r")
    user.sees("\n42")
    user.press("\x03")
    user.sees("KeyboardInterrupt\n>>>")
    user.received = b""  # That traceback was Python's, and no fault of cotal's.
    user.press("\x04")
    until(lambda: user.text().rstrip().endswith("ready>"))

    fleet.flag("notes").write_text("".join(f"line {n}\n" for n in range(1, 100)))
    user.press(f"TERM=vt100 {tools.tool('vim')} -u NONE -N notes; exit 5\r")
    user.sees("line 29")
    user.resize(40, 90)
    user.sees("line 39")
    user.press("iA-\x1b:wq\r")
    assert (user.exit_code(), user.modes()) == (5, user.modes_at_start)
    assert fleet.flag("notes").read_text().startswith("A-line 1\n")


def test_a_terminal_is_reset_if_its_program_is_cut_short(fleet):
    fleet.spawn("a")
    user = Terminal.cotal(fleet, "exec", "a", "--", "sh", "-c", r"echo '\033[?25lup'; sleep 600")
    user.sees("up")
    assert user.screen.cursor.hidden and user.modes() != user.modes_at_start
    user.process.terminate()
    assert (user.exit_code(), user.modes()) == (143, user.modes_at_start)
    assert not user.screen.cursor.hidden


def test_flags_force_or_refuse_a_terminal(fleet):
    fleet.spawn("a")
    forced = shell(fleet, "printf abc | cotal exec -it a -- sh -c 'test -t 0 && wc -c'")
    assert (forced.returncode, forced.stdout.endswith(b"3\r\n")) == (0, True)
    assert shell(fleet, "echo kept | { cotal exec -n a -- cat; cat -n; }").stdout.split() == [
        b"1",
        b"kept",
    ]
    user = Terminal.cotal(fleet, "exec", "-T", "a", "--", "sh", "-c", "tty; sleep 600")
    user.sees("not a tty")
    user.press("\x03")
    assert user.exit_code() == 130


def test_only_an_admin_reaches_a_replica_on_another_host(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.flag("fleet.yaml").write_text(
        "apiVersion: cotal/v1\nkind: Fleet\n"
        "agents:\n  web: {command: sleep 600, replicas: 2, on: b, port: 4000}\n"
        "  nightly: {command: 'true', schedule: 0 3 29 2 *, on: b, env: {MODE: full}}\n"
    )
    a.cotal("apply", "-f", "fleet.yaml")
    a.call("stop", names=["web-1"])
    for name, role in (("ada", "admin"), ("eve", "read-only")):
        a.flag(name).write_text(a.call("issue-creds", name=name, role=role)["text"])
    laptop = sites("laptop")
    show = ["sh", "-c", "echo $COTAL_NAME $COTAL_REPLICA $PORT; ps -o ppid= -p $PPID"]
    done = laptop.json("exec", "--creds", "ada", "web", "--", *show)
    assert (done["name"], done["host"]) == ("web-2", "b")
    assert done["stdout"].split() == ["web-2", "2", "4001", str(b.manager.pid)]
    assert run(a, "web-1", show).stdout.split() == [b"web-1", b"1", b"4000", b"%d" % b.manager.pid]
    assert a.history("web-2")[-1].items() >= {"requester": "ada", "host": "b"}.items()

    scheduled = run(a, "nightly", "echo $COTAL_NAME $MODE")
    assert (scheduled.host, scheduled.stdout) == ("b", b"nightly full\n")

    refused = laptop.cotal("exec", "--creds", "eve", "web", "--", "touch", "x", code=1)
    assert "is read-only" in refused.stderr
    as_agent = (
        "import asyncio, cotal; asyncio.run(cotal.Client.of_agent().exec('web', ['touch', 'x']))"
    )
    assert b"an agent may not call" in run(a, "web", [sys.executable, "-c", as_agent]).stderr
    b.kill_manager()
    assert "b is silent; nothing was run" in a.cotal("exec", "web", "--", "true", code=3).stderr
    assert not a.flag("x").exists()


def test_a_command_runs_under_the_agents_account(fleet):
    if os.geteuid() != 0:
        raise NotMeasured("only root can run an agent under another account")
    nobody = pwd.getpwnam("nobody")
    fleet.spawn("a", cwd="/", user="nobody", env={"PATH": os.defpath})
    done = run(fleet, "a", "echo $(id -u) $(id -G) $HOME > /dev/stdout")
    assert done.stdout.decode().split() == [str(nobody.pw_uid), str(nobody.pw_gid), nobody.pw_dir]
