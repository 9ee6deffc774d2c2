"""What the history says, through outages, on several hosts, and when it cannot be written."""

import json
import os
import subprocess
import tempfile
from collections import Counter

import anyio

from cotal_keeper.outbox import Outbox, event
from cotal_manager.features.history import follower
from cotal_manager.features.history.reader import HistoryReader
from cotal_manager.features.history.stream import HistoryStream
from smoke.rig import fleets, hosts
from smoke.rig.links import link_to
from smoke.rig.processes import PATIENCE_S, kill, until
from smoke.rig.site import BIN, CLEANUP

LAUNCH = ["provisioning", "started", "active"]
RETIREMENT = ["terminalizing", "exited", "retired"]

# Each run exits with its own number, up to the number in `limit`.
COUNTS = (
    "echo >> runs; n=$(wc -l < runs); until [ $n -le $(cat limit) ]; do sleep 0.02; done; exit $n"
)


def gaps(site):
    return [event for event in site.history() if event["kind"] == "gap"]


def test_it_says_what_happened_and_who_asked(fleet):
    fleet.cotal("creds", "issue", "alice", "--role", "admin", "--out", "alice.creds")
    first = fleet.json("spawn", "a", "--env", "TOKEN=hunter2", "--", "sleep", "3600")
    fleet.spawn("job", ["sh", "-c", "exit 3"], restart="never")
    fleet.cotal("hold", "a", "--reason", "\x1b[2Jlook")
    fleet.cotal("hold", "a")
    fleet.cotal("release", "a")
    kill(first["pid"])
    fleet.await_agent("a", restarts=1)
    fleet.cotal("stop", "a", "--creds", "alice.creds")

    events = fleet.json("history", "a")["events"]
    assert [e["kind"] for e in events] == [
        *LAUNCH, "held", "released", "exited", "started", *RETIREMENT
    ]  # fmt: skip
    assert {(e["alias"], e["lifecycleUid"]) for e in events} == {("a", first["lifecycleUid"])}
    assert [e.get("signal") for e in events if e["kind"] == "exited"] == ["SIGKILL", "SIGTERM"]
    assert events[0]["requester"].endswith(f"@{os.uname().nodename}")
    assert [events[7][key] for key in ("cause", "command", "requester")] == [
        "stopped", "stop", "alice"
    ]  # fmt: skip
    assert [e.get("code") for e in fleet.history("job") if e["kind"] == "exited"] == [3]
    assert fleet.json("inspect", "a")["events"] == events
    assert fleet.json("history", "a", "-n", "2")["events"] == events[-2:]
    assert fleet.json("history", "--since", "0s")["events"] == []
    text = fleet.cotal("history", "--since", "1h").stdout + fleet.cotal("inspect", "a").stdout
    assert text.count("`stop` by alice") == 2 and "\x1b" not in text
    assert "no events for b" in fleet.cotal("history", "b").stderr
    assert "not a duration" in fleet.cotal("history", "--since", "last night", code=2).stderr
    stream = fleet.home.broker.glob("store/**/HISTORY_*/**/*.blk")
    stored = b"".join(path.read_bytes() for path in stream)
    assert b"alice" in stored and b"hunter2" not in stored


def test_a_retry_that_changes_nothing_leaves_no_entry_and_is_no_drift(site):
    site.start("--retry-delays", "10ms,10ms,10ms").spawn("a", cleanup=CLEANUP)
    site.flag("fail.a").touch()
    before = site.rows().revision("slot.a")
    site.refusal("stop", names=["a"])
    assert site.rows().revision("slot.a") >= before + 5
    until(lambda: "stuck" in site.kinds("a"))
    assert site.kinds("a") == [*LAUNCH, "terminalizing", "exited", "progressed", "stuck"]
    assert site.call("journal-verify")["parity"]
    site.flag("fail.a").unlink()
    site.call("reconcile", name="a")
    assert (site.kinds("a")[7:], site.call("journal-verify")["parity"]) == (["retired"], True)


