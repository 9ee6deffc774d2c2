"""Readiness, dependencies, restart limits and rolling updates."""

import socket
from datetime import datetime

import pytest

from smoke.rig import fleets
from smoke.rig.fleets import apply, events, pids, versions
from smoke.rig.processes import kill, until

CHAIN = """
web: {SERVER(v1), ready: {log: serving}, after: [worker]}
worker: {SERVER(v1), ready: {log: serving}, after: [db], replicas: 2}
db: {SERVER(v1), ready: {log: serving}}
"""


def workers(version, timeout="30s"):
    return (
        f"worker: {{SERVER({version}), ready: {{log: serving, timeout: {timeout}}}, replicas: 3}}\n"
    )


def assert_stopped_in_reverse(site):
    assert [line.partition("-")[0] for line in events(site)] == [
        "stop web",
        "stop worker",
        "stop worker",
        "stop db",
    ]
    site.flag("events").unlink()


def assert_started_in_order(site):
    log = events(site)
    assert log.index("ready db") < min(log.index(f"start worker-{n} v1") for n in (1, 2))
    assert max(log.index(f"ready worker-{n}") for n in (1, 2)) < log.index("start web v1")
    site.flag("events").unlink()


def test_after_waits_for_readiness_also_after_a_reboot_and_stops_go_in_reverse(fleet):
    fleet.flag("unready.db").touch()
    applying = fleet.send("apply", **fleets.request(fleet, CHAIN))
    until(lambda: len(pids(fleet)) == 4)
    assert "waiting for db" in fleet.cotal("ps").stdout
    assert fleet.agent("web")["blocker"] == "waiting for worker"
    assert list(versions(fleet)) in ([], ["db"])
    fleet.flag("unready.db").unlink()
    applying.result()
    assert_started_in_order(fleet)

    fleet.lose_seats()
    fleet.flag("unready.db").touch()
    fleet.start()
    until(lambda: fleet.agent("worker-2").get("blocker") == "waiting for db")
    fleet.flag("unready.db").unlink()
    fleet.await_agent("web", ready=True)
    assert_started_in_order(fleet)

    fleet.call("stop", all=True)
    assert_stopped_in_reverse(fleet)
    fleet.call("start", all=True)
    fleet.await_agent("web", ready=True)
    assert_started_in_order(fleet)
    fleet.cotal("down", "--with-agents")
    assert_stopped_in_reverse(fleet)


def test_an_agent_behind_a_stopped_one_says_so_and_starts_when_that_does(fleet):
    apply(fleet, "db: {SERVER(v1), ready: {log: serving}}")
    fleet.call("stop", names=["db"])
    error = fleet.refusal("apply", **fleets.request(fleet, CHAIN))
    assert "worker-1 is waiting for db (stopped)" in error.message
    fleet.call("start", names=["db"])
    fleet.await_agent("web", ready=True)


def test_a_job_that_succeeded_counts_as_ready_also_after_a_reboot(fleet):
    apply(
        fleet,
        """
        migrate: {command: echo migrated, restart: never, ready: {log: never printed}}
        web: {SERVER(v1), ready: {log: serving}, after: migrate}
        """,
    )
    fleet.lose_seats()
    fleet.start().await_agent("web", ready=True)
    assert fleet.output("migrate") == "migrated\n"


def test_starts_are_staggered(fleet):
    apply(fleet, "w: {SERVER(v1), ready: {log: serving}, replicas: 4, stagger: 1s}")
    starts = sorted(datetime.fromisoformat(a["startedAt"]) for a in fleet.call("ps")["agents"])
    # Three pauses. The first start may itself have been slow, so allow it one of them.
    assert (starts[-1] - starts[0]).total_seconds() > 2


def test_each_kind_of_probe_waits_times_out_and_recovers(fleet):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        agents = f"""
        log: {{SERVER(v1), ready: {{log: '^serv.ng$', timeout: 1s}}}}
        command: {{SERVER(v1), ready: {{command: 'cat go-$COTAL_NAME', timeout: 1s}}}}
        tcp: {{SERVER(v1), ready: {{tcp: {port.getsockname()[1]}, timeout: 1s}}}}
        broker: {{SERVER(v1), ready: {{broker: true, timeout: 1s}}}}
        """
        fleet.flag("unready.log").touch()
        error = fleet.refusal("apply", **fleets.request(fleet, agents))
        assert (error.exit_code, error.message.count("was not ready in time")) == (1, 4)
        until(lambda: "go-command: No such file" in fleet.agent("command")["note"])
        listed = fleet.call("ps")["agents"]
        assert {(agent["state"], agent["ready"]) for agent in listed} == {("running", False)}

        fleet.flag("unready.log").unlink()
        fleet.flag("go-command").touch()
        port.listen()
        fleet.connect(fleet.creds(fleet.agent("broker")))
        until(lambda: all(agent["ready"] for agent in fleet.call("ps")["agents"]))
    assert pids(fleet) == {agent["name"]: agent["pid"] for agent in listed}

    fleet.flag("unready.log").touch()
    kill(pids(fleet)["log"])
    assert fleet.await_agent("log", state="running", restarts=1)["ready"] is False


def test_a_pattern_that_backtracks_for_ever_stalls_no_agent(fleet):
    slow = f"command: echo {'a' * 60}!; exec sleep 3600, ready: {{log: '^(a+)+$', timeout: 4s}}"
    assert "too slow" in fleet.refusal("apply", **fleets.request(fleet, f"a: {{{slow}}}")).message


