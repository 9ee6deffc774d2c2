"""What real checkouts hold: a check sees it, a landing needs it, and a removal does not lose it."""

import os
import subprocess
import sys
from datetime import UTC, datetime
from unittest import mock

import pytest

from cotal_manager.features.lanes.git.folder import LaneFolder
from cotal_manager.features.lanes.rows import LaneRow
from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit, configure_git, script_at
from smoke.rig.tools import tool

INIT = "git submodule update -q --init --recursive"


@pytest.fixture
def repo(site):
    return Repo(configure_git(site).start())


@pytest.fixture
def library(repo):
    """Return a repository that the base branch has as its submodule `lib`, by a relative URL."""
    library = Repo(repo.site, "library")
    repo.push("trunk", "git submodule add -q ../library.git lib; git commit -qm lib")
    return library


def test_a_check_sees_the_agents_refs_branch_and_settings_also_at_landing(repo):
    repo.sh("git tag -am v1 v1; git push -q origin v1 trunk:other")
    checks = (
        "git diff --check origin/trunk...HEAD",
        'test "$(git diff --name-only origin/HEAD...HEAD)" = a',
        'test "$(git diff --name-only trunk...HEAD)" = a',
        "git describe | grep '^v1-' && git rev-parse origin/other own",
        'test "$(git branch --show-current)" = lane/x',
        f"test \"$(git remote get-url origin)\" = '{repo.path}'",
        'test "$(git config my.setting)" = yes && test -z "$(git status --porcelain)"',
    )
    repo.work("x", f"git config my.setting yes; {commit('a')}; git tag own", *checks)
    repo.push("trunk", commit("meanwhile"))
    repo.land("x")
    assert repo.files() == ["a", "meanwhile", "readme"]


@pytest.mark.slow
def test_a_check_has_the_submodules_that_the_agent_had_at_the_merged_commits(repo, library):
    check = "test -e lib/readme && { test ! -e bump || test -e lib/newer -a -e more/readme; }"
    repo.work("x", f"{INIT}; {commit('a')}", check, "git submodule status lib | grep '^ '")
    repo.work("y", commit("b"), f"test ! -e lib/readme && {INIT} && test -e lib/readme")
    library.push("trunk", commit("newer"))
    bump = "git -C lib pull -q; git submodule add -q ../library.git more"
    repo.push("trunk", f"{bump}; {commit('bump')}")
    for name in ("x", "y"):
        repo.land(name)
        repo.remove(name)


@pytest.mark.slow
def test_a_submodule_commit_that_only_the_checkout_has_lands_once_it_is_pushed(repo, library):
    script = f"{INIT}; (cd lib; {commit('fix')}); {commit('a')}"
    checkout = repo.work("x", script, "test -e lib/fix")["checkout"]
    fix = repo.sh("git -C lib rev-parse HEAD", checkout)
    assert f"the submodule lib lacks the commit {fix[:12]}" in repo.why_not_land("x")
    assert "in lib" in repo.why_not_remove("x")
    repo.sh("git -C lib push -q origin HEAD:trunk", checkout)
    repo.land("x")
    repo.remove("x")
    assert repo.in_fresh_clone("cat lib/fix") == "x"


@pytest.mark.slow
def test_a_landing_is_refused_if_a_fresh_clone_could_not_follow_a_gitlink(repo, library):
    Repo(repo.site, "other")
    deep = f"git submodule add -q ../other.git deep; (cd deep; {commit('c')}); {commit('b')}"
    bump = f"{INIT}; (cd lib; {commit('c')}); {commit('a')}"
    scripts = {
        "nested": (f"git init -q in; (cd in; {commit('b')}); {commit('a')}", "in is a repository"),
        "earlier": (f"{bump}; git -C lib checkout -q HEAD^; {commit('b')}", "lib lacks the commit"),
        "moved": (f"git submodule -q set-url lib /nowhere; {commit('a')}", "submodule lib"),
        "unnamed": ("git rm -q .gitmodules; git commit -qm a", "lib is a repository"),
        "deep": (
            f"{INIT}; (cd lib; {deep}; git push -q origin HEAD:trunk); {commit('a')}",
            "deep lacks the commit",
        ),
        "inside": (
            f'git init -q in; (cd in; {commit("b")}); git submodule add -q "$PWD/in" in; '
            + commit("a"),
            "a lane's folder",
        ),
    }
    for name, (script, cause) in scripts.items():
        repo.work(name, script)
        assert cause in repo.why_not_land(name)
    assert repo.in_fresh_clone("ls lib") == "readme"


