"""The commands about agents, from the command line."""

import os
import pty
import subprocess

from smoke.rig.processes import alive, kill, until
from smoke.rig.site import BIN, CLEANUP, SLEEP


def test_a_name_through_spawn_stop_start_restart_and_rm(fleet):
    first = fleet.json("spawn", "web", "--", *SLEEP)
    (listed,) = fleet.json("ps")["agents"]
    assert (
        listed.items()
        >= {"name": "web", "phase": "active", "state": "running", "restarts": 0}.items()
    )
    assert fleet.agent_pids() == [listed["pid"]] == [first["pid"]]

    assert fleet.cotal("stop", "web").stdout.startswith("web: stopped (SIGTERM")
    assert (fleet.agent_pids(), fleet.call("ps")["agents"]) == ([], [])
    assert [agent["state"] for agent in fleet.json("ps", "--all")["agents"]] == ["stopped"]

    (second,) = fleet.json("start", "web")["agents"]
    assert fleet.call("start", names=["web"])["agents"][0]["pid"] == second["pid"]
    (third,) = fleet.json("restart", "web")["agents"]
    assert (
        len({agent[key] for agent in (first, second, third) for key in ("lifecycleUid", "actor")})
        == 6
    )
    assert fleet.agent_pids() == [third["pid"]]

    assert fleet.cotal("rm", "web").stdout == "web: removed\n"
    assert (fleet.agent_pids(), fleet.call("ps", all=True)["agents"]) == ([], [])
    assert fleet.json("inspect", "web", code=1)["error"]["code"] == "not-found"
    assert list(fleet.home.creds.iterdir()) == list(fleet.home.seats.iterdir()) == []


def test_spawn_is_safe_to_repeat_and_refuses_another_spec(fleet):
    launch = fleet.launch(inherited_path=os.defpath)
    racing = [fleet.send("spawn", name="a", launch=launch) for _ in range(20)]
    answers = [future.result() for future in racing]
    assert [answer["changed"] for answer in answers].count(True) == 1
    assert sorted({answer["pid"] for answer in answers}) == fleet.agent_pids()

    assert fleet.spawn("a", inherited_path=f"/elsewhere:{os.defpath}")["changed"] is False
    refusal = fleet.json("spawn", "a", "--", "sleep", "1", code=1)["error"]
    assert "differs in: command" in refusal["message"]
    assert fleet.agent_pids() == [answers[0]["pid"]]


def test_a_spawn_that_cannot_start_says_why_and_leaves_the_name_free(site):
    site.start("--max-agents", "1")
    script = site.folder / "from-windows.sh"
    script.write_bytes(b"#!/bin/sh\r\necho hello\r\n")
    script.chmod(0o755)
    for cause, launch in {
        "no such program: 'no-such-program'": site.launch(["no-such-program"]),
        "no such directory: '/no/such'": site.launch(cwd="/no/such"),
        "Windows line ends": site.launch([str(script)], cleanup="exit 1"),
    }.items():
        error = site.refusal("spawn", name="a", launch=launch)
        assert (error.exit_code, cause in error.message) == (1, True), error.message
        assert site.call("ps", all=True)["agents"] == []

    racing = {name: site.send("spawn", name=name, launch=site.launch()) for name in "abcdef"}
    (winner,) = [name for name, future in racing.items() if future.exception() is None]
    assert all("full" in str(f.exception()) for name, f in racing.items() if name != winner)
    assert [agent["name"] for agent in site.call("ps", all=True)["agents"]] == [winner]
    assert site.call("restart", names=[winner])["agents"][0]["state"] == "running"


def test_restart_does_not_end_an_agent_that_it_could_not_start_again(fleet):
    (fleet.folder / "work").mkdir()
    agent = fleet.spawn("a", cwd=str(fleet.folder / "work"))
    (fleet.folder / "work").rmdir()
    assert "no such directory" in fleet.refusal("restart", names=["a"]).message
    assert alive(agent["pid"])


