"""Several hosts on one broker: placement, commands by name, and maintenance."""

import json
import shutil
import time

import pytest

from smoke.rig import fleets, hosts
from smoke.rig.hosts import copies
from smoke.rig.ladder import Row
from smoke.rig.processes import frozen, until
from smoke.rig.proxy import Proxy
from smoke.rig.site import CLEANUP
from smoke.rig.terminal import Terminal


def placed(site):
    return {agent["name"]: agent.get("host") for agent in site.call("ps")["agents"]}


def name_stewarded_by(*sites):
    names = map("x{}".format, range(99))
    return next(n for n in names if hosts.steward_of(n, *sites) is sites[0])


def test_a_second_home_joins_and_every_command_reaches_the_owner(sites):
    a, b = sites("a"), sites("b")
    a.start("--host-name", "a").cotal("host", "invite", "b", "--out", "b.join")
    assert (a.folder / "b.join").stat().st_mode & 0o777 == 0o600
    b.start("--join", "b.join", "--labels", "gpu=yes")
    until(lambda: "gpu=yes" in a.cotal("hosts").stdout)
    assert "on b" in a.cotal("spawn", "x", "--on", "b", "--tty", "--", "cat").stdout
    assert list(copies([a, b], "x")) == ["b"]

    a.type("x", "hello")
    user = Terminal.cotal(a, "attach", "x")
    user.sees("hello")
    user.press("there\r")
    until(lambda: a.screen("x").count("there") == 2)
    assert "there" in a.cotal("logs", "x").stdout
    (wide,) = a.call("ps", wide=True)["agents"]
    assert (wide["host"], wide["usage"]["processes"], wide["connected"]) == ("b", 1, False)

    a.call("hold", name="x")
    assert "held" in a.refusal("stop", names=["x"]).message
    assert "refused-foreign" in a.cotal("status", "--fleet").stdout
    assert a.call("release", name="x")["state"] == "stopped"
    a.call("start", names=["x"])
    creds = b.creds(a.agent("x"))
    # With its own manager down, a home asks another.
    a.lose_manager()
    assert a.call("rm", names=["x"]) and not copies([a, b], "x") and not a.accepts(creds)
    assert [row["verdict"] for row in b.json("status", "--components")["components"]] == [
        "serving"
    ] * 3

    clone = sites("clone")
    assert "has been used" in clone.cotal("up", "--join", "b.join", code=1).stderr
    assert (
        "belongs to another fleet"
        in sites("other").start().cotal("up", "--join", "b.join", code=1).stderr
    )


@pytest.mark.slow
def test_launches_under_way_are_counted_once_whenever_the_hosts_answer(sites):
    a, _, _ = hosts.fleet_of(sites, "a", "b", "c", lease="20s")
    for wave in range(1, 5):
        fleets.apply(a, f"w: {{command: [sleep, 1h], replicas: {30 * wave}}}")
        assert sorted(placed(a).values()) == sorted("abc" * 10 * wave)


def test_placement_spreads_and_says_host_by_host_why_nothing_fits(sites):
    (a,) = hosts.fleet_of(sites, "a")
    b, c = hosts.invite(a, sites("b")), hosts.invite(a, sites("c"))
    (a.folder / "only-b").mkdir()
    shutil.copy("/bin/sleep", a.folder / "only-b/special")
    b.env["PATH"] = f"{a.folder / 'only-b'}:{b.env['PATH']}"
    b.configure(max_agents=4)
    c.configure(labels="zone=c")
    hosts.start_together([b, c])

    fleets.apply(a, "w: {command: [sleep, 1h], replicas: 9}")
    assert sorted(placed(c).values()) == sorted("abc" * 3)
    assert c.spawn("labelled", labels={"zone": "c"})["host"] == "c"
    assert c.spawn("special", ["special", "1h"])["host"] == "b"
    assert c.call("restart", names=["special"])["agents"][0]["host"] == "b", "its place is its own"
    refusal = a.refusal("spawn", name="more", launch=a.launch(["special", "1h"]))
    assert refusal.code == "cannot-start"
    assert (
        "a: no such program: 'special'; b: it is full, with 4 agents; c: no such" in refusal.message
    )
    assert (
        a.refusal(
            "spawn", name="more", launch=a.launch(min_free_memory_bytes=1 << 49)
        ).message.count("free memory")
        == 3
    )
    assert a.refusal("inspect", name="more").code == "not-found"


