"""Lanes, on real git repositories."""

import pytest

from smoke.rig import hosts, peers
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.repos import GIT, Repo, commit
from smoke.rig.site import BIN


@pytest.fixture
def repo(fleet):
    return Repo(fleet)


def test_two_lanes_that_pass_alone_and_fail_together_land_only_the_first(sites):
    a, b = hosts.fleet_of(sites, "a", "b", lease="10s")
    repo, check = Repo(a), ("--check", "! { test -e left && test -e right; }")
    a.flag("brief").write_text("$(touch pwned) --force\n")
    a.call("set-queue", name="q", limit=1)
    for name in ("left", "right"):
        script = f'cp "$COTAL_BRIEF" brief; {commit(name)}'
        repo.add(name, script, "--on", "b", "--brief", "brief", "--queue", "q", *check)
    for name in ("left", "right"):
        assert "passed" in repo.lane("wait", name)
        assert repo.files(f"lane/{name}") == sorted(["brief", name, "readme"])
    assert not a.events("launched") and not a.home.lanes.exists()
    assert len({repo.row(name)["checkout"] for name in ("left", "right")}) == 2
    assert repo.row("left")["checks"][0]["host"] == "b"

    assert "landed" in repo.lane("land", "left")
    landed = repo.sh("git rev-parse trunk", repo.path)
    assert "on the merged tree" in repo.lane("land", "right", code=1)
    assert "landed" in repo.lane("land", "left")
    assert repo.sh("git rev-parse trunk", repo.path) == landed == repo.row("left")["landed"]
    assert repo.sh("git show trunk:brief", repo.path) == "$(touch pwned) --force"
    assert [task["state"] for task in peers.every(a)] == ["done", "open"]
    board = repo.lane("board").splitlines()
    assert board[1].split() == ["left", "b", "landed", "passed", "-"] and "not landed" in board[2]

    b.kill_manager()
    assert "b is silent" in repo.lane("land", "right", code=3)


@pytest.mark.slow
def test_a_conflict_a_closed_window_and_a_base_that_moves_each_hold_a_lane_back(repo):
    site = repo.site
    gate = f"touch {site.folder}/checking; until [ -e {site.folder}/go ]; do sleep 0.02; done"
    site.cotal("window", "close", "night")
    site.flag("go").touch()
    repo.add("one", commit("readme", "one"), "--window", "night", "--check", gate)
    repo.add("two", commit("readme", "two"))
    assert "the window night is closed" in repo.lane("wait", "one")
    assert "the window night is closed" in repo.lane("land", "one", code=1)
    site.cotal("window", "open", "night")

    for flag in ("go", "checking"):
        site.flag(flag).unlink()
    landing = site.send("land-lane", name="one")
    until(site.flag("checking").exists)
    repo.push("trunk", commit("meanwhile"))
    site.flag("go").touch()
    assert "trunk has moved meanwhile" in str(landing.exception())
    repo.lane("land", "one")
    repo.lane("wait", "two")
    said = repo.lane("land", "two", code=1)
    assert "the merge conflicts in readme" in said and "merge origin/trunk" in said
    assert repo.files() == ["meanwhile", "readme"]
    assert repo.sh("git show trunk:readme", repo.path) == "one"


def test_a_wrong_pin_or_bad_input_starts_nothing(repo):
    said = repo.add("x", "true", "--require", "echo go1.23.10=go1.23.1", code=1)
    assert "'go1.23.10', not 'go1.23.1'" in said and "install that version" in said
    assert "unmet" in repo.site.cotal("host", "doctor").stdout.splitlines()[1]
    assert "has no branch main" in repo.add("x", "true", "--base", "main", code=1)
    for flags in (["--base=--upload-pack=x"], ["--require", "go"], ["--check", " "]):
        repo.add("x", "true", *flags, code=2)
    for url in ("--upload-pack=touch x", "ext::sh -c true", "https://me:secret@localhost/x"):
        assert "secret@" not in repo.lane("add", "x", f"--repo={url}", "--", "true", code=2)
    assert "does not appear to be" in repo.lane(
        "add", "x", "--repo", "/nowhere", "--", "true", code=1
    )
    assert not (repo.site.call("list-lanes")["lanes"] or repo.site.events("launched"))
    repo.add("x", "true", "--require", "echo go1.23.1 linux=go1.23")


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "verdict"), [("1", "not-measured"), ("100", "passed")])
def test_a_time_out_is_not_measured_and_a_host_can_scale_its_time(site, scale, verdict):
    repo = Repo(site.start("--time-scale", scale))
    repo.add("slow", commit("a"), "--check", "sleep 2", "--check-timeout", "300ms")
    assert verdict in repo.lane("wait", "slow", code=int(verdict != "passed"))
    assert repo.row("slow")["verdict"] == verdict
    repo.lane("land", "slow", code=int(verdict != "passed"))


