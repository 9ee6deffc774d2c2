"""What needs a person becomes an event, once, and without the agent's secrets."""

import shutil

import pytest

from smoke.features.activity.test_activity import REPORTER, asking, report
from smoke.rig import hosts, jobs, keepers, schedules
from smoke.rig.processes import frozen, until
from smoke.rig.repos import Repo, commit
from smoke.rig.site import CLEANUP

QUICK_RETRIES = "20ms,20ms,20ms"
TOKEN = "sk-live-4f9c2d7e81b3a650"


def of_kind(site, kind, name=None):
    return [event for event in site.history(name) if event["kind"] == kind]


def get_stuck(site, name):
    site.flag(f"fail.{name}").touch()
    site.spawn(name, cleanup=CLEANUP)
    site.send("stop", names=[name])


def test_only_an_end_that_is_bad_unasked_and_final_is_a_failure(fleet):
    limit = {"count": 1, "window_ms": 60_000}
    fleet.spawn("stopped", ["sh", "-c", "trap 'exit 1' TERM; sleep 3600 & wait"], restart="never")
    fleet.call("restart", names=["stopped"])
    fleet.call("stop", names=["stopped"])
    assert jobs.outcome(fleet, jobs.submit(fleet, "exit 1")) == "failed"
    for name, script, options in (
        ("done", "true", {"restart": "never"}),
        ("bad", "exit 3", {"restart": "never"}),
        ("limited", "kill $$", {"restart_limit": limit}),
    ):
        fleet.send("spawn", name=name, launch=fleet.launch(["sh", "-c", script], **options))
        until(lambda name=name: "retired" in fleet.kinds(name))

    failures = of_kind(fleet, "failed")
    assert [event["alias"] for event in failures] == ["bad", "limited"]
    bad, limited = failures
    assert (bad["cause"], bad["code"]) == ("exited", 3)
    assert (limited["signal"], limited["restarts"]) == ("SIGTERM", 1)
    shown = "failed         SIGTERM, restart 1, it reached its restart limit of 1 in 1m"
    assert shown in fleet.cotal("history", "limited").stdout
    assert fleet.call("journal-verify")["parity"]


@pytest.mark.slow
def test_an_agent_that_cannot_start_again_or_is_lost_for_good_has_failed(fleet):
    fleet.flag("secrets").write_text("A=b\n")
    fleet.spawn("returns")
    fleet.spawn("once", restart="never")
    fleet.spawn("lacking", env_files=[str(fleet.flag("secrets"))])
    fleet.flag("secrets").unlink()
    fleet.lose_seats()
    fleet.start().await_agent("returns", state="running")
    until(lambda: len(of_kind(fleet, "failed")) >= 2)
    causes = sorted((event["alias"], event["cause"]) for event in of_kind(fleet, "failed"))
    assert causes == [("lacking", "cannot-start"), ("once", "lost")]


def test_an_agent_that_is_never_ready_fails_once_whatever_its_restarts(fleet):
    launch = fleet.launch(["sh", "-c", "sleep 0.3; exit 1"], ready={"log": "up", "timeout_ms": 100})
    fleet.send("spawn", name="a", launch=launch)
    until(lambda: fleet.kinds("a").count("exited") >= 2)
    found = [(event["cause"], event["detail"]) for event in of_kind(fleet, "failed")]
    assert found == [("not-ready", "waiting for its log pattern")]


def test_a_crash_loop_is_recorded_once_with_no_manager_and_across_keepers(fleet):
    fleet.spawn("a", ["sh", "-c", "until [ -e go ]; do sleep 0.02; done; echo crash; exit 7"])
    fleet.kill_manager()
    fleet.flag("go").touch()
    until(lambda: fleet.output("a").count("crash") >= 3)
    keepers.kill_one(fleet.home, "keeper")
    until(lambda: fleet.output("a").count("crash") >= 6)
    fleet.start()
    until(lambda: fleet.kinds("a").count("exited") >= 6)
    assert [(e["code"], e["restarts"]) for e in of_kind(fleet, "crash-loop")] == [(7, 4)]


def test_a_stuck_name_is_recorded_once_for_each_episode(site):
    site.configure(retry_delays=QUICK_RETRIES)
    get_stuck(site.start(), "a")
    (first,) = until(lambda: of_kind(site, "stuck"))
    assert (first["alias"], first["cause"]) == ("a", "retry-exhausted")
    assert "the disk is on fire" in first["detail"] and "cotal reconcile a" in first["detail"]

    site.send("reconcile", name="a")
    until(lambda: len(site.cleanups("a")) == 8)
    site.kill_manager()
    site.start().await_failure("a", "retry-exhausted")
    assert of_kind(site, "stuck") == [first]

    site.flag("fail.a").unlink()
    site.call("reconcile", name="a")
    until(lambda: not list((site.home.journal / "stuck").iterdir()))
    get_stuck(site, "a")
    until(lambda: len({event["id"] for event in of_kind(site, "stuck")}) == 2)


