"""SIGKILL around each write of a claim, a completion, a release, a verdict and a prompt."""

import pytest

from smoke.features.tasks.taker import Taker
from smoke.rig import peers
from smoke.rig.ladder import Row
from smoke.rig.peers import Peer, add, mail_for, submit, task
from smoke.rig.processes import kill, until

either_side = pytest.mark.parametrize("when", ["before", "after"])


def wired(site, step, when, victim="manager"):
    (row := Row(site)).start(row.wired(step, when, victim))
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


@pytest.mark.slow_except(step="write-settled", when="before")
@either_side
@pytest.mark.parametrize("step", ["write-verdict", "write-round", "post-notice", "write-settled"])
def test_a_verdict_sends_work_back_once_and_tells_its_author_once(site, step, when):
    row = wired(site, step, when)
    a, b, name = Peer(site, "a"), Peer(site, "b"), add(site)
    later = add(site, after=[name])
    review = submit(a, name).review
    b.do("claim", review)
    row.arm()
    judging = b.begin("review", review, "changes-wanted", reason="Add tests")
    row.await_kill()
    if (step, when) != ("write-verdict", "before"):
        judging.cancel()  # Nobody asks again, so it is left to the sweep.
    row.start()
    until(lambda: "verdict" in task(site, review))
    assert name in b.refusal("claim", later)
    until(lambda: "unsettled" not in site.rows().get(f"task.{review}"))
    b.do("review", review, "changes-wanted", reason="Add tests")
    found = task(site, name)
    assert (found["state"], found["keptFor"], len(found["rounds"])) == ("open", "a", 1)
    assert [message["sender"] for message in mail_for(site, "a")] == ["b"]


@pytest.mark.slow
@either_side
@pytest.mark.parametrize("step", ["write-verdict", "write-round", "write-settled"])
def test_an_approval_of_reworked_work_lets_later_tasks_go_on(site, step, when):
    row = wired(site, step, when)
    a, b, name = Peer(site, "a"), Peer(site, "b"), add(site)
    later = add(site, after=[name])
    submit(a, name)
    site.cotal("task", "return", name, "--reason", "Add tests")
    b.do("claim", review := submit(a, name).review)
    row.arm()
    approving = b.begin("finish", review)
    row.await_kill()
    row.start()
    assert approving.result(60).verdict == "approved"
    assert a.do("claim", later, wait_s=30).id == later


@pytest.mark.slow_except(step="type", when="after", victim="manager")
@either_side
@pytest.mark.parametrize(
    ("step", "victim"),
    [
        *((step, "manager") for step in ("write-reservation", "write-claim", "write-told")),
        *(("type", victim) for victim in ("manager", "keeper")),
    ],
)
def test_an_idle_agent_is_prompted_once_with_its_task(site, step, when, victim):
    row = wired(site, step, when, victim)
    a = Taker(site)
    row.arm()
    site.send("add-task", title="first")
    if step == "write-told":
        a.begin_turn()
    row.await_kill(victim)
    if victim == "manager":
        row.start()
    if step != "write-told":
        a.begin_turn()
    a.reports("idle")
    (name,) = (found["id"] for found in peers.every(site))
    until(lambda: is_told(site, name) or a.got().count("\r") > 1)
    assert (a.prompts(), task(site, name).get("holder")) == (1, "a")


@pytest.mark.slow
def test_a_claim_is_undone_if_its_agent_has_got_busy_before_the_prompt(site):
    row = wired(site, "write-claim", "after")
    a = Taker(site)
    row.arm()
    site.send("add-task", title="first")
    row.await_kill()
    a.reports("working")
    row.start()
    (name,) = (found["id"] for found in peers.every(site))
    assert name in Taker(site, "b").begin_turn()
    assert [offer["alias"] for offer in site.rows().get(f"task.{name}")["offers"]] == ["b"]
    assert a.prompts() == 0


def is_told(site, name):
    return site.rows().get(f"task.{name}").get("claim", {}).get("prompt") == "told"


@pytest.mark.slow
@either_side
@pytest.mark.parametrize("step", ["write-reminded", "write-declined"])
def test_an_agent_is_reminded_once_before_it_loses_its_task(site, step, when):
    site.configure(task_patience="0.3s")
    row = wired(site, step, when)
    a, name = Taker(site), add(site)
    row.arm()
    for _ in range(2):
        a.begin_turn()
        a.reports("idle")
    row.await_kill()
    row.start()
    until(lambda: mail_for(site, "operator"))
    assert (a.prompts(), task(site, name)["state"]) == (2, "open")
