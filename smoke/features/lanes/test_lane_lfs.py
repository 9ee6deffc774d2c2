"""Lanes in repositories that use Git LFS, with the real git-lfs."""

import pytest

from smoke.rig.ladder import Row
from smoke.rig.release import Release
from smoke.rig.repos import Repo, commit, configure_git, path_without, script_at

TRACK = "echo '*.bin filter=lfs diff=lfs merge=lfs -text' > .gitattributes"
LOSE_OBJECTS = "rm -r .git/lfs/objects"
COMMIT_WITHOUT_OBJECT = "git lfs pointer --file readme > gone.bin; git add -A; git commit -qm gone"


def with_lfs(site):
    repo = Repo(configure_git(site, lfs=True))
    repo.push("trunk", f"{TRACK}; {commit('old.bin', 'old')}")
    return repo


@pytest.fixture
def repo(site):
    repo = with_lfs(site)
    site.start()
    return repo


def test_a_landing_that_merges_leaves_every_lfs_object_in_the_repository(repo):
    script = f"{commit('new.bin', 'first')}; {commit('new.bin', 'second')}"
    meanwhile = "test ! -e other.bin || grep -qx other other.bin"
    repo.work("x", script, "grep -qx second new.bin && grep -qx old old.bin", meanwhile)
    repo.push("trunk", commit("other.bin", "other"))
    repo.land("x")
    repo.remove("x")
    script = "cat new.bin old.bin other.bin; git lfs fetch --all >&2; git show HEAD^2^:new.bin"
    assert repo.in_fresh_clone(f"{script} | git lfs smudge").split() == [
        *("second", "old", "other", "first")
    ]


@pytest.mark.slow
def test_lfs_works_though_git_lfs_install_was_never_run_and_for_a_lane_that_comes_after(site):
    repo = with_lfs(site)
    repo.sh("git lfs uninstall --skip-repo")
    # Or git-lfs would install a hook of its own as soon as its filter runs, and that would upload.
    configure_git(site, "core.hooksPath=/dev/null").start()
    repo.work("first", f"grep -qx old old.bin; {commit('a.bin', 'a')}")
    repo.work("second", f"grep -qx a a.bin; {commit('b.bin', 'b')}", after=["first"])
    for name in ("first", "second"):
        repo.land(name)
    assert repo.in_fresh_clone("cat a.bin b.bin; git lfs ls-files -n").split() == [
        *("a", "b", "a.bin", "b.bin", "old.bin")
    ]


def test_objects_go_to_the_server_that_lfsconfig_names(repo):
    store = Repo(repo.site, "store")
    move = f"git config -f .lfsconfig lfs.url file://{store.path}"
    repo.work("x", f"{move}; {commit('new.bin', 'new')}")
    repo.land("x")
    assert repo.in_fresh_clone("cat new.bin old.bin").split() == ["new", "old"]
    assert len(list(store.path.glob("lfs/objects/*/*/*"))) == 2


def test_a_commit_whose_lfs_object_is_nowhere_is_neither_pushed_nor_landed(repo):
    repo.work("x", COMMIT_WITHOUT_OBJECT)
    assert "LFS object of gone.bin" in repo.why_not_land("x")
    assert "gone.bin" not in repo.every_file()
    repo.begin("checked", COMMIT_WITHOUT_OBJECT, "true")
    assert repo.wait("checked")["verdict"] == "not-measured"


@pytest.mark.slow
def test_an_object_that_only_the_repository_has_is_not_missing_until_it_loses_it(repo):
    for name in ("x", "y"):
        checkout = repo.work(name, commit(f"{name}.bin", name))["checkout"]
        repo.sh(LOSE_OBJECTS, checkout)
    repo.land("x")
    oid = repo.sh("echo y | sha256sum").split()[0]
    next(repo.path.glob(f"lfs/objects/*/*/{oid}")).unlink()
    assert "LFS object of y.bin" in repo.why_not_land("y")
    assert repo.in_fresh_clone("cat *.bin").split() == ["old", "x"]


@pytest.mark.slow
def test_a_base_that_lacks_an_object_takes_only_the_lane_that_mends_it(repo):
    repo.work("x", commit("a"))
    repo.sh(f"{COMMIT_WITHOUT_OBJECT}; git push -q --no-verify origin HEAD:trunk")
    assert "LFS object of gone.bin" in repo.why_not_land("x")
    mend = "GIT_LFS_SKIP_SMUDGE=1 git pull -q --no-rebase origin trunk; git rm -q gone.bin"
    repo.sh(f"{mend}; git commit -qm mend", repo.row("x")["checkout"])
    repo.wait("x")
    repo.land("x")
    assert repo.in_fresh_clone("ls").split() == ["a", "old.bin", "readme"]


def test_without_git_lfs_a_lane_lands_unless_it_adds_an_lfs_pointer(site):
    repo = with_lfs(site)
    pointer = repo.sh("echo new | git lfs clean")
    repo.sh("git lfs uninstall --skip-repo")
    site.env["PATH"] = path_without("git-lfs", site.folder / "bin")
    site.start()
    repo.work("text", commit("a"), "test -e old.bin")
    repo.land("text")
    repo.work("pointer", commit("new.bin", f"'{pointer}'"))
    assert "git-lfs is not installed" in repo.why_not_land("pointer")


