"""SIGKILL around each write of a claim, a completion and a release."""

import pytest

from smoke.rig import peers
from smoke.rig.ladder import Row
from smoke.rig.peers import Peer, add, task
from smoke.rig.processes import kill, until

either_side = pytest.mark.parametrize("when", ["before", "after"])


def wired(site, step, when):
    (row := Row(site)).start(row.wired(step, when))
    return row


@pytest.mark.slow_except(step="write-claim", when="after")
@either_side
@pytest.mark.parametrize("step", ["write-reservation", "write-claim"])
def test_a_claim_that_is_cut_short_gets_one_task_and_keeps_its_scope(site, step, when):
    row = wired(site, step, when)
    a, b = Peer(site, "a"), Peer(site, "b")
    first, overlapping, _ = add(site, scopes=["src"]), add(site, scopes=["src/x"]), add(site)
    row.arm()
    claiming = a.begin("claim")
    row.await_kill()
    row.start()
    if (step, when) != ("write-reservation", "before"):
        assert "may overlap" in b.refusal("claim", overlapping)
    assert (claiming.result(60).id, claiming.result().epoch) == (first, 1)
    assert [found.get("holder") for found in peers.every(site)] == ["a", None, None]


@pytest.mark.slow_except(step="write-done", when="after")
@pytest.mark.parametrize(
    ("step", "when"), [("write-done", "before"), ("write-done", "after"), ("write-review", "after")]
)
def test_a_completion_makes_each_successor_once(site, step, when):
    row = wired(site, step, when)
    a, name = Peer(site, "a"), add(site, "write")
    a.do("claim", name)
    row.arm()
    finishing = a.begin("finish", name, review=True, then="publish")
    row.await_kill()
    if when == "after":
        finishing.cancel()  # Nobody asks again, so it is left to the sweep.
    row.start()
    until(lambda: len(peers.every(site)) == 3)
    a.do("finish", name, review=True, then="publish")
    site.call("reconcile")
    assert sorted(found["title"] for found in peers.every(site)) == [
        "Review: write",
        "publish",
        "write",
    ]


@pytest.mark.slow_except(end="crash", when="after")
@either_side
@pytest.mark.parametrize("end", ["stop", "crash"])
def test_a_release_is_finished_by_the_next_manager(site, end, when):
    row = wired(site, "write-unclaimed", when)
    a, name = Peer(site, "a"), add(site)
    a.do("claim", name)
    row.arm()
    if end == "stop":
        site.send("stop", names=["a"])
    else:
        kill(a.agent["pid"])
    row.await_kill()
    row.start()
    until(lambda: task(site, name)["state"] == "open")
    site.await_agent("a", state="stopped" if end == "stop" else "running")


@pytest.mark.parametrize("by", ["retirement", "rival"])
def test_a_retirement_or_a_rival_finishes_a_claim_that_was_only_reserved(site, by):
    row = wired(site, "write-reservation", "after")
    a, b, name = Peer(site, "a"), Peer(site, "b"), add(site)
    row.arm()
    claiming = a.begin("claim")
    row.await_kill()
    claiming.cancel()
    row.start()
    if by == "rival":
        assert "a holds it" in b.refusal("claim", name)
    site.call("stop", names=["a"])
    assert b.do("claim", name).epoch == 2
