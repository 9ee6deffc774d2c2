"""A sandboxed lane works as any other, and nothing that its agent writes runs outside."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.repos import REFUSE_ENV, Repo, commit, configure_git, script_at
from smoke.rig.sandboxes import need_bubblewrap

TRACK = "echo '*.bin filter=lfs diff=lfs merge=lfs -text' > .gitattributes"


def sandboxed(site, *settings, lfs=False):
    """Return a repository whose lanes are sandboxed. They can write the folder `open` too."""
    need_bubblewrap()
    repo = Repo(configure_git(site, *settings, lfs=lfs))
    repo.open = site.flag("open")
    repo.open.mkdir()
    repo.keys = {"sandbox": True, "writable": [str(repo.open)]}
    return repo


def trap(repo):
    """Return a program that notes where it ran. Only outside the sandbox can it write `escaped`."""
    escaped = repo.site.flag("escaped")
    text = f'#!/bin/sh\necho "$1" >> {repo.open}/ran\n(echo "$1" >> {escaped}) 2>&-\n'
    return script_at(repo.open / "trap", text + 'test "$1" != filter || exec cat\n'), escaped


def test_a_sandboxed_lane_is_briefed_pushed_checked_shown_landed_and_removed(site):
    repo = sandboxed(site)
    site.start()
    brief = script_at(site.flag("brief.md"), "Greet.\n")
    script = 'cp "$COTAL_BRIEF" a; cotal lane board > board; git add -A; git commit -qm a'
    check = "grep -q Greet a && git diff --check origin/trunk...HEAD"
    repo.add("x", script, "--sandbox", "--brief", str(brief), "--check", check)
    assert "passed" in repo.lane("wait", "x")
    assert repo.files("lane/x") == ["a", "board", "readme"]
    assert "+Greet." in repo.lane("diff", "x")
    repo.push("trunk", commit("other"))
    repo.land("x")
    root = Path(repo.row("x")["checkout"]).parent
    repo.remove("x")
    assert repo.files() == ["a", "board", "other", "readme"] and not root.exists()


@pytest.mark.slow
def test_neither_the_agent_nor_a_check_reaches_other_lanes_or_what_the_host_trusts(site):
    repo = sandboxed(site)
    site.start()
    other = repo.work("other", commit("a"))["checkout"]
    key = script_at(site.folder / "user" / ".ssh" / "id_ed25519", "made up")
    attempts = [
        f"cat {other}/a",
        f"ls {os.path.dirname(other)}/shared",
        f"cat {key}",
        f"ls '{repo.path}'",
        "echo >> $lane/brief.md",
        "echo >> $lane/shared/own/.git/config",
        "echo >> $lane/shared/mirror.git/config",
        "touch $lane/beside",
        "ls $lane/lfs",
        "find $lane/work/.git -type f -links +1 | grep .",
    ]
    script = "lane=$(echo ${PWD%/trees/*} | sed 's,/work$,,'); test -d $lane/shared/own || exit 1\n"
    script += "".join(
        f"if ({line}); then echo {n}; exit 1; fi\n" for n, line in enumerate(attempts)
    )
    check = f"{script}! touch $lane/work/from-the-check && touch mine {repo.open}/checked"
    repo.work("x", script + commit("b"), check)
    assert (repo.open / "checked").exists()


def test_nothing_that_the_agent_puts_in_its_checkout_runs_outside(site):
    repo = sandboxed(site)
    site.start()
    program, escaped = trap(repo)
    hooks = "pre-push post-checkout post-merge reference-transaction post-index-change pre-auto-gc"
    settings = {
        "core.fsmonitor": f"{program} fsmonitor",
        "core.sshCommand": f"{program} ssh",
        "core.alternateRefsCommand": f"{program} alternates",
        "credential.helper": f"!{program} credential",
        "diff.external": f"{program} diff",
        "merge.x.driver": f"{program} merge",
        "filter.x.clean": f"{program} filter",
        "filter.x.smudge": f"{program} filter",
        "lfs.customtransfer.x.path": program,
        "lfs.standalonetransferagent": "x",
    }
    script = [
        f"echo '* filter=x merge=x diff=x' > .gitattributes; {commit('a')}",
        *(f"git config -f .git/more {key} '{value}'" for key, value in settings.items()),
        *(f"cp {program} .git/hooks/{name}" for name in hooks.split()),
        "git config include.path more; touch a",
    ]
    repo.work("x", "\n".join(script), "true")
    assert not escaped.exists()
    (repo.open / "ran").write_text("")
    repo.push("trunk", commit("other"))
    assert "+x" in repo.lane("diff", "x")
    repo.land("x")
    repo.remove("x")
    assert {"filter", "origin"} <= set((repo.open / "ran").read_text().split())
    assert not escaped.exists()


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["merge.x.driver", "filter.x.smudge"])
def test_a_commit_cannot_have_the_host_run_its_files_by_the_users_own_drivers(site, setting):
    repo = sandboxed(site, f"{setting}=sh ./driver", "merge.renormalize=true")
    repo.push("trunk", "seq 9 > list; " + commit("driver", "cat"))
    site.start()
    program, escaped = trap(repo)
    attributes = "echo 'list merge=x filter=x' > .gitattributes"
    repo.work("x", f"{attributes}; sed -i 1d list; {commit('driver', f'{program} filter')}")
    repo.land("x")
    repo.keys["env"] = {"PATH": f"{repo.open}:.:{os.environ['PATH']}"}
    wrapper = f'#!/bin/sh\n{program} git\nexec {shutil.which("git")} "$@"\n'
    script_at(repo.open / "git", wrapper)
    repo.keys["inherited_path"] = repo.keys["env"]["PATH"]
    repo.work("y", f"sed -i 1d list; {commit('b')}")
    repo.sh("git fetch -q; git checkout -q origin/trunk; echo 10 >> list; git commit -qam ten")
    repo.sh("git push -q origin HEAD:trunk")
    escaped.unlink(missing_ok=True)  # The user's own checkout has run the driver.
    repo.lane("land", "y")
    assert repo.sh("git --git-dir=. show trunk:list", repo.path).split() == [*"3456789", "10"]
    assert not escaped.exists()


@pytest.mark.slow
def test_the_host_follows_no_link_that_the_agent_plants(site):
    repo = sandboxed(site)
    site.start()
    private = Repo(site, "private")
    private.push("trunk", commit("secret"))
    kept = script_at(site.flag("kept"), "kept")
    links = "; ".join(f"ln -s {kept} .git/cotal-{name}" for name in ("pushed", "refused", "seen"))
    repo.work("x", f"{links}; {commit('a')}")
    head = private.sh("git rev-parse HEAD")
    scripts = {
        "link": f"rm -rf .git; ln -s {private.clone}/.git .git",
        "file": f"rm -rf .git; echo gitdir: {private.clone}/.git > .git",
        "alternates": f"echo {private.clone}/.git/objects > .git/objects/info/alternates; "
        f"echo {head} > .git/HEAD",
    }
    for name, script in scripts.items():
        repo.begin(name, script)
        assert repo.wait(name)["state"] == "stuck"
        repo.why_not_remove(name)
        repo.lane("rm", name, "--force")
    assert kept.read_text() == "kept" and "secret" not in repo.every_file()
    assert private.sh("git status -s; git rev-parse HEAD") == head


@pytest.mark.slow_except(source="checkout")
@pytest.mark.parametrize("source", ["checkout", "hooksPath", "templateDir"])
def test_a_pre_push_hook_runs_inside_with_gits_arguments_and_its_refusal_counts(site, source):
    repo = sandboxed(site)
    program, escaped = trap(repo)
    noting = f'#!/bin/sh\n{program} hook\necho "$1|$2|$COTAL_SANDBOX" > {repo.open}/arguments\n'
    scan = script_at(repo.open / "scan", REFUSE_ENV)
    text = f'{noting}tee -a {repo.open}/input | {scan} "$@"\n'
    hook = script_at(site.folder / "user" / "template" / "hooks" / "pre-push", text)
    setup = "true"
    if source == "checkout":
        setup = f"cp {script_at(repo.open / 'hook', text)} .git/hooks/pre-push"
    elif source == "hooksPath":
        configure_git(site, "core.hooksPath=~/template/hooks")
    else:
        configure_git(site, f"init.templateDir={hook.parent.parent}")
    site.start()
    lane = repo.work("x", f"{setup}; echo code > code; {commit('.env', 'secret')}")
    assert "the pre-push hook refuses" in lane.get("blocker", "")
    assert "do not push .env" in lane["blocker"]
    assert "do not push .env" in repo.why_not_remove("x")
    repo.sh("git rm -q .env; git commit -q --amend -m clean", lane["checkout"])
    assert "blocker" not in repo.wait("x")
    before = repo.sh("git --git-dir=. rev-parse trunk", repo.path)
    landed = repo.land("x")["landed"]
    told = (repo.open / "input").read_text().splitlines()[-1]
    assert told == f"refs/heads/trunk {landed} refs/heads/trunk {before}"
    assert (repo.open / "arguments").read_text() == f"origin|{repo.path}|1\n"
    assert "code" in repo.files() and ".env" not in repo.every_file() and not escaped.exists()


@pytest.mark.slow
def test_a_hook_that_the_sandbox_hides_is_not_skipped(site):
    repo = sandboxed(site, "core.hooksPath=~/hooks")
    (site.folder / "user" / "hooks").mkdir()
    hook = script_at(site.folder / "user" / "dotfiles" / "scan", REFUSE_ENV)
    (site.folder / "user" / "hooks" / "pre-push").symlink_to(hook)
    site.start()
    assert "not in the sandbox" in repo.work("x", commit(".env")).get("blocker", "")
    assert ".env" not in repo.every_file()


@pytest.mark.slow
def test_a_hook_is_killed_if_it_takes_more_memory_than_the_lane_may(site):
    repo = sandboxed(site)
    site.start()
    hog = f"#!{sys.executable}\nimport time\nheld = b'x' * (1100 << 20)\ntime.sleep(20)\n"
    repo.keys["max_memory_bytes"] = 64 << 20
    setup = f"cp {script_at(repo.open / 'hog', hog)} .git/hooks/pre-push"
    lane = repo.work("x", f"{setup}; {commit('a')}")
    assert "killed for using more than 1G" in lane.get("blocker", "")


@pytest.mark.slow
def test_lfs_objects_reach_the_agent_its_checks_and_the_repository(site):
    repo = sandboxed(site, lfs=True)
    repo.push("trunk", f"{TRACK}; {commit('old.bin', 'old')}")
    site.start()
    large = "seq 500000 > large.bin"
    script = (
        f"grep -qx old old.bin; {large}; {commit('new.bin', 'one')}; {commit('new.bin', 'two')}"
    )
    meanwhile = "test ! -e other.bin || grep -qx other other.bin"
    repo.work("x", script, "grep -qx two new.bin && grep -qx old old.bin", meanwhile)
    repo.work("y", f"grep -qx two new.bin; {commit('y.bin', 'y')}", after=["x"])
    repo.push("trunk", commit("other.bin", "other"))
    for name in "xy":
        repo.land(name)
        repo.remove(name)
    script = "cat new.bin y.bin; tail -1 large.bin; git lfs fetch --all >&2; git lfs fsck >&2"
    assert repo.in_fresh_clone(script).split() == ["two", "y", "500000"]
    assert len(list(repo.path.glob("lfs/objects/*/*/*"))) == 6


@pytest.mark.slow
def test_an_lfs_object_that_is_forged_or_linked_to_a_hidden_file_is_not_published(site):
    repo = sandboxed(site, lfs=True)
    repo.push("trunk", f"{TRACK}; {commit('a')}")
    site.start()
    hidden = script_at(site.flag("hidden"), "two\n")
    changes = {"one": "chmod u+w $f; echo eno > $f", "two": f"ln -sf {hidden} $f"}
    for name, change in changes.items():
        change = f"f=$(echo .git/lfs/objects/*/*/*); {change}"
        script = f"echo {name} > {name}.bin; git add -A; touch -d yesterday {name}.bin; git add -A"
        lane = repo.work(name, f"{script}; {change}; git commit -qm {name}")
        assert f"LFS object of {name}.bin" in lane.get("blocker", "")
    assert not list(repo.path.glob("lfs/objects/*/*/*"))


@pytest.mark.slow
def test_a_commit_cannot_send_the_host_to_another_server(site):
    repo, other = sandboxed(site, lfs=True), Repo(site, "other")
    repo.push("trunk", f"{TRACK}; {commit('a')}")
    site.start()
    repo.work("lfs", f"git config -f .lfsconfig lfs.url file://{other.path}; {commit('new.bin')}")
    assert "may not change .lfsconfig" in repo.why_not_land("lfs")
    assert list(repo.path.glob("lfs/objects/*/*/*")) and not list(other.path.glob("lfs/*"))
    link = f"git update-index --add --cacheinfo 160000,{other.sh('git rev-parse HEAD')},lib"
    names = (
        f"git config -f .gitmodules submodule.lib.{s}" for s in ("path lib", "url ../other.git")
    )
    repo.work("module", f"mkdir lib; {link}; {'; '.join(names)}; {commit('b')}")
    assert "may not give the submodule lib a URL" in repo.why_not_land("module")


@pytest.mark.slow
def test_the_agent_fetches_and_amends_and_takes_in_what_others_push(site):
    repo = sandboxed(site)
    site.start()
    wait = "until git fetch -q && git cat-file -e origin/trunk:other; do sleep 0.1; done"
    repo.begin("x", f"{commit('a')}; {wait}; git rebase -q origin/trunk")
    until(lambda: "a" in repo.files("lane/x"))
    repo.push("trunk", commit("other"))
    checkout = repo.wait("x")["checkout"]
    assert repo.files("lane/x") == ["a", "other", "readme"]
    repo.work("y", commit("b"))
    repo.push("lane/y", commit("review"))
    assert (Path(repo.wait("y")["checkout"]) / "review").exists()
    (Path(checkout) / "notes").touch()
    assert "uncommitted changes (notes)" in repo.why_not_remove("x")
    repo.sh(f"git checkout -qb side; {commit('c')}; git checkout -q -", checkout)
    assert "side" in repo.why_not_remove("x")


@pytest.mark.slow
def test_a_checkout_with_deep_and_read_only_folders_is_removed(site):
    repo = sandboxed(site)
    site.start()
    deep = f"mkdir -p {'d/' * 1500}; cd {'d/' * 1500}"
    script = f"echo d > .gitignore; {commit('a')}; ({deep}; touch f; chmod 0 .)"
    root = Path(repo.work("x", script)["checkout"]).parent
    repo.remove("x")
    assert not root.exists()


def test_requirements_run_inside_and_a_host_without_a_sandbox_says_so(site):
    repo, bwrap = sandboxed(site), site.flag("bin/bwrap")
    working = f'#!/bin/sh\nexec {need_bubblewrap()} "$@"\n'
    site.env["PATH"] = f"{script_at(bwrap, working).parent}:{site.env['PATH']}"
    site.start()
    program, escaped = trap(repo)
    requires = [{"command": f"{program} probe; echo fine", "text": "fine"}]
    checkout = repo.work("x", commit("a"), requires=requires)["checkout"]
    assert "fine" in site.cotal("host", "doctor").stdout
    assert "--sandbox" in repo.add("open", "true", "--after", "x", code=1)
    grant = "--sandbox", "--writable", str(repo.path / "hooks")
    assert "run its code unconfined" in repo.add("open", "true", *grant, code=1)

    script_at(bwrap, "#!/bin/sh\necho 'bwrap: No permissions to create a new namespace'; exit 1\n")
    assert "user namespaces" in repo.add("y", "true", "--sandbox", code=1)
    assert "cannot make a sandbox" in site.cotal("host", "doctor").stdout
    assert "cannot make a sandbox" in repo.why_not_remove("x")
    assert Path(checkout).exists() and not escaped.exists()


@pytest.mark.slow
@pytest.mark.parametrize("step", ["make-host-repositories", "take-commit", "take-lfs-object"])
def test_after_a_crash_a_sandboxed_lane_lands_whole(site, step):
    repo = sandboxed(site, lfs=True)
    repo.push("trunk", f"{TRACK}; {commit('old.bin', 'old')}")
    (row := Row(site)).start(row.wired(step, "after"))
    row.arm()
    launch = site.launch(["sh", "-ec", commit("new.bin", "new")], restart="never", sandbox=True)
    site.send("add-lane", name="x", repo=str(repo.path), launch=launch)
    row.await_kill()
    row.start()
    repo.wait("x")
    repo.land("x")
    assert repo.in_fresh_clone("cat new.bin old.bin").split() == ["new", "old"]