LOSSES = {
    "older-stash": (
        "echo 1 > a; git stash -q; echo 2 > a; git stash -q; git push -q origin stash:refs/x/y",
        "stash",
    ),
    "branch": (f"git checkout -qb side; {commit('b')}; git checkout -q -", "side"),
    "tag": ("git tag -am 'release notes' v2", "v2"),
    "notes": ("git notes add -m remark", "notes/commits"),
    "left-detached": (f"git checkout -q --detach; {commit('b')}; git checkout -q -", "detached"),
    "deleted-upstream": (
        f"git checkout -qb side; {commit('b')}; git push -q origin side; git checkout -q -; "
        'git -C "$(git remote get-url origin)" branch -qD side',
        "side",
    ),
    "assume-unchanged": ("git update-index --assume-unchanged a; echo edit > a", "changes (a)"),
    "skip-worktree": ("git update-index --skip-worktree a; echo edit > a", "changes (a)"),
    "hidden-by-settings": ("git config status.showUntrackedFiles no; touch b", "changes (b)"),
    "outside-a-sparse-set": ("git sparse-checkout set none; mkdir src; echo 1 > src/a", "src/a"),
    "autostash": (
        "echo edit > a; GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi --autostash @^",
        "unfinished rebase",
    ),
    "worktree": ('git worktree add -q --detach "$HOME/tree"', "worktrees"),
    "in-a-tracked-folder": (f"cd src; git init -q; {commit('a')}", "in src"),
    "dirty-submodule": (
        f"{INIT}; git config submodule.lib.ignore all; touch lib/b",
        "changes (lib)",
    ),
    "submodule-stash": (f"{INIT}; cd lib; echo 1 > readme; git stash -q", "in lib"),
    "submodule-taken-out": (
        f"{INIT}; (cd lib; git checkout -qb side; {commit('b')}; git checkout -q -); "
        "git submodule -q deinit lib",
        "side",
    ),
    "in-an-empty-submodule": ("echo work > lib/b", "lib"),
    "beside": ("echo work > ../draft.md", "draft.md beside it"),
    "brief": ("echo finding >> ../brief.md", "brief.md"),
    "moved": ("echo work > b; cd ..; mv work old", "old beside it"),
}


@pytest.mark.parametrize("case", LOSSES)
def test_removal_finds_the_last_copy_of_anything_that_git_does_not_ignore(site, case):
    """No manager runs, since it would push some of the work while the test is making it."""
    repo, _ = Repo(configure_git(site)), Repo(site, "library")
    files = f"mkdir src; echo x > src/a; git submodule add -q ../library.git lib; {commit('a')}"
    repo.push("trunk", files)
    row = LaneRow(
        spec={"name": "x", "repo": str(repo.path), "launch": site.launch()},
        base="trunk",
        branch="lane/x",
        host="host",
        instance="instance",
        checkout=str(site.folder / "lanes" / "x" / "work"),
        task="task",
        created_at=datetime.now(UTC),
    )
    folder, (script, loss) = LaneFolder(row), LOSSES[case]
    with mock.patch.dict(os.environ, site.env, clear=True):
        site.run(folder.create({}))
        assert site.run(folder.unsaved()) is None
        repo.sh(script, folder.work)
        assert loss in str(site.run(folder.unsaved()))


@pytest.mark.slow
def test_removal_is_not_refused_for_what_is_saved_ignored_or_thrown_away(repo, library):
    Repo(repo.site, "fork")
    script = f"""
        {INIT}; echo build > .gitignore; mkdir build src; echo x > src/a; {commit("a")}
        git init -q build/inner; git commit -q --amend -m again
        git update-index --assume-unchanged a; git sparse-checkout set none
        git tag light; git tag -am v2 v2; git notes add -m remark
        git push -q origin v2 refs/notes/commits
        git remote add fork {repo.site.folder}/fork.git
        git branch side "$(git commit-tree -p HEAD -m side HEAD^{{tree}})"; git push -q fork side
    """
    repo.work("x", script, "test -e src/a")
    library.push("trunk", commit("newer"))
    repo.land("x")
    repo.sh("git branch -qD lane/x", repo.path)
    repo.remove("x")
    assert repo.files("lane/x") == []


def test_removal_pushes_a_branch_that_the_repository_has_lost(repo):
    repo.work("x", commit("a"))
    repo.sh("git branch -qD lane/x; git gc -q --prune=now", repo.path)
    repo.remove("x")
    assert repo.files("lane/x") == ["a", "readme"]


def test_removal_keeps_what_the_agent_writes_after_the_files_were_looked_at(repo):
    """The agent ends while a slow git holds the host between the files and the refs."""
    site = repo.site
    ready, ending, looked, ended = map(site.flag, ("ready", "ending", "looked", "ended"))
    hold = f"touch {looked}; until [ -e {ended} ]; do sleep 0.02; done"
    slow = f'case "$*" in *"worktree list"*) if [ -e {ending} ]; then {hold}; fi; esac'
    git = script_at(site.folder / "bin" / "git", f'#!/bin/sh\n{slow}\nexec {tool("git")} "$@"\n')
    last = f"touch {ending}; until [ -e {looked} ]; do sleep 0.02; done; echo last > words; exit"
    launch = site.launch(
        ["sh", "-c", f"trap '{last}' TERM; touch {ready}; sleep 3600 & wait"],
        inherited_path=f"{git.parent}:{os.environ['PATH']}",
        grace_ms=60_000,
    )
    site.call("add-lane", name="x", repo=str(repo.path), launch=launch)
    until(ready.exists)
    removal = site.send("remove-lane", name="x")
    until(lambda: site.events("retired", alias="x"))
    ended.touch()
    assert "words" in str(removal.exception())


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_shallow_or_partial_checkout_is_checked_landed_and_removed(repo, library, option):
    repo.sh("git config uploadpack.allowFilter true", repo.path)
    library.push("trunk", commit("newer"))
    pushed = repo.site.flag("pushed")
    script = (
        f"{INIT} --depth=1; {commit('a')}; until [ -e {pushed} ]; do sleep 0.02; done; "
        f"git fetch -q {option} origin; git gc -q; {commit('b')}"
    )
    repo.begin("x", script, "test -e lib/readme")
    until(lambda: "a" in repo.files("lane/x"))
    repo.push("trunk", f"{commit('c')}; {commit('c', 'again')}")
    pushed.touch()
    assert repo.wait("x")["verdict"] == "passed"
    repo.land("x")
    repo.remove("x")
    assert {"a", "b", "c"} <= set(repo.in_fresh_clone("git fsck; ls").split())