@pytest.mark.slow
def test_a_retirement_that_a_hold_blocks_for_long_is_stuck(site):
    site.configure(retry_delays="1s,1s,1s")
    site.start().spawn("a")
    site.call("hold", name="a")
    site.send("stop", names=["a"])
    (stuck,) = until(lambda: of_kind(site, "stuck"))
    assert stuck["cause"] == "refused-foreign" and "cotal release a" in stuck["detail"]


@pytest.mark.slow
def test_a_lost_host_is_recorded_once_in_the_fleet(sites):
    a, b, c = hosts.fleet_of(sites, "a", "b", "c")
    with frozen(c.manager.pid):
        until(lambda: hosts.state_of(a, "c") == "expired")
    until(lambda: hosts.state_of(a, "c") != "expired")
    c.kill_manager()
    (lost,) = until(lambda: of_kind(a, "host-lost"))
    assert (lost["cause"], "alias" in lost) == ("c", False)
    assert "host-lost      c has been silent for" in a.cotal("history", code=4).stdout
    assert not of_kind(a, "host-lost", "some-agent")

    # By the time that the only host left has found b lost, it has had its turn for c as well.
    until(lambda: any(key.startswith("lost-host.") for key in a.rows().names()))
    b.kill_manager()
    a.kill_manager()
    a.start()
    until(lambda: "b" in [event["cause"] for event in of_kind(a, "host-lost")])
    assert [event["cause"] for event in of_kind(a, "host-lost")] == ["c", "b"]


@pytest.mark.slow
def test_a_host_that_was_shut_down_is_not_lost(sites):
    a, b, c = hosts.fleet_of(sites, "a", "b", "c")
    b.cotal("down")
    # c renews its lease well after b has released its own, so b would be recorded first.
    c.kill_manager()
    c.start()
    c.kill_manager()
    until(lambda: "c" in [event["cause"] for event in of_kind(a, "host-lost")])
    assert [event["cause"] for event in of_kind(a, "host-lost")] == ["c"]


def test_each_verdict_of_a_lane_is_recorded(fleet):
    repo = Repo(fleet)
    repo.begin("x", commit("one"), f"test -e {fleet.flag('good')}")
    assert repo.wait("x")["verdict"] == "failed"
    fleet.flag("good").touch()
    fleet.call("signal-lane", name="x")
    assert repo.wait("x")["verdict"] == "passed"
    failed, passed = of_kind(fleet, "lane-verdict", "x")
    assert (failed["cause"], passed["cause"]) == ("failed", "passed")
    assert "`test -e" in failed["detail"] and failed["id"] != passed["id"]


def test_a_failed_run_is_recorded_under_its_schedules_name(fleet):
    for name, script in (("good", "true"), ("nightly", "exit 4")):
        schedules.add(fleet, name, script)
        schedules.tick(fleet, name)
        run = schedules.last_run(fleet, name)
    (failed,) = of_kind(fleet, "schedule-failed")
    assert (failed["alias"], failed["cause"], failed["code"]) == ("nightly", "failed", 4)
    assert run["id"] in failed["detail"] and not of_kind(fleet, "failed")


def test_an_idle_event_says_whether_and_how_it_ends_a_turn(fleet):
    fleet.spawn("a", REPORTER, tty=True)
    turns = (["working", "done"], ["working", "idle"], ["working", "error", "idle"])
    report(fleet, "a", "state=idle", *(f"state={state}" for turn in turns for state in turn))
    idle = until(lambda: len(found := of_kind(fleet, "idle")) == 4 and found)
    assert [event.get("cause") for event in idle] == [None, "finished", "interrupted", None]


def test_no_value_of_a_variable_reaches_the_history(fleet):
    fleet.flag("secrets").write_text("PASSWORD=hunter2\n")
    given = {"env": {"TOKEN": TOKEN}, "env_files": [str(fleet.flag("secrets"))]}
    fleet.spawn("a", REPORTER, **given)
    shutil.copy("/dev/null", fleet.flag("secrets"))
    padding = "x" * 490  # The history's own cut then falls inside the token.
    report(fleet, "a", asking(f"curl -u me:hunter2 -H '{TOKEN}'"), asking(padding + TOKEN))
    script = 'echo "Log in with $TOKEN"; sleep 3600'
    fleet.spawn("b", ["sh", "-c", script], tty=True, blocked_when=["Log in"], env=given["env"])

    blocked = until(lambda: len(found := of_kind(fleet, "blocked")) == 3 and found)
    assert [(event["cause"], event["detail"]) for event in blocked] == [
        ("permission", "curl -u me:[$PASSWORD] -H '[$TOKEN]'"),
        ("permission", padding + "[$TOKEN]"),
        ("screen", "Log in with [$TOKEN]"),
    ]
