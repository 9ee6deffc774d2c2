"""SIGKILL in each window of capture and of a drain. Every event must arrive, and only once."""

import pytest

from smoke.rig.ladder import Row
from smoke.rig.processes import until

LAUNCH = ["provisioning", "started", "active"]
RETIREMENT = ["terminalizing", "exited", "progressed", "retired"]


@pytest.fixture
def row(site):
    site.configure(journal_interval="off")
    return Row(site)


def drained(site):
    done = site.call("journal-drain")
    assert (done["pending"], site.call("journal-verify")["drift"]) == (0, [])
    assert done["cursor"] == len(site.history())
    assert not any(event.get("unproved") for event in site.history())
    return done


@pytest.mark.slow_except(step="write-hold", when="after")
@pytest.mark.parametrize(
    ("step", "when", "landed"),
    [
        ("write-hold", "before", False),
        ("write-hold", "after", True),
        ("mark-entry", "before", True),
        ("mark-entry", "after", True),
    ],
)
def test_capture_that_only_a_read_can_settle(row, step, when, landed):
    site = row.site
    row.start(row.wired(step, when))
    row.spawn()
    row.arm()
    site.send("hold", name="subject")
    row.await_kill()
    row.start()
    status = site.call("journal-status")
    unmarked = (step, when) != ("mark-entry", "after")
    assert (status["pending"], status["preparedOnly"]) == (7, unmarked)
    drained(site)
    assert site.kinds("subject") == LAUNCH + ["held"] * landed
    assert ("operation" in site.agent("subject")) == landed


@pytest.mark.slow_except(step="write-retired", when="after")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["write-terminalizing", "write-retired"])
def test_capture_whose_row_is_written_again_before_any_drain(row, step, when):
    row.start(row.wired(step, when))
    row.spawn()
    row.arm()
    row.site.send("stop", names=["subject"])
    row.await_kill()
    row.start()
    row.converge(subject="stopped")
    drained(row.site)
    assert row.site.kinds("subject") == LAUNCH + RETIREMENT
    assert row.site.history("subject")[3]["command"] == "stop"


@pytest.mark.slow_except(step="deliver", when="after")
@pytest.mark.parametrize(
    ("step", "when", "delivered", "replayed"),
    [
        ("deliver", "before", 9, 0),
        ("deliver", "after", 4, 5),
        ("write-cursor", "after", 4, 0),
        ("remove-sealed", "before", 4, 0),
        ("remove-sealed", "after", 4, 0),
    ],
)
def test_drain(row, step, when, delivered, replayed):
    site = row.site
    row.start(row.wired(step, when))
    row.spawn()
    # So that there are two files, and a kill can fall between their removals.
    assert site.call("journal-drain", max=1)["delivered"] == 1
    site.call("stop", names=["subject"])
    row.arm()
    site.send("journal-drain")
    row.await_kill()
    row.start()
    done = drained(site)
    assert (done["delivered"], done["replayed"], done["cursor"]) == (delivered, replayed, 10)
    assert (site.kinds("bystander"), site.kinds("subject")) == (LAUNCH, LAUNCH + RETIREMENT)
    assert not list(site.home.outbox.iterdir())


@pytest.mark.slow_except(when="after")
@pytest.mark.parametrize("when", ["before", "after"])
def test_rollback(row, when):
    site = row.site
    row.start(row.wired("archive-outbox", when))
    row.arm()
    site.send("journal-rollback", revision=3, execute=True)
    row.await_kill()
    row.start()
    assert "lineage" not in site.call("journal-status")
    site.call("journal-bootstrap")
    drained_events = until(lambda: site.call("journal-drain")["pending"] == 0 and site.history())
    archived = b"".join(path.read_bytes() for path in site.home.journal.glob("archive/*/*"))
    assert ("started" in [e["kind"] for e in drained_events]) != (b'"started"' in archived)
    row.check_promises()