def test_both_writers_interleaved_reach_parity_with_one_event_for_each_change(site):
    site.start("--journal-interval", "10ms")
    names = [f"w-{n}" for n in range(1, 21)]
    fleets.apply(site, "w: {command: [sleep, 1d], replicas: 20}")
    for _ in range(3):
        kill(*site.agent_pids())
        until(lambda: all(a["restarts"] and "pid" in a for a in site.call("ps")["agents"]))
        restarting = site.send("restart", all=True)
        assert site.call("journal-verify")["parity"]
        restarting.result()
    site.call("stop", all=True)

    life = [*LAUNCH, "exited", "started", *RETIREMENT]
    assert {name: site.kinds(name) for name in names} == dict.fromkeys(
        names, life * 3 + LAUNCH + RETIREMENT
    )
    assert len(site.history("w")) == site.call("journal-status")["cursor"] == 20 * 30
    assert "agrees with 20 slots" in site.cotal("journal", "verify").stdout
    site.call("rm", names=["w"])
    assert len(site.history("w")) == 20 * 30


def test_exits_during_an_outage_arrive_once_and_in_order(fleet):
    fleet.flag("limit").write_text("0")
    fleet.spawn("a", ["sh", "-c", COUNTS])
    assert fleet.kinds("a") == LAUNCH
    fleet.kill_manager()
    kill(fleet.pid("broker"))
    fleet.flag("limit").write_text("3")
    until(lambda: fleet.flag("runs").read_text() == "\n" * 4)

    def codes(events):
        return [event["code"] for event in events if event["kind"] == "exited"]

    assert codes(fleet.json("history", "a", code=4)["events"]) == [1, 2, 3]
    for _ in range(2):
        assert codes(fleet.start().history("a")) == [1, 2, 3]
        assert fleet.kinds("a") == LAUNCH + ["exited", "started"] * 3
        fleet.kill_manager()


def test_following_prints_each_event_once_through_a_restart(site):
    site.start("--journal-interval", "50ms").spawn("a")
    site.spawn("other")
    with (out := site.folder / "out").open("w") as file:
        argv = [BIN / "cotal", "history", "a", "-f"]
        follower = subprocess.Popen(argv, env=site.env, stdout=file, stderr=subprocess.DEVNULL)

    def kinds():
        return [line.split()[4] for line in out.read_text().splitlines()]

    until(lambda: kinds() == LAUNCH)
    site.kill_manager()
    site.start().call("stop", all=True)
    until(lambda: "retired" in kinds())
    assert (kinds(), follower.poll()) == (LAUNCH + RETIREMENT, None)


def test_a_follower_is_woken_by_a_delivery(fleet, monkeypatch):
    monkeypatch.setattr(follower, "_LOOK_ANYWAY_S", 3600)
    fleet.spawn("a")

    async def follow():
        async with link_to(fleet) as store, link_to(fleet, "service") as service:
            stream = HistoryStream(store, "default", 1, 30 * 86400, 64 << 20)
            parts = stream, HistoryReader(stream), None, service, "default"
            cursor = fleet.call("history")["cursor"]
            fleet.send("signal", name="a", signal="SIGWINCH")
            with anyio.move_on_after(PATIENCE_S):
                return await follower.HistoryFollower(*parts).wait_past(cursor)

    assert anyio.run(follow) == fleet.call("history")["cursor"]


def test_a_long_history_comes_whole_in_pages(site):
    site.start()
    outbox = Outbox(site.home.outbox, "keeper")
    for number in range(5000):
        outbox.append(event("started", alias=f"a{number % 2}", lifecycleUid="0" * 32, pid=number))
    site.call("journal-drain")
    assert [e["pid"] for e in site.history()] == list(range(5000))
    assert [e["pid"] for e in site.history("a1", limit=2200)] == list(range(601, 5000, 2))