@pytest.mark.slow
def test_a_lane_works_with_unusual_settings_and_signs_as_the_user_does(site):
    repo, key = Repo(configure_git(site)), site.folder / "key"
    repo.sh(f"ssh-keygen -qt ed25519 -N '' -f {key}")
    settings = (
        *("commit.gpgSign=true", "gpg.format=ssh", f"user.signingKey={key}", "merge.ff=only"),
        *("color.ui=always", "log.showSignature=true", "clone.defaultRemoteName=up"),
        *("submodule.recurse=true", "fetch.prune=true", "fetch.pruneTags=true"),
        *("safe.bareRepository=explicit", "core.splitIndex=true", "core.ignoreStat=true"),
    )
    configure_git(site, *settings).start()
    checkout = repo.work("x", f"{commit('a')}; git tag own", "git rev-parse own")["checkout"]
    repo.sh("git commit -q --amend -m again", checkout)
    repo.wait("x")
    repo.land("x")
    repo.remove("x")
    for branch in ("lane/x", "trunk"):
        assert "gpgsig" in repo.sh(f"git --git-dir=. cat-file commit {branch}", repo.path)


@pytest.mark.slow
def test_no_decision_is_taken_from_output_that_was_cut(repo):
    """The listings of the checkout's branches and of its files are each longer than 4 MiB."""
    name, head = "/".join(["a" * 200] * 15), repo.sh("git rev-parse HEAD")
    refs = [f"{head} refs/heads/{name}/{n:04}\n" for n in range(1500)]
    (repo.path / "packed-refs").write_text("".join(refs))
    repo.sh("git branch lane/x/taken trunk", repo.path)
    many = f"mkdir -p {name}; (cd {name}; seq 1500 | xargs touch)"
    lane = repo.work("x", f"{many}; git init -q zz; (cd zz; {commit('b')}); {commit('a')}")
    assert lane["branch"] == "lane/x-2" and "blocker" not in lane
    assert "zz is a repository" in repo.why_not_land("x")
    assert "in zz" in repo.why_not_remove("x")
    flood = "echo 1.2; head -c 5000000 /dev/zero >&2=1.2"
    assert "printed more than" in repo.add("y", "true", "--require", flood, code=1)


@pytest.mark.slow
def test_files_that_were_committed_before_their_attributes_block_nothing(site):
    """Git calls such files modified in every clone, though nobody has touched them."""
    repo = Repo(configure_git(site, lfs=True).start())
    files = r"printf 'a\r\n' > 'dos é.txt'; echo raw > raw.bin; git add -A"
    attributes = r"printf '*.txt text\n*.bin filter=lfs\n' > .gitattributes"
    repo.sh(f"{files}; git commit -qm files; {attributes}; git add .gitattributes")
    repo.sh("git commit -qm attributes; git push -q origin trunk")
    touch = "touch -d tomorrow *.txt *.bin"
    checkout = repo.work("x", f"{touch}; echo x > a; git add a; git commit -qm a")["checkout"]
    repo.sh("echo new > raw.bin; chmod +x *.txt", checkout)
    assert "changes (dos é.txt, raw.bin)" in repo.why_not_remove("x")
    repo.sh("echo raw > raw.bin; chmod -x *.txt", checkout)
    repo.remove("x")
    repo.work("y", f"{touch}; {commit('b')}")
    repo.land("y")


def test_folders_that_a_build_made_read_only_are_removed_but_not_what_they_link_to(tmp_path):
    """Go and Bazel leave such folders. In a new user namespace, even root has to heed them."""
    lane, outside = tmp_path / "lane", tmp_path / "outside"
    cache = lane / "cache" / "module"
    for folder in (cache, outside):
        folder.mkdir(parents=True)
        (folder / "file").touch()
    (cache / "link").symlink_to(outside)
    for folder, mode in ((cache, 0o500), (cache.parent, 0o000), (lane, 0o500), (outside, 0o500)):
        folder.chmod(mode)
    script = (
        "import anyio, pathlib; from cotal_manager.repositories.repository import remove; "
        "anyio.run(remove, pathlib.Path('lane'))"
    )
    subprocess.run(["unshare", "--user", sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not lane.exists()
    assert (outside / "file").exists() and outside.stat().st_mode & 0o777 == 0o500
