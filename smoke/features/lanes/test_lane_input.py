"""The standard input of a lane's command."""

import pytest

from smoke.rig.processes import until
from smoke.rig.release import Release
from smoke.rig.repos import Repo, commit

READS_A_LINE = f"read line; {commit('said', '$line')}"


def test_a_command_that_reads_its_input_to_the_end_finishes_and_input_says_why(fleet):
    repo, go = Repo(fleet), fleet.flag("go")
    repo.add("x", f"cat; echo read; until [ -e {go} ]; do sleep 0.02; done; {commit('a')}")
    until(lambda: "read" in fleet.output("x"))
    said = fleet.cotal("input", "x", "hello", code=1).stderr
    assert "x has an empty standard input" in said and "--keep-input" in said
    go.touch()
    assert "passed" in repo.lane("wait", "x")

    fleet.spawn("plain", empty_input=True)
    assert "--empty-input" in fleet.refusal("input", name="plain", id="1", enter=True).remedy


def test_a_lane_can_keep_its_input_open(fleet):
    repo = Repo(fleet)
    repo.add("x", READS_A_LINE, "--keep-input")
    fleet.await_agent("x", state="running")
    fleet.type("x", "hello")
    repo.wait("x")
    assert repo.sh("git show lane/x:said", repo.path) == "hello"


@pytest.mark.slow
def test_a_lane_that_the_last_release_stored_keeps_its_input(site):
    repo, go = Repo(site.start(command=Release(site.folder / "release").manager)), site.flag("go")
    repo.add("first", f"until [ -e {go} ]; do sleep 0.02; done; {commit('a')}")
    repo.add("second", READS_A_LINE, "--after", "first")
    site.kill_manager()
    site.start()
    stored = site.rows().get("lane.second")["spec"]
    assert "already named" in repo.add("second", READS_A_LINE, "--after", "first", code=1)
    assert site.rows().get("lane.second")["spec"] == stored
    go.touch()
    until(lambda: site.agent_pids("second"))
    site.type("second", "hello")
    repo.wait("second")
    assert repo.sh("git show lane/second:said", repo.path) == "hello"