def test_one_mistyped_name_stops_nothing(fleet):
    agent = fleet.spawn("a")
    assert "no agent is named typo" in fleet.cotal("stop", "a", "typo", code=1).stderr
    assert fleet.agent_pids() == [agent["pid"]]
    fleet.cotal("stop", "--all")
    assert (fleet.agent_pids(), fleet.json("restart", "--all")["agents"]) == ([], [])
    assert (
        [agent["pid"] for agent in fleet.json("start", "--all")["agents"]]
        == fleet.agent_pids()
        != []
    )


def test_an_agent_gets_only_the_allowed_variables_and_its_arguments_as_typed(site):
    site.env |= {"MANAGERS_SECRET": "x", "LC_TIME": "C"}
    site.start()
    site.env["FROM_SHELL"] = "hunter2"
    arguments = ["$HOME", "a b", "", "--json", "é;*"]
    command = ["sh", "-c", 'printf "[%s]" "$@"; echo; pwd; exec sleep 3600', "sh", *arguments]
    agent = site.json("spawn", "a", "--env", "K=a=b c", "--env", "FROM_SHELL", "--", *command)
    until(lambda: site.output("a").count("\n") == 2)
    assert site.output("a") == f"[$HOME][a b][][--json][é;*]\n{site.folder}\n"

    site.spawn("b", ["env"], restart="never")
    site.await_agent("b", state="exited")
    names = {line.partition("=")[0] for line in site.output("b").splitlines()}
    given = {
        "COTAL_SPACE",
        "COTAL_NAME",
        "COTAL_LIFECYCLE_UID",
        "COTAL_INBOX",
        "COTAL_RESTARTS",
        "NATS_URL",
        "NATS_CREDS",
    }
    allowed = {"PATH", "HOME", "USER", "TERM", "TZ", "LANG", "LANGUAGE"}
    assert given | {"LC_TIME"} <= names
    assert {name for name in names - given - allowed if not name.startswith("LC_")} == set()

    with open(f"/proc/{agent['pid']}/environ") as environ:
        assert {"K=a=b c", "FROM_SHELL=hunter2"} <= set(environ.read().split("\0"))
    assert "hunter2" not in site.cotal("inspect", "a", "--json").stdout + site.log()


def test_restart_policies_and_the_states_they_lead_to(fleet):
    fleet.spawn("done", ["true"], restart="on-failure")
    fleet.spawn("broken", ["sh", "-c", "exit 7"], restart="never")
    fleet.spawn("looping", ["sh", "-c", "exit 3"], restart="on-failure")
    killed = fleet.spawn("killed")
    kill(killed["pid"])

    assert fleet.await_agent("done", state="exited", phase="retired")["lastExit"]["code"] == 0
    assert fleet.await_agent("broken", state="failed", phase="retired")["lastExit"]["code"] == 7
    until(lambda: "nextStartAt" in fleet.await_agent("looping", state="backoff"))
    back = fleet.await_agent("killed", state="running", restarts=1)
    assert (back["lifecycleUid"], back["lastExit"]["signal"]) == (killed["lifecycleUid"], "SIGKILL")

    header, *rows = fleet.cotal("ps").stdout.splitlines()
    assert header.split()[:7] == ["NAME", "STATE", "PID", "UPTIME", "RESTARTS", "LAST", "EXIT"]
    assert rows[0].split()[:7] == ["broken", "failed", "-", "-", "0", "code", "7,"]
    assert "\x1b" not in "".join(rows)
    assert fleet.spawn("done", ["true"], restart="on-failure")["changed"] is True


