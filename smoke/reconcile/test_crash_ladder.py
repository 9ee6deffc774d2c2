"""SIGKILL just before and just after every durable step. `Row.check_promises` must then pass."""

import time
from pathlib import Path

import pytest

from cotal.creds import Creds
from cotal.manifest import load
from smoke.rig import fleets
from smoke.rig.ladder import Row
from smoke.rig.processes import until

LAUNCH = ["write-spec", "write-provisioning", "write-credential", "start-seat", "write-active"]
RETIREMENT = [
    "write-spec",
    "write-terminalizing",
    "end-seat",
    "withdraw-credential",
    "write-revocation",
    "push-revocation",
    "write-progress",
    "clean-up",
    "write-retired",
    "forget-seat",
]
ADOPTION = ["write-epoch", "write-operator-credential", "write-lease", "greet-keeper"]
SET_UP = [
    "write-identity",
    "write-keys",
    "start-broker",
    "create-bucket",
    "write-format",
    "write-fleet-note",
]

either_side = pytest.mark.parametrize("when", ["before", "after"])


@pytest.fixture
def row(site):
    return Row(site)


@pytest.mark.slow_except(step="start-seat", when="after")
@either_side
@pytest.mark.parametrize("step", LAUNCH)
def test_launch(row, step, when):
    row.start(row.wired(step, when))
    row.arm()
    row.site.send("spawn", name="subject", launch=row.launch())
    row.await_kill()
    row.check_outage()
    row.start()
    row.check_promises(subject=None if (step, when) == ("write-spec", "before") else "running")


@pytest.mark.slow_except(step="push-revocation")
@either_side
@pytest.mark.parametrize("step", RETIREMENT)
def test_retirement(row, step, when):
    row.start(row.wired(step, when))
    agent = row.spawn()
    row.arm()
    row.site.send("stop", names=["subject"])
    row.await_kill()
    row.check_outage()
    row.start()
    if (step, when) == ("write-spec", "before"):
        assert row.converge(subject="running")["subject"]["pid"] == agent["pid"]
        row.check_promises(subject="running")
    else:
        stopped = row.converge(subject="stopped")["subject"]
        assert stopped.get("lastExit", {}).get("signal") == "SIGTERM"
        row.check_promises(subject="stopped")


@pytest.mark.slow_except(step="rename-credential")
@pytest.mark.parametrize(
    ("step", "when"),
    [
        ("write-credential", "before"),
        ("rename-credential", "before"),
        ("write-credential", "after"),
        ("write-lease", "before"),
        ("write-lease", "after"),
    ],
)
def test_renewal(row, step, when):
    row.site.configure(credential_ttl="6s", lease="3s")
    row.start(row.wired(step, when))
    agent = row.spawn()
    row.arm()
    row.await_kill()
    left = Creds.parse(row.site.creds(agent))
    row.check_outage()

    row.site.configure(credential_ttl="1h")
    row.start()
    until(lambda: Creds.parse(row.site.creds(agent)).claims()["exp"] > time.time() + 60)
    assert Creds.parse(row.site.creds(agent)).seed == left.seed
    assert row.converge(subject="running")["subject"]["pid"] == agent["pid"]
    row.collect_credentials()
    row.check_promises(subject="running")


@pytest.mark.slow_except(step="write-lease", when="after")
@either_side
@pytest.mark.parametrize("step", ADOPTION)
def test_adoption(row, step, when):
    row.start()
    agent = row.spawn()
    row.site.kill_manager()
    row.arm()
    row.site.launch_manager(command=row.wired(step, when))
    row.await_kill()
    row.check_outage()
    row.start()
    assert row.converge(subject="running")["subject"]["pid"] == agent["pid"]
    row.check_promises(subject="running")


@pytest.mark.slow_except(step="write-keys")
@pytest.mark.parametrize("step", SET_UP)
def test_first_start(row, step):
    row.arm()
    row.site.launch_manager(command=row.wired(step, "after"))
    row.await_kill()
    row.start()
    row.check_promises(subject=None)


