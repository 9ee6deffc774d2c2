"""`oneShot`: a step that is ready once it has exited 0."""

import json
from functools import partial

import pytest

from smoke.rig import fleets, hosts
from smoke.rig.fleets import apply, pids, versions
from smoke.rig.ladder import Row
from smoke.rig.processes import until

# It notes its version as it begins and ends. It waits while `block` exists, and fails with `fail`.
STEP = (
    "echo $0 >> begun; while [ -e block ]; do sleep 0.02; done; "
    "[ ! -e fail ] || exit 7; echo $0 >> ended"
)


def stack(step, web, *, replicas=2, more="", web_more=""):
    return f"""
    migrate: {{command: [sh, -c, '{STEP}', {step}], oneShot: true{more}}}
    web: {{SERVER({web}), ready: {{log: serving}}, after: migrate, replicas: {replicas}{web_more}}}
    """


def lines(site, name):
    return site.flag(name).read_text().split() if site.flag(name).exists() else []


def test_it_is_ready_only_once_it_has_exited_0_also_to_another_host(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.flag("block").touch()
    agents = stack("v1", "v1", more=", on: b", web_more=", on: a")
    applying = a.send("apply", **fleets.request(a, agents))
    until(lambda: lines(a, "begun"))
    assert a.await_agent("migrate", state="running")["ready"] is False
    assert list(pids(a)) == ["migrate"]
    a.flag("block").unlink()
    applying.result()
    assert [a.agent("migrate")[key] for key in ("state", "ready")] == ["exited", True]
    assert set(apply(a, agents).values()) == {"unchanged"}

    a.call("stop", names=["web"])
    a.flag("block").touch()
    b.call("start", names=["migrate"])
    starting = a.send("start", names=["web"])
    a.await_agent("web-1", blocker="waiting for migrate")
    a.flag("block").unlink()
    starting.result()
    assert lines(a, "ended") == ["v1", "v1"]


def test_a_failure_leaves_what_comes_after_it_alone_and_the_next_apply_tries_again(fleet):
    old = "old: {SERVER(v1), ready: {log: serving}, after: migrate}"
    apply(fleet, stack("v1", "v1") + old)
    before, rows = pids(fleet), fleet.rows()
    keys = ["spec.web-1", "spec.web-2", "set.web", "spec.old"]
    revisions = list(map(rows.revision, keys))
    fleet.flag("fail").touch()
    agents = stack("v2", "v2", replicas=1) + "new: {SERVER(v2), ready: {log: serving}, after: web}"
    for attempts in (1, 2):
        error = fleet.refusal("apply", **fleets.request(fleet, agents, prune=True))
        assert "migrate has failed: it exited (code 7)" in error.message
        assert (pids(fleet), list(map(rows.revision, keys))) == (before, revisions)
        assert lines(fleet, "begun").count("v2") == attempts

    fleet.flag("fail").unlink()
    assert "it had failed" in fleet.cotal("apply", "-f", "fleet.yaml", "--prune").stdout
    assert (list(pids(fleet)), versions(fleet)["web-1"]) == (["migrate", "new", "web-1"], "v2")


def test_a_new_step_that_fails_keeps_even_new_agents_from_being_written(fleet):
    fleet.flag("fail").touch()
    retried = stack("v1", "v1", more=", restart: on-failure")
    error = fleet.refusal("apply", **fleets.request(fleet, retried))
    assert "migrate keeps failing (code 7)" in error.message
    assert list(pids(fleet)) == ["migrate"]


def test_a_changed_step_lets_the_running_one_finish(fleet):
    fleet.flag("block").touch()
    first = fleet.send("apply", **fleets.request(fleet, stack("v1", "v1")))
    until(lambda: lines(fleet, "begun"))
    said = []
    fleet_file = fleets.request(fleet, stack("v2", "v2"))["fleet"]
    second = fleet.begin(fleet.client.apply(fleet_file, on_progress=said.append))
    until(lambda: second.done() or "waiting for its earlier run" in str(said) or len(said) > 3)
    fleet.flag("block").unlink()
    second.result()
    assert (lines(fleet, "ended"), "took over" in str(first.exception())) == (["v1", "v2"], True)


def await_its_earlier_run(site, agents):
    """Apply while a step is blocked, and unblock it once `apply` waits for it or has ended it."""
    said, begun = [], len(lines(site, "begun"))
    fleet_file = fleets.request(site, agents)["fleet"]
    applying = site.begin(site.client.apply(fleet_file, on_progress=said.append))
    until(lambda: "its earlier run" in str(said) or "v2" in lines(site, "begun")[begun:])
    site.flag("block").unlink()
    applying.result()


def test_a_step_that_begins_during_the_apply_that_changes_it_is_not_cut_short(fleet):
    db = "db: {SERVER(%s), ready: {log: serving, timeout: 1h}}"
    for name in ("unready.v1", "block"):
        fleet.flag(name).touch()
    step = partial(stack, web="v2", replicas=0, more=", after: db")
    fleet.send("apply", **fleets.request(fleet, step("v1") + db % "v1"))
    until(lambda: "migrate" in pids(fleet))
    fleet.await_agent("migrate", blocker="waiting for db")
    await_its_earlier_run(fleet, step("v2") + db % "v2")
    assert lines(fleet, "ended") == lines(fleet, "begun")


def test_a_retry_of_a_step_is_not_cut_short_either(fleet):
    def retried(version):
        agents = stack(version, "v1", replicas=0, more=", restart: on-failure")
        return agents.replace("echo $0 >> begun", "mkdir once && exit 1; echo $0 >> begun")

    fleet.flag("block").touch()
    fleet.send("apply", **fleets.request(fleet, retried("v1")))
    until(lambda: lines(fleet, "begun"))
    await_its_earlier_run(fleet, retried("v2"))
    assert lines(fleet, "ended") == ["v1", "v2"]


def test_order_only_waits_for_a_steps_launch_alone_also_on_another_host(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    for name in ("block", "unready.db"):
        a.flag(name).touch()
    agents = stack("v1", "v1", more=", on: b, after: db", web_more=", on: a, orderOnly: true")
    agents += "db: {SERVER(v1), ready: {log: serving}}"
    applying = a.send("apply", **fleets.request(a, agents))
    until(lambda: "web-2" in pids(a))
    a.await_agent("web-2", blocker="waiting for migrate")
    a.flag("unready.db").unlink()
    assert a.await_agent("web-2", ready=True)["spec"]["orderOnly"] is True
    assert "migrate (only until launched)" in a.cotal("inspect", "web-2").stdout
    a.flag("block").unlink()
    applying.result()


def test_a_running_step_is_not_ready_to_a_ps_that_finds_no_manager(fleet):
    fleet.spawn("step", one_shot=True, restart="never")
    fleet.kill_manager()
    (step,) = json.loads(fleet.cotal("ps", "--json", code=4).stdout)["agents"]
    assert (step["state"], step["ready"]) == ("running", False)


def test_a_reboot_repeats_no_success_and_what_it_interrupts_waits_for_an_apply(fleet):
    apply(fleet, stack("v1", "v1"))
    fleet.lose_seats()
    fleet.start().await_agent("web-2", ready=True)
    assert lines(fleet, "begun") == ["v1"]

    fleet.flag("block").touch()
    fleet.call("start", names=["migrate"])
    until(lambda: len(lines(fleet, "begun")) == 2)
    fleet.lose_seats()
    fleet.flag("block").unlink()
    fleet.start().await_agent("migrate", state="failed")
    fleet.await_agent("web-2", blocker="waiting for migrate")
    assert apply(fleet, stack("v1", "v1"))["migrate"] == "replace"
    assert lines(fleet, "ended") == ["v1", "v1"]


@pytest.mark.slow
def test_a_long_step_is_waited_for_and_one_that_a_shutdown_ends_runs_again(fleet):
    apply(fleet, "long: {command: sleep 6, oneShot: true}", name="long.yaml")
    fleet.flag("block").touch()
    fleet.send("apply", **fleets.request(fleet, stack("v1", "v1")))
    until(lambda: lines(fleet, "begun"))
    fleet.cotal("down", "--with-agents")
    fleet.flag("block").unlink()
    fleet.start().await_agent("migrate", state="exited")
    assert (lines(fleet, "begun"), lines(fleet, "ended")) == (["v1", "v1"], ["v1"])


@pytest.mark.slow
def test_a_step_whose_host_has_gone_runs_again_only_if_its_paths_changed_for_others(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    agents = stack("v1", "v1", more=", envFile: .env", web_more=", envFile: .env, on: a")
    a.flag(".env").write_text("TOKEN=1")
    a.call("cordon", name="a")
    apply(a, agents.replace("replicas: 2", "replicas: 0"))
    a.call("uncordon", name="a")
    b.kill_manager()
    assert apply(a, agents)["migrate"] == "unchanged"
    a.flag(".env").write_text("TOKEN=2")
    assert apply(a, agents)["migrate"] == "replace"
    assert lines(a, "ended") == ["v1", "v1"]


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["write-launch-key", "write-launch-record"])
def test_a_death_at_the_launch_record_loses_neither_the_run_nor_an_edit(site, step, when):
    row, agents = Row(site), stack("v1", "v1", replicas=0, more=", envFile: .env")
    site.flag(".env").write_text("TOKEN=1")
    row.start(row.wired(step, when))
    row.arm()
    site.send("apply", **fleets.request(site, agents))
    row.await_kill()
    row.check_outage()
    row.start()
    row.check_fleet(migrate="exited")
    site.flag(".env").write_text("TOKEN=2")
    assert (lines(site, "ended"), apply(site, agents)) == (["v1"], {"migrate": "replace"})
