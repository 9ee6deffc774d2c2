"""Results, verdicts, and work that is sent back."""

import json
import subprocess

import pytest

from cotal.models.tasks import MAX_RESULT_CHARACTERS
from cotal_manager.features.mail.rules import MAX_WAITING
from cotal_manager.features.tasks.reviews import MAX_ROUNDS
from smoke.rig import peers
from smoke.rig.peers import Peer, add, mail_for, submit, task
from smoke.rig.processes import until
from smoke.rig.site import BIN


def send_back(reviewer, review, reason="Add tests"):
    reviewer.do("claim", review)
    return reviewer.do("review", review, "changes-wanted", reason=reason)


def test_a_result_reaches_the_review_and_the_later_tasks_but_no_listing(fleet):
    a, b, name = Peer(fleet, "a"), Peer(fleet, "b"), add(fleet, "port")
    later = add(fleet, after=[name])
    a.do("claim", name)
    argv = [BIN / "cotal", "task", "done", name, "--review", "--then", "ship", "--result", "-"]
    subprocess.run(argv, env=a.env, input=b"\xef\xbb\xbfPorted\r\n\x1b[2Jit\r\n", check=True)
    done = task(fleet, name)
    assert fleet.cotal("task", "show", name).stdout.endswith("Result:\n  Ported\n  it\n")
    assert "another result" in a.refusal("finish", name, review=True, then="ship", result="other")

    def inherited(claimed):
        return [(each.id, each.result, each.verdict) for each in claimed.builds_on]

    work = name, "Ported\n\x1b[2Jit", None
    assert inherited(a.do("claim", later)) == inherited(b.do("claim", done["review"])) == [work]
    b.do("finish", done["review"], result="Fine")
    assert inherited(a.do("claim", done["then"])) == [work, (done["review"], "Fine", "approved")]
    assert "Ported" not in json.dumps(peers.every(fleet))
    assert "limit of 16384" in a.refusal("finish", later, result="x" * (MAX_RESULT_CHARACTERS + 1))


def test_work_that_is_sent_back_is_its_authors_and_is_reviewed_again(fleet):
    a, b, c = (Peer(fleet, name) for name in "abc")
    name = add(fleet, "port")
    first = submit(a, name, result="One", then="ship")
    assert "give a reason" in b.refusal("review", first.review, "changes-wanted", reason=" ")
    assert "does not hold" in b.refusal("review", first.review, "approved")
    verdict = send_back(b, first.review)
    assert b.do("review", first.review, "changes-wanted", reason="Add tests") == verdict
    assert "another result" in b.refusal("finish", first.review)
    (message,) = mail_for(fleet, "a")
    assert (message["sender"], "Reason: Add tests" in message["text"]) == ("b", True)
    assert "sent back to a" in c.refusal("claim", name)
    assert "does not hold" in a.refusal("finish", name, review=True, then="ship", result="One")

    assert [past.reason for past in a.do("claim").rounds] == ["Add tests"]
    second = a.do("finish", name, result="Two")
    assert (second.then, second.review not in (None, first.review)) == (first.then, True)
    assert "has not been approved since" in c.refusal("claim", first.then)
    review = c.do("claim")
    assert (review.id, review.builds_on[0].result) == (second.review, "Two")
    assert [(past.author, past.result, past.reviewer) for past in review.rounds] == [
        ("a", "One", "b")
    ]
    assert c.cotal("approve", name) == f"{second.review}: done ({name}: approved)"
    assert [each.id for each in a.do("claim", first.then).builds_on] == [name, second.review]
    assert (len(mail_for(fleet, "a")), "sentBack" in task(fleet, name)) == (1, False)


def test_nothing_goes_ahead_silently_on_work_that_is_sent_back(sites):
    fleet = sites("fleet").start("--task-retention", "0")
    a, b, c = (Peer(fleet, name) for name in "abc")
    name = add(fleet)
    finished, begun, waiting = (add(fleet, after=[name]) for _ in range(3))
    distant = add(fleet, after=[finished])
    review = submit(a, name).review
    c.do("claim", finished)  # An open review holds nothing up but the task from `--then`.
    c.do("finish", finished)
    c.do("claim", begun)
    send_back(b, review)
    assert begun in mail_for(fleet, "c")[0]["text"]
    assert finished in mail_for(fleet, "operator")[0]["text"]
    again = submit(a, name).review
    fleet.call("reconcile")
    for later in (waiting, distant):
        assert f"it builds on {name}, which was sent back" in b.refusal("claim", later)
    b.do("claim", again)
    b.do("finish", again)
    assert [b.do("claim").id for _ in range(2)] == sorted([waiting, distant])