def test_order_and_rolls_hold_across_hosts(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    file = """
        db: {SERVER(v1), ready: {log: serving}, on: a}
        web: {SERVER(%s), ready: {log: serving}, on: b, after: db, replicas: 2}
    """
    a.flag("unready.db").touch()
    applying = b.send("apply", **fleets.request(a, file % "v1"))
    until(lambda: any(x.get("note") == "waiting for db" for x in a.call("ps")["agents"]))
    a.flag("unready.db").unlink()
    applying.result()
    assert fleets.events(a)[:2] == ["start db v1", "ready db"]

    a.flag("events").unlink()
    fleets.apply(a, file % "v2")
    assert [event.split()[0] for event in fleets.events(a)] == ["stop", "start", "ready"] * 2
    a.call("stop", all=True)
    assert fleets.events(a)[-1] == "stop db"


def test_drain_moves_what_may_move_and_a_removed_host_leaves(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    fleets.apply(a, "w: {SERVER(v1), ready: {log: serving}, replicas: 2}")
    a.spawn("pinned", on="b")
    assert "a: it is cordoned; b: it is cordoned" in a.refusal("drain", name="b").message
    assert set(placed(a).values()) == {"b"}, "nothing was ended that could not be replaced"

    a.call("uncordon", name="a")
    a.flag("events").unlink()
    assert "pinned stays on b" in a.cotal("host", "drain", "b", code=1).stderr
    assert [event.split()[0] for event in fleets.events(a)] == ["stop", "start", "ready"] * 2
    assert placed(a) == {"pinned": "b", "w-1": "a", "w-2": "a"}
    assert "still has pinned" in a.refusal("remove-host", name="b").message
    assert "only broker" in a.refusal("remove-host", name="a").message
    a.call("rm", names=["pinned"])
    a.cotal("host", "remove", "b")
    assert b.manager.wait(30) == 1 and "has been removed" in b.log()
    assert [host["name"] for host in a.json("hosts")["hosts"]] == ["a"]


def test_silence_alone_moves_nothing_and_an_evicted_host_ends_its_copies(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    old = {"x": a.spawn("x", cleanup=CLEANUP), "job": a.spawn("job", restart="never")}
    creds = b.creds(old["x"])
    connection = a.connect(creds)
    a.call("uncordon", name="a")
    assert "has not expired" in a.refusal("evict", name="b").message

    with frozen(b.manager.pid):
        listing = a.json("ps", code=4)
        assert [(x["state"], x["host"]) for x in listing["agents"]] == [("unknown", "b")] * 2
        until(lambda: hosts.state_of(a, "b") == "expired")
        assert (
            "b is silent" in a.refusal("spawn", name="x", launch=a.launch(cleanup=CLEANUP)).message
        )
        assert "b is silent" in a.refusal("reconcile").message and list(copies([a, b], "x")) == [
            "b"
        ]

        a.cotal("host", "evict", "b", code=2)
        moved = json.loads(a.cotal("host", "evict", "b", "--yes", "--json").stdout)
        assert {x["name"]: x["state"] for x in moved["agents"]} == {"job": "failed", "x": "running"}
        assert a.agent("job")["cause"] == "abandoned"
        until(lambda: connection.is_closed)
        assert not a.accepts(creds) and list(copies([a, b], "x")) == ["a", "b"]
        new, revision = a.agent("x"), a.rows().revision("slot.x")

    until(lambda: b.call("status")["agentCount"] == 0 and not b.running_uids())
    until(lambda: b.cleanups("x") == [old["x"]["lifecycleUid"]])
    assert (a.agent("x")["pid"], a.rows().revision("slot.x")) == (new["pid"], revision)
    assert hosts.state_of(a, "b") == "live" and not a.accepts(creds)


def test_a_manager_that_wakes_after_a_takeover_has_its_write_refused(sites):
    (a,) = hosts.fleet_of(sites, "a")
    b = hosts.invite(a, sites("b"))
    proxy = Proxy(b)
    b.start("--broker-timeout", "60s")
    a.call("cordon", name="a")
    late = proxy.hold_write("slot.x", '"phase":"active"')
    a.send("spawn", name="x", launch=a.launch())
    assert late.struck.wait(30)
    with frozen(b.manager.pid):
        a.call("uncordon", name="a")
        until(lambda: hosts.state_of(a, "b") == "expired")
        (new,) = a.call("evict", name="b")["agents"]
        assert b"wrong last sequence" in proxy.deliver(late, answer_manager=True)
    until(lambda: copies([a, b], "x") == {"a": [new["pid"]]})
    until(lambda: b.reconciliation()["state"] in ("idle", "recovered"))


def test_an_agent_that_opts_in_leaves_a_partitioned_host_and_its_copy_stays_off_the_bus(sites):
    (a,) = hosts.fleet_of(sites, "a")
    b = hosts.invite(a, sites("b"))
    proxy = Proxy(b)
    b.start("--broker-timeout", "1s", "--credential-ttl", "2s")
    a.call("cordon", name="a")
    old, stays = a.spawn("x", reschedule_after_ms=3000), a.spawn("stays")
    a.call("uncordon", name="a")

    proxy.black_hole = True
    until(lambda: "a" in copies([a, b], "x"))
    assert a.events("retired", alias="x", cause="abandoned")
    assert copies([a, b], "stays") == {"b": [stays["pid"]]}
    # Its host goes on renewing it, so the revocation must outlast any credential's life.
    assert a.rows().get("revocations.agents")["actors"][old["actor"]] > time.time() + 365 * 86400
    renewed = b.creds(old)
    assert not a.accepts(until(lambda: b.creds(old) != renewed and b.creds(old)))

    proxy.black_hole = False
    until(lambda: list(copies([a, b], "x")) == ["a"])
    assert a.await_agent("stays", state="running")["pid"] == stays["pid"]
    until(
        lambda: a.rows().get("revocations.agents")["actors"].get(old["actor"], 0) < time.time() + 60
    )


@pytest.mark.slow_except(step="write-takeover", when="after")
@pytest.mark.parametrize(
    ("step", "when"),
    [
        ("write-takeover", "before"),
        ("write-takeover", "after"),
        ("push-revocation", "after"),
        ("write-retired", "after"),
    ],
)
def test_an_evictor_that_dies_halfway_is_finished_by_another(sites, step, when):
    a, c = hosts.fleet_of(sites, "a", "c")
    b, row = hosts.invite(a, sites("b")), Row(a)
    b.start(command=row.wired(step, when))
    name = name_stewarded_by(b, a)
    for host in "ab":
        a.call("cordon", name=host)
    old = a.spawn(name, cleanup=CLEANUP)
    creds = c.creds(old)
    a.call("uncordon", name="a")
    c.manager.terminate()
    c.manager.wait()
    until(lambda: hosts.state_of(b, "c") == "expired")

    row.arm()
    b.send("evict", name="c")
    assert b.manager.wait(30) == -9
    new = a.await_agent(name, state="running", host="a")
    assert not a.accepts(creds)
    c.start()
    until(lambda: copies([a, b, c], name) == {"a": [new["pid"]]} and c.cleanups(name))


@pytest.mark.slow_except(step="end-seat")
@pytest.mark.parametrize("step", ["end-seat", "withdraw-credential", "clean-up", "forget-seat"])
def test_a_host_that_dies_while_ending_its_old_copy_finishes_that_later(sites, step):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    old, row = a.spawn("x", cleanup=CLEANUP), Row(b)
    creds = b.creds(old)
    a.call("uncordon", name="a")
    b.manager.terminate()
    b.manager.wait()
    (new,) = a.call("evict", name="b")["agents"]
    row.arm()
    b.launch_manager(command=row.wired(step, "before"))
    row.await_kill()
    b.start()
    until(lambda: not any(b.home.seats.iterdir()))
    assert set(b.cleanups("x")) == {old["lifecycleUid"]} and not any(b.home.creds.iterdir())
    assert copies([a, b], "x") == {"a": [new["pid"]]} and not a.accepts(creds)


def test_a_lost_seat_returns_on_its_own_host(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    old = a.spawn("x")
    a.call("uncordon", name="a")
    a.call("cordon", name="b")
    b.lose_keeper()
    until(lambda: (now := a.agent("x"))["lifecycleUid"] != old["lifecycleUid"] and now.get("pid"))
    assert list(copies([a, b], "x")) == ["b"]


def test_a_drain_starts_nothing_that_was_stopped_or_has_finished_meanwhile(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    a.spawn("first", cleanup=CLEANUP)
    a.spawn("stopped")
    job = "echo run >> runs; until [ -e finish ]; do sleep 0.02; done"
    a.spawn("job", ["sh", "-c", job], restart="on-failure")
    a.call("uncordon", name="a")
    a.flag("block.first").touch()
    draining = a.send("drain", name="b")
    until(lambda: a.cleanups("first"))
    a.call("stop", names=["stopped"])
    a.flag("finish").touch()
    a.await_agent("job", state="exited")
    a.flag("block.first").unlink()
    assert [agent["name"] for agent in draining.result(30)["agents"]] == ["first"]
    assert (a.agent("stopped")["state"], a.flag("runs").read_text()) == ("stopped", "run\n")


def test_waiting_for_another_host_holds_up_no_stop(sites):
    a, _ = hosts.fleet_of(sites, "a", "b")
    a.spawn("x", on="b", cleanup=CLEANUP)
    a.flag("block.x").touch()
    a.send("stop", names=["x"])
    until(lambda: a.cleanups("x"))
    a.manager.terminate()
    assert a.manager.wait(60) == 0


def test_a_silent_host_costs_only_its_own_agents_logs(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    for name, host in (("here", "a"), ("there", "b")):
        a.spawn(name, ["sh", "-c", "echo said; sleep 1h"], on=host)
    until(lambda: a.cotal("logs", "there", "here").stdout.count("said") == 2)
    b.kill_manager()
    shown = a.cotal("logs", "there", "here", code=4)
    assert (shown.stdout, shown.stderr) == (
        "here  | said\n",
        "warning: there: the host b is silent\n",
    )


def test_an_address_that_is_not_this_machines_is_refused_and_not_remembered(site):
    assert "no address of this machine" in site.cotal("up", "--listen", "192.0.2.1", code=1).stderr
    site.cotal("up", "--listen", "127.0.0.1", "--tls", "on")
    assert [site.cotal("ps").stderr for _ in range(3)] == [""] * 3


def test_a_job_that_may_have_started_is_not_run_again_by_a_takeover(sites):
    fleet = a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    pid = a.spawn("job", restart="never")["pid"]
    a.call("uncordon", name="a")
    assert not a.events("broker error") + b.events("broker error")
    b.kill_manager()
    # As a manager leaves it that found the launch cut short, and died before it asked its keeper.
    a.rows().update("slot.job", phase="terminalizing", cause="interrupted", finishedStep="freeze")
    until(lambda: hosts.state_of(a, "b") == "expired")
    a.call("evict", name="b")
    assert copies(fleet, "job") == {"b": [pid]}


@pytest.mark.slow
def test_an_eviction_waits_for_a_steward_that_has_yet_to_see_the_lease_run_out(sites):
    a, b, c = hosts.fleet_of(sites, "a", "b", "c", lease="5s")
    for host in "ab":
        a.call("cordon", name=host)
    a.spawn(name_stewarded_by(b, a))
    a.call("uncordon", name="a")
    c.kill_manager()
    until(lambda: hosts.state_of(a, "c") == "expired")
    b.kill_manager()
    b.start()
    until(lambda: hosts.state_of(a, "b") == "live")
    assert [agent["host"] for agent in a.call("evict", name="c")["agents"]] == ["a"]


def test_a_host_whose_announcement_was_lost_can_be_named_at_once(sites):
    (a,) = hosts.fleet_of(sites, "a", lease="5m")
    b = hosts.invite(a, sites("b"), lease="5m")
    lost = Proxy(b).hold_write(f"{a.home.identity().instance}.peer-recount")
    b.start()
    assert lost.struck.is_set()
    assert a.spawn("x", on="b")["host"] == "b"