@pytest.mark.slow_except(command="spawn", when="after")
@pytest.mark.parametrize(
    ("victim", "command", "step", "when"),
    [
        ("keeper", "spawn", "start-seat", "before"),
        ("keeper", "spawn", "start-seat", "after"),
        ("keeper", "stop", "end-seat", "before"),
        ("keeper", "stop", "clean-up", "before"),
        ("keeper", "stop", "forget-seat", "before"),
        ("both", "spawn", "start-seat", "before"),
        ("both", "spawn", "start-seat", "after"),
        ("both", "stop", "end-seat", "before"),
        ("both", "stop", "clean-up", "before"),
        ("both", "stop", "forget-seat", "before"),
        ("broker", "spawn", "write-provisioning", "after"),
        ("broker", "spawn", "write-active", "before"),
        ("broker", "stop", "write-revocation", "after"),
        ("broker", "stop", "push-revocation", "after"),
        ("broker", "stop", "write-retired", "before"),
    ],
)
def test_keeper_or_broker(row, victim, command, step, when):
    row.start(row.wired(step, when, victim))
    if command == "stop":
        row.spawn()
    row.arm()
    request = (
        {"names": ["subject"]} if command == "stop" else {"name": "subject", "launch": row.launch()}
    )
    row.site.send(command, **request)
    row.await_kill(victim)
    if victim == "both":
        until(lambda: len(row.site.events("launched", alias="bystander")) == 2)
    state = "stopped" if command == "stop" else "running"
    row.check_promises(subject=state, keeper_survived=victim != "both")


@pytest.mark.slow
def test_crashes_during_recovery_only_shrink_the_remaining_work(row):
    names = ["a", "b", "c"]
    row.site.configure(sweep_concurrency=1)
    row.start()
    old = {name: row.spawn(name)["lifecycleUid"] for name in names}
    row.site.kill_manager()
    row.site.lose_keeper()
    rows, order = row.site.rows(), ["freeze", "end-seat", "revoke", "clean-up", "free"]

    def remaining(name):
        # With no manager, no command shows the slots; this only looks.
        slot = rows.get(f"slot.{name}")
        if slot["lifecycleUid"] != old[name]:
            return 0
        return len(order) - (order.index(slot["finishedStep"]) + 1 if "finishedStep" in slot else 0)

    history = [[remaining(name) for name in names]]
    for step in [
        "end-seat",
        "push-revocation",
        "clean-up",
        "write-retired",
        "start-seat",
        "write-retired",
    ]:
        row.arm()
        row.site.launch_manager(command=row.wired(step, "after"))
        row.await_kill()
        history.append([remaining(name) for name in names])
        assert all(now <= before for before, now in zip(*history[-2:], strict=True)), history
    assert sum(history[-1]) < sum(history[1]) < sum(history[0])

    row.start()
    row.check_promises(keeper_survived=False, **dict.fromkeys(names, "running"))


@pytest.mark.slow_except(step="write-retired")
@pytest.mark.parametrize(
    ("step", "when"),
    [
        ("write-set", "before"),
        ("write-set", "after"),
        ("write-spec", "after"),
        ("write-retired", "after"),
        ("write-active", "before"),
    ],
)
def test_a_roll_is_finished_by_the_next_apply(row, step, when):
    def file(version, replicas):
        worker = f"worker: {{SERVER({version}), ready: {{log: serving}}, replicas: {replicas}}}"
        return str(row.site.folder / fleets.write(row.site, worker))

    row.start(row.wired(step, when))
    row.cotal("apply", "-f", file("v1", 3))
    row.collect_credentials()
    row.arm()
    row.site.send("apply", fleet=load.load(Path(file("v2", 3))))
    row.await_kill()
    row.check_outage()
    assert len(row.site.running_uids()) >= 3, "the bystander, and all replicas but one"

    row.start()
    row.cotal("apply", "-f", file("v2", 3))
    assert fleets.versions(row.site) == dict.fromkeys(["worker-1", "worker-2", "worker-3"], "v2")
    assert [fleets.events(row.site).count(f"start worker-{n} v2") for n in (2, 3)] == [1, 1]
    row.check_fleet(**dict.fromkeys(fleets.versions(row.site), "running"))