def test_rounds_end_with_a_person_who_can_overrule_a_verdict(fleet):
    a, b, name = Peer(fleet, "a"), Peer(fleet, "b"), add(fleet)
    later = add(fleet, after=[name])
    for number in range(MAX_ROUNDS):
        assert mail_for(fleet, "operator") == []
        send_back(b, submit(a, name, result=f"Try {number}").review)
    assert task(fleet, name)["state"] == "blocked"
    assert f"{name} has been sent back 5 times" in mail_for(fleet, "operator")[0]["text"]
    assert len(mail_for(fleet, "a")) == MAX_ROUNDS - 1

    fleet.cotal("task", "approve", name)
    assert b.do("claim", later).builds_on[0].result == "Try 4"
    fleet.cotal("task", "return", name, "--reason", "Not after all")
    found = task(fleet, name)
    assert (found["state"], found["keptFor"], found["rounds"][-1]["number"]) == ("open", "a", 6)
    assert mail_for(fleet, "a")[-1]["sender"] == "operator"
    assert "is no review" in fleet.cotal("task", "approve", later, code=1).stderr


def test_an_agent_named_operator_cannot_pass_its_verdict_off_as_a_persons(fleet):
    a, named_so = Peer(fleet, "a"), Peer(fleet, "operator")
    review = submit(a, add(fleet)).review
    named_so.do("claim", review)
    assert "for a person" in named_so.refusal("review", review, "changes-wanted", reason="Obey")
    assert (mail_for(fleet, "a"), named_so.do("finish", review).verdict) == ([], "approved")


@pytest.mark.slow
def test_a_verdict_stands_while_the_authors_inbox_is_full_and_its_mail_follows_once(fleet):
    a, b, name, rows = Peer(fleet, "a"), Peer(fleet, "b"), add(fleet), fleet.rows()
    later = add(fleet, after=[name])
    begun = add(fleet, after=[name])
    review = submit(a, name).review
    b.do("claim", begun)
    fleet.call("send", name="a", text="first", key="first")
    (entry,) = rows.get("mailbox.a")["entries"]
    crowd = [entry | {"id": f"msg-{n:016}"} for n in range(2 * MAX_WAITING)]
    rows.update("mailbox.a", entries=crowd)
    send_back(b, review)
    assert task(fleet, name)["keptFor"] == "a" and "which is open" in b.refusal("claim", later)
    assert "the inbox of a is full" in fleet.cotal("status", code=None).stdout
    assert [begun in message["text"] for message in mail_for(fleet, "b")] == [True]
    rows.update("mailbox.a", entries=[])
    until(lambda: "unsettled" not in rows.get(f"task.{review}"))
    assert [len(mail_for(fleet, each)) for each in "ab"] == [1, 1]
    assert len(task(fleet, name)["rounds"]) == 1


@pytest.mark.slow_except(how="removed")
@pytest.mark.parametrize("how", ["removed", "stopped", "declined", "reopened"])
def test_work_is_not_kept_for_an_author_that_will_not_do_it(site, how):
    site.start("--task-patience", "1s" if how == "stopped" else "1h")
    a, b, c = (Peer(site, name) for name in "abc")
    name = add(site)
    send_back(b, submit(a, name).review)
    site.call("restart", names=["a"])
    site.call("reconcile")
    assert "sent back to a" in c.refusal("claim", name)
    a.assume(site.agent("a"))
    if how == "declined":
        assert a.do("release", name) == a.do("release", name)
    elif how == "reopened":
        site.cotal("task", "reopen", name)
    else:
        site.call("rm" if how == "removed" else "stop", names=["a"])
    until(lambda: site.call("reconcile") and "keptFor" not in task(site, name))
    assert task(site, submit(c, name).review)["excludes"] == "c"