@pytest.mark.slow
def test_a_new_commit_voids_the_verdicts_and_the_agent_can_only_signal(repo):
    site = repo.site
    script = (
        f"{commit('a')}; echo dirty > bad; {BIN}/cotal lane signal; "
        f"{BIN}/cotal lane land x || {BIN}/cotal window open w || echo both refused; "
        f"until [ -e {site.folder}/go ]; do sleep 0.02; done; "
        f"git add -A; {GIT} commit -q --amend -m b; sleep 3600"
    )
    repo.add("x", script, "--check", "! test -e bad")
    repo.lane("wait", "x")
    until(lambda: "both refused" in site.output("x"))
    assert site.output("x").count("an agent may not call") == 2
    assert "is the lane x's" in site.cotal("task", "why", repo.row("x")["task"]).stdout

    site.flag("go").touch()
    until(lambda: "bad" in repo.files("lane/x"))
    assert (repo.row("x")["state"], repo.row("x").get("verdict")) == ("working", None)
    assert "is still working" in repo.lane("wait", "x", "--timeout", "1", code=3)
    assert "no verdict" in repo.lane("land", "x", code=1)
    repo.lane("signal", "x")
    assert "`! test -e bad` failed (code 1" in repo.lane("wait", "x", code=1)


def test_a_commit_that_another_pushes_to_its_branch_is_checked_before_it_lands(repo):
    repo.add("x", commit("a"), "--check", "! test -e bad")
    repo.lane("wait", "x")
    repo.push("lane/x", commit("bad"))
    repo.lane("land", "x", code=1)
    assert "failed" in repo.lane("wait", "x", code=1)


@pytest.mark.slow
def test_a_lane_starts_from_the_result_of_the_one_that_it_comes_after(repo):
    flag = repo.site.flag("go")
    repo.add("first", f"until [ -e {flag} ]; do sleep 0.02; done; {commit('a')}")
    assert "it comes after first" in repo.add(
        "second", f"test -e a; {commit('b')}", "--after", "first"
    )
    flag.touch()
    repo.lane("wait", "second")
    assert "first, which has not landed" in repo.lane("land", "second", code=1)
    assert "second comes after it" in repo.lane("rm", "first", code=1)
    for name in ("first", "second"):
        repo.lane("land", name)
    assert repo.files() == ["a", "b", "readme"]
    (first,) = repo.site.call("show-task", task=repo.row("second")["task"])["buildsOn"]
    assert first["result"].startswith("Landed on trunk, as ")


def test_removal_loses_no_work_without_force(repo):
    repo.sh(f"git checkout -q --orphan old; {commit('old')}; git tag v0; git push -q origin v0")
    repo.add("x", f"{commit('a')}; echo notes > draft; exit 3")
    assert "its agent has failed (code 3)" in repo.lane("wait", "x", code=1)
    checkout = repo.row("x")["checkout"]
    assert "uncommitted changes (draft)" in repo.lane("rm", "x", code=1)
    repo.sh(f"{GIT} stash -uq", checkout)
    assert "unpushed commits or stashes" in repo.lane("rm", "x", code=1)
    repo.sh(f"git stash pop -q; {commit('b')}", checkout)
    repo.lane("rm", "x")
    assert repo.files("lane/x") == ["a", "b", "draft", "readme"]

    assert "branch lane/x-2" in repo.add("x", "touch draft; sleep 3600")
    until(lambda: repo.site.agent_pids("x") and list(repo.site.home.lanes.glob("*/work/draft")))
    repo.lane("rm", "x", code=1)
    assert repo.site.agent("x")["state"] == "running"
    repo.lane("rm", "x", "--force")
    assert not (repo.site.agent_pids() or list(repo.site.home.lanes.iterdir()))


