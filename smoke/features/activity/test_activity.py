"""What a program says that it is doing, in `ps`, `wait`, the history and the metrics."""

import base64
import json

import pytest

from smoke.rig import hosts, keepers
from smoke.rig.processes import kill, until
from smoke.rig.site import BIN

# It sends each line that it reads as a status report.
REPORTER = ["sh", "-c", r'while read -r line; do printf "\033]7501;%s\033\\\\" "$line"; done']


def asking(question):
    return f"state=blocked:kind=permission:msg={base64.b64encode(question.encode()).decode()}"


def report(site, name, *lines):
    before = len(site.output(name).split("]7501;"))
    site.type(name, "\n".join(lines))
    until(lambda: len(site.output(name).split("]7501;")) == before + len(lines))


def test_a_question_shows_as_text_wherever_the_agent_does(fleet):
    assert "activity" not in fleet.spawn("a", REPORTER)
    report(fleet, "a", "state=working", asking("rm\x1b[2J -r\nbuild"))
    activity = fleet.json("ps")["agents"][0]["activity"]
    assert (activity["state"], activity["kind"]) == ("blocked", "permission")
    assert activity["detail"] == "rm\x1b[2J -r\nbuild"
    assert r"rm\x1b[2J -r build" in fleet.cotal("ps").stdout
    shown = rf"blocked (permission), question {activity['id']}: rm\x1b[2J -r\nbuild"
    assert shown in fleet.cotal("inspect", "a").stdout
    assert fleet.cotal("wait", "a", "--until", "idle,blocked").stdout == f"a: {shown}\n"
    report(fleet, "a", "state=working", "state=done")
    until(lambda: fleet.kinds("a")[-4:] == ["working", "blocked", "working", "idle"])
    assert r"blocked        permission, rm\x1b[2J" in fleet.cotal("history", "a").stdout


def test_activity_outlives_the_manager_and_the_keeper_but_not_its_process(fleet):
    agent = fleet.spawn("a", REPORTER)
    report(fleet, "a", asking("May I?"))
    before = fleet.agent("a")["activity"]
    fleet.lose_manager()
    keepers.kill_one(fleet.home, "keeper")
    offline = json.loads(fleet.cotal("ps", "--json", code=None).stdout)
    assert offline["agents"][0]["activity"] == before
    assert fleet.start().agent("a")["activity"] == before
    kill(agent["pid"])
    assert "activity" not in fleet.await_agent("a", restarts=1, state="running")


def test_wait_sees_a_state_that_lasts_only_a_moment(fleet):
    fleet.spawn("a", REPORTER)
    waiting = fleet.send("await-activity", name="a", until=["working"])
    fleet.agent("a")  # The manager takes requests in order, so it waits by now.
    report(fleet, "a", "state=working", "state=done")
    assert waiting.result(60).get("activity", {}).get("state") == "working"


def test_wait_lasts_through_restarts_of_the_agent_and_the_manager(fleet):
    first = fleet.spawn("a", REPORTER)
    waiting = fleet.begin(fleet.client.wait("a", "idle", timeout_s=100))
    fleet.call("restart", names=["a"])
    fleet.kill_manager()
    report(fleet.start(), "a", "state=idle")
    assert waiting.result(100).lifecycle_uid != first["lifecycleUid"]


@pytest.mark.parametrize("ending", ["stopped", "exited"])
def test_wait_fails_at_once_if_the_agent_ends_for_good(fleet, ending):
    fleet.spawn("a", ["sh", "-c", "read line"], restart="never")
    waiting = fleet.begin(fleet.client.wait("a", "idle", timeout_s=20))
    fleet.call("stop", names=["a"]) if ending == "stopped" else fleet.type("a", "")
    assert waiting.exception(60).code == "refused"
    assert f"it is {ending}" in fleet.cotal("wait", "a", "--until", "idle", code=1).stderr


def test_wait_says_why_it_gave_up(fleet):
    fleet.spawn("a", REPORTER)
    late = fleet.cotal("wait", "a", "--until", "idle", "--timeout", "1", code=3)
    assert "has reported no activity" in late.stderr
    assert "none of idle, working" in fleet.cotal("wait", "a", "--until", "done", code=2).stderr
    assert "no agent" in fleet.cotal("wait", "b", "--until", "idle", code=1).stderr


@pytest.mark.slow
def test_wait_does_not_take_a_host_of_the_last_release_for_an_outage(sites, release):
    old, new = sites("old"), sites("new")
    old.manager_command = release.manager
    new.configure(host_name="new")
    hosts.invite_with_keys(new.start(), old).start().spawn("a", on="old")
    for site in (old, new):
        said = site.cotal("wait", "a", "--until", "idle", "--timeout", "90", code=1).stderr
        assert "earlier release" in said


def test_an_agent_learns_who_is_there_but_no_command_variable_or_question(fleet):
    fleet.spawn("a", REPORTER, description="Reviews", capabilities=["rust"], env={"KEY": "hunter2"})
    report(fleet, "a", asking("curl -u hunter2"))
    fleet.spawn("b")
    fleet.cotal("stop", "b")
    fleet.spawn("c", ["sh", "-c", f"{BIN}/cotal who --json; {BIN}/cotal who; sleep 1h"])
    until(lambda: "(you)" in fleet.output("c"))
    document, *table = fleet.output("c").splitlines()
    roster = json.loads(document)
    assert roster["agents"][0]["activity"].pop("since")
    assert roster["agents"][:2] == [
        {
            "name": "a",
            "description": "Reviews",
            "capabilities": ["rust"],
            "state": "running",
            "activity": {"state": "blocked", "kind": "permission"},
        },
        {"name": "b", "state": "stopped"},
    ]
    assert (roster["you"], roster["complete"]) == ("c", True)
    assert "blocked (permission)" in table[1]
    assert "you" not in fleet.json("who")