def test_a_file_that_only_looks_like_a_pointer_lands_where_lfs_is_not_used(site):
    repo = Repo(configure_git(site, lfs=True).start())
    repo.work("x", "git lfs pointer --file readme > example; git add -A; git commit -qm example")
    repo.land("x")


@pytest.mark.slow
def test_removal_uploads_an_object_that_the_repository_has_lost(repo):
    repo.work("x", commit("new.bin", "new"))
    repo.land("x")
    oid = repo.sh("echo new | sha256sum").split()[0]
    next(repo.path.glob(f"lfs/objects/*/*/{oid}")).unlink()
    repo.remove("x")
    assert repo.in_fresh_clone("cat new.bin") == "new"


@pytest.mark.slow
def test_a_submodule_whose_lfs_object_was_not_pushed_holds_the_lane(repo):
    library = Repo(repo.site, "library")
    inside = f"{TRACK}; {commit('a.bin', 'a')}; git push -q --no-verify origin HEAD:trunk"
    script = f"git submodule add -q ../library.git lib; (cd lib; {inside}); {commit('b')}"
    checkout = repo.work("x", script, "grep -qx a lib/a.bin")["checkout"]
    assert "LFS object of a.bin" in repo.why_not_land("x")
    assert "(a.bin) in lib" in repo.why_not_remove("x")
    repo.sh("git -C lib lfs push --all origin", checkout)
    repo.land("x")
    repo.remove("x")
    assert repo.in_fresh_clone("cat lib/a.bin") == "a" and "a.bin" in library.files()


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_after_a_crash_at_an_upload_no_commit_is_left_without_its_lfs_object(site, when):
    repo, row = with_lfs(site), Row(site)
    row.start(row.wired("upload-lfs-objects", when))
    go = site.flag("go")
    repo.begin("x", f"until [ -e {go} ]; do sleep 0.02; done; {commit('new.bin', 'new')}")
    row.arm()
    go.touch()
    row.await_kill()
    assert "new.bin" not in repo.every_file()
    row.start()
    repo.wait("x")
    assert repo.in_fresh_clone("git checkout -q lane/x; cat new.bin") == "new"


@pytest.mark.slow
def test_lanes_that_the_last_release_made_go_on_and_their_lfs_objects_are_saved(site):
    repo = with_lfs(site)
    site.start(command=Release(site.folder / "release").manager)
    repo.work("passed", commit("a.bin", "a"))
    repo.work("landed", commit("b.bin", "b"))
    repo.land("landed")
    site.kill_manager()
    site.start()
    repo.remove("landed")
    repo.work("next", f"grep -qx a a.bin; {commit('c.bin', 'c')}", after=["passed"])
    for name in ("passed", "next"):
        repo.land(name)
        repo.remove(name)
    assert repo.in_fresh_clone("cat *.bin").split() == ["a", "b", "c", "old"]


@pytest.mark.slow
def test_a_check_that_prunes_lfs_objects_leaves_the_agents_alone(repo):
    stash = "echo draft > draft.bin; git add draft.bin; git stash -q"
    for name, storage in (("usual", ":"), ("moved", "git config lfs.storage elsewhere")):
        script = f"{storage}; {commit('new.bin', name)}; {stash}"
        lane = repo.work(name, script, f"grep -qx {name} new.bin && git lfs prune")
        assert repo.sh("git stash pop -q; cat draft.bin", lane["checkout"]) == "draft"


@pytest.mark.slow
def test_a_hook_that_also_calls_git_lfs_loses_no_object_of_an_earlier_commit(repo):
    hook = script_at(repo.site.folder / "hook", '#!/bin/sh\nset -e\ngit lfs pre-push "$@"\n')
    commits = f"{commit('new.bin', 'first')}; {commit('new.bin', 'second')}"
    # The branch gets both at once, or the host might push the first on its own.
    aside = repo.site.folder / "aside"
    step_aside = f"GIT_LFS_SKIP_SMUDGE=1 git worktree add -qb aside {aside}"
    commits = f"{step_aside}; (cd {aside}; {commits}); git merge -q aside"
    repo.work("x", f"git config lfs.storage elsewhere; cp {hook} .git/hooks/pre-push; {commits}")
    repo.site.cotal("lane", "land", "x")
    assert repo.in_fresh_clone("git lfs fetch --all >&2; cat new.bin") == "second"


@pytest.mark.slow
def test_a_hook_that_prunes_lfs_objects_leaves_the_agents_alone(repo):
    hook = script_at(repo.site.folder / "hook", "#!/bin/sh\ngit lfs prune\n")
    stash = "echo draft > draft.bin; git add draft.bin; git stash -q"
    lane = repo.work("x", f"cp {hook} .git/hooks/pre-push; {stash}; {commit('new.bin', 'new')}")
    repo.land("x")
    assert repo.sh("git stash pop -q; cat draft.bin", lane["checkout"]) == "draft"
    assert repo.in_fresh_clone("cat new.bin") == "new"