@pytest.mark.slow_except(step="push-base", when="after")
@pytest.mark.parametrize(
    ("step", "when"),
    [
        ("make-checkout", "after"),
        ("write-spec", "after"),
        ("push-branch", "after"),
        ("write-place", "after"),
        ("push-base", "before"),
        ("push-base", "after"),
    ],
)
def test_after_a_crash_the_agent_runs_once_and_the_lane_lands_once(site, step, when):
    (row := Row(site)).start(row.wired(step, when))
    repo, ran = Repo(site), site.flag("ran")
    row.arm()
    launch = site.launch(["sh", "-ec", f"echo agent >> {ran}; {commit('a')}"], restart="never")
    site.send(
        "add-lane", name="x", repo=str(repo.path), launch=launch, checks=[f"echo check >> {ran}"]
    )
    if step == "push-base":
        until(lambda: site.call("list-lanes")["lanes"])
        repo.lane("wait", "x")
        site.send("land-lane", name="x")
    row.await_kill()
    row.start()
    if step == "push-base":
        until(lambda: repo.row("x")["state"] == "landed")
    repo.lane("wait", "x")
    repo.lane("land", "x")
    assert repo.sh("git log --format=%s trunk", repo.path).count("Land x") == 1
    assert (repo.files(), ran.read_text().split()) == (["a", "readme"], ["agent", "check", "check"])


@pytest.mark.slow
def test_work_that_is_not_in_a_commit_neither_lands_nor_is_lost(repo):
    nested = f"git init -q sub; cd sub; {commit('precious')}; cd ..; {commit('a')}"
    rebase = (
        f"git branch other; {commit('readme', 1)}; git checkout -q other; {commit('readme', 2)}"
    )
    scripts = {
        "edited": ("echo work > feature", "uncommitted changes"),
        "nested": (nested, ") in sub"),
        "beside": ("git worktree add -q ../side -b side", "side beside it"),
        "halfway": (f"{rebase}; {GIT} rebase lane/halfway || true", "uncommitted changes"),
    }
    for name, (script, _) in scripts.items():
        repo.add(name, script, code=None)
    assert "leave out its uncommitted changes (feature)" in repo.lane("wait", "edited")
    assert "no commit of its own" in repo.lane("land", "edited", code=1)
    assert "a rebase is unfinished" in repo.lane("wait", "halfway", code=1)
    for name, (_, loss) in scripts.items():
        repo.lane("wait", name, code=None)
        assert loss in repo.lane("rm", name, code=1)


def test_a_lane_does_not_land_what_the_one_before_it_has_withdrawn(repo):
    repo.add("first", commit("secret"))
    repo.add("second", commit("b"), "--after", "first")
    repo.lane("wait", "second")
    repo.sh(f"git mv secret public; {GIT} commit -q --amend -m a", repo.row("first")["checkout"])
    repo.lane("wait", "first")
    repo.lane("land", "first")
    assert "of first, which trunk lacks" in repo.lane("land", "second", code=1)
    assert repo.files() == ["public", "readme"]


def test_an_agents_own_push_is_followed_and_anothers_is_left_to_be_merged(repo):
    go, amended = repo.site.flag("go"), repo.site.flag("amended")
    script = f"{commit('a')}; git push -q origin HEAD; {GIT} commit -q --amend -m b"
    repo.add("x", f"until [ -e {go} ]; do sleep 0.05; done; {script}; touch {amended}")
    until(lambda: repo.files("lane/x"))
    repo.site.kill_manager()  # Git refuses one of two pushes that meet.
    go.touch()
    until(amended.exists)
    repo.site.start()
    assert repo.lane("wait", "x").endswith(f" on {repo.row('x')['host']})\n")
    repo.site.kill_manager()
    repo.push("lane/x", commit("theirs"))
    repo.sh(commit("ours"), next(repo.site.home.lanes.glob("*/work")))
    repo.site.start()
    assert "has commits that the checkout lacks" in repo.lane("wait", "x")
    repo.lane("land", "x", code=1)