def test_a_full_disk_blocks_no_stop_and_leaves_a_gap_also_across_a_crash(fleet):
    fleet.spawn("a")
    assert fleet.kinds("a") == LAUNCH
    (current := fleet.home.outbox / "current").symlink_to("/dev/full")
    assert "a: stopped" in fleet.cotal("stop", "a", "--timeout", "20").stdout
    assert "No space left" in fleet.call("journal-status")["problem"]
    fleet.kill_manager()
    current.unlink()
    fleet.start()
    assert sorted(gap["detail"] for gap in until(lambda: gaps(fleet)[1:] and gaps(fleet))) == [
        "the keeper lost 1 of its entries: No space left on device",
        "the manager lost some of its entries: it could not write",
    ]
    assert "a: no event explains" in fleet.cotal("journal", "verify", code=1).stdout


def test_a_damaged_entry_and_a_dead_keeper_are_gaps(site):
    site.start("--journal-interval", "off").spawn("a", restart="never")
    site.lose_seats()
    with (site.home.outbox / "current").open("ab") as file:
        file.write(b'\n0000000000000000? {"at": 17')
    site.start().await_agent("a", phase="retired")
    assert [gap["cause"] for gap in gaps(site)] == ["damaged", "keeper-lost"]
    assert site.call("journal-verify")["parity"]


def test_deleting_the_whole_history_changes_no_lifecycle_decision(sites):
    def live_through(site, delete):
        def deleting():
            if delete:
                site.call("history")
                site.run(site.connect().jetstream().delete_stream("HISTORY_cotal_default"))
                site.home.journal.rename(tempfile.mkdtemp(dir=site.folder))

        site.start()
        stays, _, _ = (site.spawn(name) for name in ("stays", "stops", "restarts"))
        site.spawn("job", ["true"], restart="never")
        site.await_agent("job", phase="retired")
        deleting()
        site.call("stop", names=["stops"])
        site.call("restart", names=["restarts"])
        deleting()
        site.kill_manager()
        site.start().call("reconcile")
        assert site.agent("stays")["pid"] == stays["pid"]
        assert site.call("journal-verify")["parity"]
        decisions = site.events("launched") + site.events("retired") + site.events("reconcile")
        states = {a["name"]: a["state"] for a in site.call("ps", all=True)["agents"]}
        return states, Counter((e["event"], e["alias"], e.get("cause")) for e in decisions)

    assert live_through(sites("with"), False) == live_through(sites("without"), True)


def test_every_host_has_a_journal_and_the_history_is_the_fleets(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    b.cotal("creds", "issue", "viewer", "--role", "read-only", "--out", "viewer.creds")
    a.spawn("x")
    a.call("uncordon", name="a")
    a.call("hold", name="x")
    a.call("release", name="x")
    seen = [(e["host"], e["kind"]) for e in a.json("history", "--creds", "viewer.creds")["events"]]
    assert seen == [*(("b", kind) for kind in LAUNCH), ("a", "held"), ("a", "released")]
    assert a.history("x")[0]["command"] == "spawn"
    status = json.loads(a.cotal("journal", "status", "--on", "b", "--json").stdout)
    assert (status["host"], status["cursor"]) == ("b", 3)
    assert "read-only" in a.cotal("journal", "drain", "--creds", "viewer.creds", code=1).stderr
    assert "--on" in a.refusal("journal-rollback").remedy

    b.kill_manager()
    kill(*b.agent_pids())
    until(lambda: hosts.state_of(a, "b") == "expired")
    assert "b is silent" in b.cotal("journal", "status", code=3).stderr
    a.call("evict", name="b")
    events = a.json("history", "x", code=4)["events"][5:]
    assert [e["kind"] for e in events] == ["taken-over", "retired", *LAUNCH]
    assert (events[0]["command"], events[0]["cause"]) == ("evict", "abandoned")
    until(lambda: b.agent_pids())
    b.start()
    until(lambda: not b.agent_pids() and a.call("history")["complete"])
    assert a.kinds("x")[5:8] == ["exited", "started", "taken-over"]
    assert a.history("x", limit=len(a.history("x")) - 7)[0]["kind"] == "taken-over"
    assert a.call("journal-verify")["parity"]
