"""`cotal journal`: drains, parity and lineages."""

import json
import shutil
import sys

import pytest

from smoke.rig import hosts
from smoke.rig.healing import on_servers, program
from smoke.rig.processes import kill, until

STREAM = "HISTORY_cotal_default"
LAUNCH = ["provisioning", "started", "active"]


def journal(site, *arguments, code=0):
    return json.loads(site.cotal("journal", *arguments, "--json", code=code).stdout)


def drift(site):
    return [found["alias"] for found in site.call("journal-verify")["drift"]]


def stream(site):
    return site.run(site.connect().jetstream().stream_info(STREAM)).state


def files(site):
    paths = filter(lambda path: path.is_file(), site.home.journal.rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def test_bounded_drains_add_up_and_an_idle_one_changes_nothing(site):
    site.start("--journal-interval", "off")
    for name in "abc":
        site.spawn(name)
    assert journal(site, "status").items() >= {"pending": 9, "preparedOnly": 0, "cursor": 0}.items()
    assert site.json("history", code=4)["events"] == []
    assert journal(site, "verify", code=4)["complete"] is False
    drains = [journal(site, "drain", "--max", "4") for _ in range(3)]
    assert [(d["delivered"], d["cursor"], d["pending"]) for d in drains] == [
        (4, 4, 5), (4, 8, 1), (1, 9, 0)
    ]  # fmt: skip
    assert [event["kind"] for event in site.history()] == LAUNCH * 3
    before = files(site), stream(site).last_seq
    assert site.cotal("journal", "drain").stdout == "delivered 0, 0 pending, cursor 9\n"
    assert (files(site), stream(site).last_seq) == before
    assert "at least 1" in site.cotal("journal", "drain", "--max", "0", code=2).stderr


def test_a_second_drainer_defers(site, proxy):
    site.start("--journal-interval", "off", "--broker-timeout", "1m").spawn("a")
    held = proxy.hold_write("cotal.default.history.")
    first = site.send("journal-drain")
    assert held.struck.wait(30)
    second = site.call("journal-drain")
    assert (second["deferred"], second["delivered"], second["pending"]) == (True, 0, 3)
    proxy.deliver(held, answer_manager=True)
    assert (first.result()["delivered"], site.kinds("a")) == (3, LAUNCH)


def test_a_late_copy_of_a_batch_is_refused(site, proxy):
    site.start("--journal-interval", "off", "--broker-timeout", "1s").spawn("a")
    held = proxy.hold_write("cotal.default.history.")
    assert site.refusal("journal-drain").code == "unreachable"
    assert site.call("journal-drain")["delivered"] == 3
    assert b"wrong last sequence" in proxy.deliver(held)
    assert site.kinds("a") == LAUNCH


def test_a_delivery_whose_receipt_was_lost_is_a_replay(site, proxy):
    site.start("--journal-interval", "off", "--broker-timeout", "1s").spawn("a")
    proxy.drop_acknowledgement("cotal.default.history.")
    assert site.refusal("journal-drain").code == "unreachable"
    again = site.call("journal-drain")
    assert (again["delivered"], again["replayed"], site.kinds("a")) == (0, 3, LAUNCH)


def test_an_entry_whose_row_was_overwritten_is_unproved(site, proxy):
    site.start("--journal-interval", "off").spawn("a")
    held = proxy.hold_write("slot.a")
    site.send("hold", name="a")
    assert held.struck.wait(30)
    site.kill_manager()
    site.rows().update("slot.a", writeId="another")
    site.start().call("journal-drain")
    assert [event.get("unproved") for event in site.history("a")] == [None, None, None, True]
    assert "unproved" in site.cotal("history").stdout


def test_an_edit_from_outside_is_drift_and_stays_so_when_it_is_put_back(fleet):
    for name in ("edited", "deleted", "untouched"):
        fleet.spawn(name)
    fleet.call("stop", names=["deleted"])
    rows = fleet.rows()
    original = fleet.run(rows.bucket.get("slot.edited")).value
    rows.update("slot.edited", restarts=7)
    assert drift(fleet) == ["edited"]
    rows.put("slot.edited", original)
    fleet.run(rows.bucket.purge("slot.deleted"))
    text = fleet.cotal("journal", "verify", code=1).stdout
    assert "edited: its row was written from outside" in text and "deleted: its row is gone" in text
    fleet.call("restart", names=["edited"])
    assert drift(fleet) == ["deleted", "edited"]

    before = journal(fleet, "status")["lineage"]
    assert journal(fleet, "bootstrap")["lineage"] != before
    assert (drift(fleet), fleet.kinds("untouched")) == ([], [*LAUNCH, "found"])


def test_a_pruned_slot_is_no_drift_and_its_history_stays(site):
    site.start("--retention", "0").spawn("a")
    site.call("rm", names=["a"])
    until(lambda: site.kinds("a")[-1] == "pruned")
    assert site.call("journal-verify").items() >= {"parity": True, "slots": 0}.items()
    site.spawn("a")
    assert (drift(site), site.kinds("a")[-3:]) == ([], LAUNCH)


@pytest.mark.parametrize("server", ["default", "replicating"])
def test_parity_holds_after_retention_and_drift_still_shows(site, server):
    if server == "replicating":
        site.configure(nats_server=hosts.replicating_server())
    site.start("--history-retention", "1s")
    for name in ("quiet", "busy", "edited"):
        site.spawn(name)
    site.call("history")
    until(lambda: not stream(site).messages)
    assert site.call("journal-verify").items() >= {"parity": True, "trimmed": 3}.items()
    site.kill_manager()
    kill(site.pid("broker"))
    site.start("--history-retention", "1h")
    assert site.call("journal-verify").items() >= {"parity": True, "trimmed": 3}.items()

    site.call("restart", names=["busy"])
    assert site.call("journal-verify").items() >= {"parity": True, "trimmed": 2}.items()
    site.call("restart", names=["busy"])
    rows = site.rows()
    for name in ("busy", "edited"):
        rows.put(f"slot.{name}", site.run(rows.bucket.get(f"slot.{name}")).value)
    site.call("hold", name="edited")
    rows.put("slot.quiet", site.run(rows.bucket.get("slot.quiet")).value)
    assert drift(site) == ["busy", "edited", "quiet"]
    assert "may have been dropped" in site.cotal("history", "--since", "1h").stderr
    assert "gap" not in [event["kind"] for event in site.history()]


def test_an_edit_shows_when_retention_has_left_no_event_to_date_it_by(site):
    site.start("--history-retention", "1s").spawn("a")
    site.call("history")
    until(lambda: not stream(site).messages)
    assert drift(site) == []
    rows = site.rows()
    rows.put("slot.a", site.run(rows.bucket.get("slot.a")).value)
    assert drift(site) == ["a"]


def test_a_rollback_archives_what_is_pending_and_the_fleet_keeps_working(site):
    site.start("--journal-interval", "off").spawn("a")
    site.call("journal-drain")
    pid, lineage = site.spawn("b")["pid"], journal(site, "status")["lineage"]
    before = files(site)
    assert "--revision 6 --execute" in site.cotal("journal", "rollback").stdout
    assert journal(site, "rollback", "--revision", "6")["executed"] is False
    refused = journal(site, "rollback", "--revision", "5", "--execute", code=1)
    assert refused["error"]["message"] == "the journal is at revision 6, not 5"
    journal(site, "rollback", "--execute", code=2)
    assert files(site) == before

    done = journal(site, "rollback", "--revision", "6", "--execute")
    assert (site.folder / done["archive"] / "current").read_text().count('"alias": "b"') == 3
    site.kill_manager()
    site.start().call("stop", names=["a"])
    assert "lineage" not in journal(site, "status")
    assert "bootstrap" in journal(site, "drain", code=1)["error"]["remedy"]
    assert "notifications wait: the journal has been rolled back" in site.cotal("status").stdout
    journal(site, "verify", code=4)

    assert journal(site, "bootstrap")["lineage"] != lineage
    assert "warnings" not in site.call("status")
    assert (drift(site), site.agent("b")["pid"]) == ([], pid)
    assert site.kinds("b") == ["gap", "found"]
    assert site.kinds("a") == [*LAUNCH, "terminalizing", "exited", "retired", "gap", "found"]


@pytest.mark.parametrize("lost", ["nothing", "store", "history"])
def test_no_lineage_goes_on_past_a_restore_or_a_loss(fleet, lost):
    fleet.spawn("a")
    fleet.cotal("backup", "--out", "backup")
    fleet.call("restart", names=["a"])
    fleet.call("history")
    before = fleet.call("journal-status")["lineage"]
    if lost == "nothing":
        assert "new lineage" in fleet.cotal("restore", "backup").stdout
    else:
        name = STREAM if lost == "history" else "KV_cotal_default"
        fleet.run(fleet.connect().jetstream().delete_stream(name))
        fleet.kill_manager()
        fleet.start()
    until(lambda: "found" in fleet.kinds("a"))
    assert fleet.call("journal-status")["lineage"] != before
    assert (drift(fleet), lost == "nothing" or "gap" in fleet.kinds("a")) == ([], True)


def test_a_restore_into_another_fleet_begins_a_lineage(sites):
    old, new = sites("old").start(), sites("new").start()
    old.spawn("job", ["true"], restart="never")
    old.await_agent("job", phase="retired")
    old.cotal("backup", "--out", "backup")
    before = new.call("journal-status")["lineage"]
    assert new.json("restore", "backup")["lineage"] != before
    assert (new.history("job")[0]["command"], drift(new)) == ("restore", [])


def test_rows_from_before_the_journal_are_its_starting_point(fleet):
    fleet.spawn("a")
    fleet.kill_manager()
    fleet.run(fleet.connect().jetstream().delete_stream(STREAM))
    fleet.home.journal.rename(fleet.folder / "journal")
    assert (fleet.start().kinds("a"), drift(fleet)) == (["found"], [])


def test_a_journal_that_goes_back_or_loses_its_outbox_is_a_gap_and_doubles_nothing(site):
    site.start("--journal-interval", "off").spawn("a")
    shutil.copytree(site.home.journal, site.folder / "copy")
    site.call("journal-drain")
    site.kill_manager()
    shutil.copytree(site.folder / "copy", site.home.journal, dirs_exist_ok=True)
    assert site.start().kinds("a") == [*LAUNCH, "gap"]
    site.kill_manager()
    shutil.rmtree(site.home.outbox)
    assert [e.get("cause") for e in site.start().history("a")[3:]] == ["outbox-lost"] * 2


def test_a_bootstrap_that_cannot_be_recorded_fails(fleet):
    fleet.spawn("a")
    assert fleet.kinds("a") == LAUNCH
    (fleet.home.outbox / "current").symlink_to("/dev/full")
    before = fleet.call("journal-status")["lineage"]
    assert "No space left" in fleet.refusal("journal-bootstrap").message
    assert fleet.call("journal-status")["lineage"] == before


def test_nothing_is_delivered_onto_a_brokers_disk_that_is_nearly_full(site):
    any_disk_is = "import cotal_manager.features.history.journal as j; j.RESERVE_BYTES = 1 << 49"
    main = "from cotal_manager.main import main; main()"
    site.start(command=[sys.executable, "-c", f"{any_disk_is}; {main}"]).spawn("a")
    assert "the broker's disk has less than" in site.refusal("journal-drain").message
    site.call("stop", names=["a"])
    assert (site.call("journal-status")["pending"], stream(site).messages) == (6, 0)


@on_servers("2.9")
def test_entries_wait_while_the_broker_cannot_read_the_history(site, version):
    """This server acknowledges writes to a stream whose folder is gone."""
    site.configure(nats_server=program(version))
    site.start("--journal-interval", "off").spawn("lost")
    shutil.rmtree(next(site.home.broker.glob(f"store/jetstream/*/streams/{STREAM}")))
    assert site.call("journal-drain")["delivered"] == len(LAUNCH)
    site.spawn("kept")
    assert "cannot read the history's files" in site.refusal("journal-drain").message
    assert "must be restarted" in site.cotal("status").stdout
    assert site.call("journal-status")["pending"] == len(LAUNCH)
    kill(site.pid("broker"))
    until(lambda: journal(site, "drain", code=None).get("pending") == 0)
    assert site.kinds("kept") == [*LAUNCH, "gap", "found"]
    assert site.kinds("lost") == ["gap", "found"]
    assert "warnings" not in site.call("status")