@pytest.mark.slow
def test_the_restart_limit_fails_also_an_agent_whose_runs_are_healthy(fleet):
    limited = "ready: {log: up}, restartLimit: {count: 1, window: 1m}"
    forgiven = (
        "command: echo up; sleep 0.3, ready: {log: up}, restartLimit: {count: 1, window: 100ms}"
    )
    agents = f"slow: {{command: echo up; sleep 5.1, {limited}}}\nforgiven: {{{forgiven}}}"
    # Whether apply catches `forgiven` in its first, short run is beside the point.
    fleet.send("apply", **fleets.request(fleet, agents)).exception()
    failed = fleet.await_agent("slow", state="failed", restarts=1)
    assert (failed["lastExit"]["code"], "restart limit of 1 in 1m" in failed["note"]) == (0, True)
    assert fleet.agent("forgiven")["restarts"] > 2 and fleet.agent("forgiven")["phase"] == "active"


def test_the_stop_signal_is_the_specs(fleet):
    apply(fleet, "a: {command: echo up; exec sleep 3600, ready: {log: up}, stopSignal: usr1}")
    assert fleet.call("stop", names=["a"])["agents"][0]["lastExit"]["signal"] == "SIGUSR1"


def test_a_changed_set_rolls_one_at_a_time_gated_on_readiness(fleet):
    apply(fleet, workers("v1"))
    fleet.flag("events").unlink()
    apply(fleet, workers("v2"))
    steps = ("stop worker-{}", "start worker-{} v2", "ready worker-{}")
    assert events(fleet) == [step.format(n) for n in (1, 2, 3) for step in steps]


def test_a_roll_halts_at_the_first_failure_and_a_repeat_does_not_pass_it(fleet):
    web = "web: {SERVER(%s), ready: {log: serving}, after: worker}"
    apply(fleet, workers("v1") + web % "v1")
    before = pids(fleet)
    fleet.flag("unready.v2").touch()
    for _ in range(2):
        error = fleet.refusal("apply", **fleets.request(fleet, workers("v2", "300ms") + web % "v3"))
        assert "worker-1 was not ready in time" in error.message
        assert "halted, with 2 on the old spec" in error.message
        assert {name for name, _ in pids(fleet).items() - before.items()} == {"worker-1"}

    apply(fleet, workers("v1") + web % "v1")
    assert {name for name, _ in pids(fleet).items() - before.items()} == {"worker-1"}
    assert set(versions(fleet).values()) == {"v1"}


def test_a_roll_with_no_probe_halts_at_a_replica_that_keeps_exiting(fleet):
    apply(fleet, "worker: {command: exec sleep 3600, replicas: 2}")
    survivor = pids(fleet)["worker-2"]
    error = fleet.refusal(
        "apply", **fleets.request(fleet, "worker: {command: exit 3, replicas: 2}")
    )
    assert "worker-1 is not ready: it keeps exiting (code 3)" in error.message
    assert pids(fleet)["worker-2"] == survivor


@pytest.mark.parametrize("interruption", ["a newer apply", "a stop"])
def test_a_roll_that_hangs_holds_up_neither_its_correction_nor_a_stop(fleet, interruption):
    apply(fleet, workers("v1"))
    fleet.flag("unready.v2").touch()
    hanging = fleet.send("apply", **fleets.request(fleet, workers("v2", "1h")))
    until(lambda: versions(fleet)["worker-1"] == "v2")
    if interruption == "a stop":
        fleet.manager.terminate()
        assert fleet.manager.wait(20) == 0
        fleet.start()
    apply(fleet, workers("v3"))
    assert hanging.exception() is not None
    assert set(versions(fleet).values()) == {"v3"}


def test_a_roll_halts_at_a_replica_that_crashes_just_after_it_is_ready(fleet):
    agents = "worker: {command: echo up; %s, replicas: 2, ready: {log: up}}"
    apply(fleet, agents % "exec sleep 3600")
    survivor = pids(fleet)["worker-2"]
    for _ in range(2):
        error = fleet.refusal("apply", **fleets.request(fleet, agents % "sleep 0.1; exit 1"))
        assert ("keeps exiting" in error.message, pids(fleet)["worker-2"]) == (True, survivor)


@pytest.mark.parametrize("command", ["rm", "stop"])
def test_a_roll_neither_undoes_nor_hides_a_command_that_overtakes_it(fleet, command):
    apply(fleet, workers("v1"))
    fleet.flag("unready.v2").touch()
    rolling = fleet.send("apply", **fleets.request(fleet, workers("v2")))
    until(lambda: versions(fleet)["worker-1"] == "v2")
    fleet.call(command, names=["worker-2", "worker-3"])
    fleet.flag("unready.v2").unlink()
    assert "worker-2 was stopped or removed meanwhile" in str(rolling.exception())
    assert list(pids(fleet)) == ["worker-1"]


def test_a_corrected_stagger_takes_effect_at_once(fleet):
    agents = "w: {SERVER(v1), ready: {log: serving}, replicas: 3, stagger: %s}"
    fleet.send("apply", **fleets.request(fleet, agents % "1h"))
    until(lambda: str(fleet.call("ps")).count("waiting for its staggered turn") == 2)
    apply(fleet, agents % "10ms")
    assert len(versions(fleet)) == 3


def test_apply_fails_if_a_dependency_dies_before_its_dependants_have_started(fleet):
    agents = """
    db: {SERVER(v1), ready: {log: serving}, restart: never}
    w: {SERVER(v1), ready: {log: serving}, replicas: 2, stagger: 1h, after: db}
    """
    applying = fleet.send("apply", **fleets.request(fleet, agents))
    until(lambda: len(versions(fleet)) == 2)
    kill(pids(fleet)["db"])
    assert "is waiting for db" in str(applying.exception())
    assert applying.exception().exit_code == 1