def test_a_command_that_times_out_says_what_is_in_the_way_and_still_takes_effect(site):
    site.configure(retry_delays="1h,1h,1h")
    site.start().spawn("a", cleanup=CLEANUP)
    site.flag("fail.a").touch()
    site.send("stop", names=["a"])
    site.await_failure("a", "retry-scheduled")
    progress, error, _ = site.cotal("stop", "a", "--timeout", "5", code=3).stderr.splitlines()
    assert "the disk is on fire" in progress and "the disk is on fire" in error

    shown = dict(line.split("  ", 1) for line in site.cotal("inspect", "a").stdout.splitlines())
    assert shown["step"].strip() == "clean-up"
    assert "exited with code 1: the disk is on fire" in shown["blocker"]
    assert shown["next retry"].strip().startswith("in ")
    assert "cotal reconcile a" in shown["remedy"]
    assert site.reconciliation()["state"] == "retry-wait"

    site.cotal("reconcile", "a", "--skip-cleanup")
    assert (site.agent("a")["state"], len(site.cleanups("a"))) == ("stopped", 1)


def test_a_removed_name_is_pruned_after_its_retention(site):
    site.start("--retention", "0s").spawn("a", ["sh", "-c", "echo hello; exec sleep 3600"])
    until(lambda: site.output("a"))
    site.call("rm", names=["a"])
    assert [key for key in site.rows().names() if key.endswith(".a")] == []
    assert list(site.home.logs.iterdir()) == []


def test_logs_tails_prefixes_and_works_with_no_manager(fleet):
    fleet.spawn("a", ["sh", "-c", "seq 100000; exec sleep 3600"])
    fleet.spawn("bb", ["sh", "-c", "printf unfinished >&2; exec sleep 3600"])
    until(lambda: fleet.output("a").endswith("100000\n") and fleet.output("bb"))
    assert (
        fleet.cotal("logs", "a", "bb", "-n", "2").stdout
        == "a  | 99999\na  | 100000\nbb | unfinished\n"
    )
    assert fleet.cotal("logs", "a", "-n", "200000").stdout == fleet.output("a")
    fleet.cotal("logs", "nobody", code=1)

    fleet.kill_manager()
    expected = {"complete": False, "logs": [{"name": "a", "text": "100000\n"}]}
    assert fleet.json("logs", "a", "-n", "1", code=4) == expected


def test_logs_follows_through_a_manager_crash_and_keeps_escapes_off_a_terminal(fleet):
    os.mkfifo(fleet.folder / "say")
    say = os.open(fleet.folder / "say", os.O_RDWR)
    fleet.spawn("a", ["cat", "say"])
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    subprocess.Popen([BIN / "cotal", "logs", "-f", "a"], env=fleet.env, stdout=theirs)
    screen = bytearray()

    def shows(text):
        try:
            screen.extend(os.read(ours, 4096))
        except BlockingIOError:
            return False
        return text in screen

    os.write(say, b"\x1b]0;title\x07\x1b[31mone\x1b[0m\n")
    until(lambda: shows(b"one\r\n"))
    fleet.kill_manager()
    os.write(say, b"two\n")
    until(lambda: shows(b"two\r\n"))
    assert screen == b"one\r\ntwo\r\n"
    for fd in (say, ours, theirs):
        os.close(fd)


def test_accents_reach_an_agent_and_break_no_output_under_an_ascii_locale(site):
    site.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    site.start().spawn("a", ["echo", "Zoë"], restart="never")
    site.await_agent("a", state="exited")
    assert site.output("a") == "Zoë\n"
    assert "Zo\\xeb" in site.cotal("inspect", "a").stdout


def test_starting_an_agent_that_runs_shows_its_latest_output(fleet):
    fleet.spawn("a", ["sh", "-c", "until [ -e go ]; do sleep 0.01; done; echo hi; sleep 3600"])
    fleet.flag("go").touch()
    until(lambda: fleet.home.agent_log("a").exists())
    (started,) = fleet.call("start", names=["a"])["agents"]
    assert started.get("lastOutputAt") == fleet.agent("a")["lastOutputAt"]
