"""A sandboxed agent works as any other does."""

import os
import signal
import socket
import sys

import psutil
import pytest

from cotal.creds import Creds
from smoke.rig import fleets, keepers, services
from smoke.rig.processes import alive, descendants, until
from smoke.rig.repos import script_at
from smoke.rig.sandboxes import Yard


def holders():
    return [process for process in descendants() if process.name() in ("bwrap", "cat")]


def test_it_calls_cotal_as_itself_though_that_is_not_on_its_path(yard):
    said = yard.output_of("cotal who; cotal ps", inherited_path=os.defpath)
    assert "a (you)" in said and "this process is in a sandbox" in said


def test_it_reads_its_credential_after_each_renewal(site):
    yard = Yard(site).start("--credential-ttl", "4s")
    yard.spawn("a", "while sleep 0.05; do cp $NATS_CREDS draft && mv draft seen; done")
    until((seen := yard.work / "seen").exists)
    expiries = set()

    until(lambda: expiries.add(Creds.parse(seen.read_text()).claims()["exp"]) or len(expiries) > 2)


@pytest.mark.parametrize(
    ("line", "ending"),
    [("exit 137", {"code": 137}), ("kill -KILL $$", {"signal": "SIGKILL"}), ("true", {"code": 0})],
)
def test_its_exit_status_is_its_own(yard, line, ending):
    yard.output_of(line)
    assert ending.items() <= yard.site.agent("a")["lastExit"].items()


def test_its_pid_is_its_own_and_takes_its_signals(yard):
    line = "trap 'echo HUP' HUP; echo ready; while :; do sleep 0.02; done"
    pid = yard.spawn("a", line)["pid"]
    until(lambda: yard.site.output("a"))
    assert psutil.Process(pid).cmdline() == ["sh", "-c", line]

    yard.site.cotal("signal", "a", "SIGHUP")

    until(lambda: yard.site.output("a") == "ready\nHUP\n")


def test_its_terminal_has_a_name_a_size_and_job_control(yard):
    site = yard.site
    yard.spawn("a", ["bash", "--norc"], tty=True, env={"PS1": "> "})
    site.type("a", "stty size </dev/tty; tty; echo $((6*7)) >$COTAL_TTY; sleep 3600", enter=True)
    until(lambda: "24 80\n/dev/console\n42" in site.screen("a"))
    until(lambda: "sleep" in [process.name() for process in descendants()])

    site.type("a", "\x03")
    site.type("a", "echo status $?", enter=True)

    until(lambda: "status 130" in site.screen("a"))


@pytest.mark.parametrize(("scope", "told"), [("main", ["main"]), ("tree", ["child", "main"])])
def test_a_stop_keeps_its_scope_and_grace_and_leaves_nothing(yard, scope, told):
    services.write_programs(yard.work)
    yard.spawn("a", f"cd . && {sys.executable} worker.py", stop_scope=scope, grace_ms=3_600_000)
    until((yard.work / "working").exists)

    stop = yard.site.send("stop", names=["a"])
    until(lambda: len(services.signals(yard.work)) == len(told))
    (yard.work / "finish").touch()
    stop.result()

    assert sorted(services.signals(yard.work)) == [f"{role} SIGTERM" for role in told]
    assert holders() == list(yard.site.home.root.glob("sandboxes/*")) == []


@pytest.mark.parametrize("first", ["true", "prlimit --pid 1 --locks=5:"], ids=["alone", "holder"])
def test_a_process_that_sheds_its_mark_and_its_parent_ends_with_the_sandbox(yard, first):
    line = "(setsid prlimit --locks=5: sleep 3601 &) && echo ready; sleep 3600"
    yard.spawn("a", f"{first} && {line}")
    until(lambda: yard.site.output("a"))
    (stray,) = until(lambda: [p for p in descendants() if p.cmdline() == ["sleep", "3601"]])

    yard.site.call("stop", names=["a"])

    assert not alive(stray.pid)


def test_it_serves_on_its_socket_across_a_restart(yard):
    services.write_programs(yard.work)
    with services.reserved_ports(1) as port:
        keys = {"sockets": [f"127.0.0.1:{port}"], "ready": {"http": f"http://127.0.0.1:{port}/"}}
        yard.spawn("a", f"cd . && {sys.executable} web.py v1", **keys)
        os.kill(yard.site.await_agent("a", ready=True)["pid"], signal.SIGKILL)
        yard.site.await_agent("a", ready=True, restarts=1)

        with socket.create_connection(("127.0.0.1", port), 30) as client:
            client.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert b"a v1" in client.recv(4096)


def test_probes_and_an_exec_share_its_processes_and_its_tmp_even_under_a_new_keeper(yard):
    site, sees_it = yard.site, "kill -0 $(cat /tmp/pid)"
    probe = {"command": ["sh", "-c", f"{sees_it} && touch probed"], "everyMs": 100}
    line = "echo $$ > /tmp/pid; exec sleep 3600"
    pid = yard.spawn("a", line, liveness=probe | {"failures": 50}, cleanup="cp /tmp/pid left")[
        "pid"
    ]

    for _ in range(2):
        until((yard.work / "probed").exists)
        site.cotal("exec", "a", "--", "sh", "-c", f"{sees_it} && exit 7", code=7)
        keepers.kill_one(site.home, "keeper")
        (yard.work / "probed").unlink()

    assert site.agent("a")["pid"] == pid
    site.call("stop", names=["a"])
    assert (yard.work / "left").read_text() == "2\n"
    assert holders() == []


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_an_exec_reports_as_it_does_outside_and_leaves_nothing(yard, state):
    site = yard.site
    yard.spawn()
    if state == "stopped":
        site.call("stop", names=["a"])

    site.cotal("exec", "a", "--", "sh", "-c", "(setsid sleep 3601 &); kill -TERM $$", code=143)

    assert not [process for process in descendants() if process.cmdline() == ["sleep", "3601"]]
    assert "no such program" in site.cotal("exec", "a", "--", "absent", code=127).stderr
    until(lambda: len(holders()) == (2 if state == "running" else 0))


def test_an_exec_that_ends_with_the_agent_says_so(yard):
    site = yard.site
    yard.spawn()
    running = site.begin(site.client.exec("a", "touch begun; sleep 3600"))
    until((yard.work / "begun").exists)

    site.call("stop", names=["a"])

    done = running.result(60)
    assert done.code == 137 and b"the agent has ended" in done.stderr


def test_its_tmp_lasts_through_restarts_and_is_removed_however_it_was_left(yard):
    deep = "mkdir -p /tmp/$(printf 'd/%.0s' $(seq 1500)); chmod 0 /tmp/d"
    yard.spawn("a", f"[ -e /tmp/d ] && echo kept && exec sleep 3600; {deep}; exit 1")
    until(lambda: yard.site.output("a") == "kept\n")

    yard.site.call("stop", names=["a"])

    assert list(yard.site.home.root.glob("sandboxes/*")) == []


def test_a_manager_removes_the_folder_of_a_lifecycle_that_is_gone(yard):
    site = yard.site
    kept = site.home.root / "sandboxes" / yard.spawn()["lifecycleUid"]
    site.kill_manager()
    yard.secret(kept.with_name("f" * 32) / "tmp/file")

    site.start()

    until(lambda: list(kept.parent.iterdir()) == [kept])


def test_a_grant_of_pips_cache_leaves_other_programs_a_cache(yard):
    (cache := yard.user_home / ".cache/pip").mkdir(parents=True)
    other = 'mkdir -p "${XDG_CACHE_HOME:-$HOME/.cache}/other" && echo made'

    said = yard.output_of(f"{sys.executable} -m pip cache dir; {other}", writable=["~/.cache/pip"])

    assert said.split() == [str(cache), "made"]


def test_a_cleanup_runs_in_an_empty_folder_when_its_paths_are_gone(yard):
    (cache := yard.site.flag("cache")).mkdir()
    yard.spawn(writable=[str(cache)], cleanup="echo cleaned: $(ls -A)")
    yard.work.rmdir()
    cache.rmdir()

    yard.site.call("stop", names=["a"])

    assert yard.site.output("a") == "cleaned:\n"


def test_it_runs_programs_that_are_installed_in_the_hidden_home_directory(yard):
    home, local = yard.user_home, yard.user_home / ".local"
    for kind, folder in {
        "pipx": local / "share/pipx/venvs/t",
        "npm": home / "n/node_modules/t",
    }.items():
        script_at(folder / "lib/data", f"{kind}\n")
        tool = script_at(folder / f"bin/{kind}-tool", f"#!/bin/sh\ncat {folder}/lib/data\n")
        (local / "bin").mkdir(parents=True, exist_ok=True)
        (local / "bin" / tool.name).symlink_to(os.path.relpath(tool, local / "bin"))
    system = yard.site.flag("local/bin")
    system.mkdir(parents=True)
    (system / "linked").symlink_to(script_at(home / "linked", "#!/bin/sh\necho linked\n"))
    notes = yard.secret(local / "share/notes/diary")

    line = f"pipx-tool; npm-tool; linked; cat {notes} 2>/dev/null"
    path = f"{local}/bin:{system}:{os.defpath}"
    assert yard.output_of(line, inherited_path=path) == "pipx\nnpm\nlinked\n"


def test_it_follows_a_release_link_and_is_restarted_when_its_keys_change(yard):
    site = yard.site
    site.flag("current").symlink_to("work")
    site.flag("out").mkdir()
    agent = "a: {command: 'touch own ../out/x; echo tried; sleep 3600', cwd: current, %s}"
    fleets.apply(site, agent % "sandbox: true")
    until(lambda: "tried" in site.output("a"))
    assert (yard.work / "own").exists() and not site.flag("out/x").exists()

    fleets.apply(site, agent % "sandbox: true, writable: [out]")

    until(site.flag("out/x").exists)


def test_another_account_has_a_sandbox_without_root(yard, open_folder):
    site = yard.site
    keys = {"sandbox": True, "user": "nobody", "cwd": str(open_folder), "tty": True}
    line = "id -un; touch own /tmp/own; test -r $NATS_CREDS && echo ready >$COTAL_TTY; sleep 3600"
    site.spawn("a", ["sh", "-c", line], inherited_path=os.defpath, **keys)
    until(lambda: site.screen("a") == "nobody\nready")
    seen = site.cotal("exec", "a", "--", "sh", "-c", "ls /tmp/own; grep CapBnd /proc/$$/status")
    assert seen.stdout.split() == ["/tmp/own", "CapBnd:", "0" * 16]
    folder = psutil.Process(site.agent("a")["pid"]).environ()["NATS_CREDS"].partition("/creds/")[0]

    site.call("stop", names=["a"])

    assert (open_folder / "own").owner() == "nobody"
    assert not os.path.exists(folder)
