"""The host publishes nothing that the user's own `git push` would refuse."""

import pytest

from smoke.rig.processes import until
from smoke.rig.repos import REFUSE_ENV, Repo, commit, configure_git, script_at

AMEND = "git rm -q .env; git commit -q --amend -m clean"
SECRET = f"echo code > code; {commit('.env', 'secret')}"


def with_hook(site, text, *settings, lfs=False):
    repo = Repo(configure_git(site, *settings, lfs=lfs))
    hook = script_at(site.folder / "hooks" / "pre-push", text)
    configure_git(site, f"core.hooksPath={hook.parent}").start()
    return repo


@pytest.mark.slow_except(source="hooksPath")
@pytest.mark.parametrize("source", ["hooksPath", "templateDir", "husky"])
def test_what_the_pre_push_hook_refuses_never_reaches_the_repository(site, source):
    repo, setup = Repo(configure_git(site)), "true"
    hook = script_at(site.folder / "template" / "hooks" / "pre-push", REFUSE_ENV)
    if source == "hooksPath":
        configure_git(site, f"core.hooksPath={hook.parent}")
    elif source == "templateDir":
        configure_git(site, f"init.templateDir={hook.parent.parent}")
    else:
        # As husky does it: an ignored stub runs a tracked script, which runs an installed tool.
        script_at(repo.clone / ".husky" / "pre-push", 'node_modules/.bin/scan "$@"\n')
        repo.push("trunk", commit(".gitignore", "node_modules/"))
        stub = script_at(site.folder / "stub", '#!/bin/sh\nsh "${0%/_/*}/pre-push" "$@"\n')
        setup = (
            f"mkdir -p node_modules/.bin .husky/_; cp {hook} node_modules/.bin/scan; "
            f"cp {stub} .husky/_/pre-push; echo '*' > .husky/_/.gitignore; "
            "git config core.hooksPath .husky/_"
        )
    site.start()
    lane = repo.work("x", f"{setup}; {SECRET}")
    assert "the pre-push hook refuses" in lane["blocker"] and "do not push .env" in lane["blocker"]
    assert "do not push .env" in repo.why_not_land("x")
    assert "do not push .env" in repo.why_not_remove("x")
    repo.sh(AMEND, lane["checkout"])
    assert "blocker" not in repo.wait("x")
    repo.land("x")
    repo.remove("x")
    assert "code" in repo.files() and ".env" not in repo.every_file()


def test_the_hook_and_the_server_each_govern_the_push_that_lands(site):
    hook = '#!/bin/sh\nif grep -q " refs/heads/trunk "; then echo "trunk is frozen"; exit 1; fi\n'
    repo = with_hook(site, hook)
    repo.work("x", commit("a"))
    assert "trunk is frozen" in repo.lane("land", "x", code=1)
    assert "trunk is frozen" in repo.lane("board")
    script_at(site.folder / "hooks" / "pre-push", "#!/bin/sh\n")
    server = script_at(site.folder / "hooks" / "pre-receive", "#!/bin/sh\necho closed; exit 1\n")
    assert "closed" in repo.why_not_land("x")
    assert repo.files() == ["readme"]
    server.unlink()
    repo.land("x")


def test_a_commit_that_the_server_refused_is_not_sent_again_after_an_amend(site):
    repo = Repo(configure_git(site).start())
    scan = "read old new ref; ! git log -m --name-only --format= $new | grep -x .env"
    script_at(repo.path / "hooks" / "pre-receive", f"#!/bin/sh\n{scan}\n")
    checkout = repo.work("x", commit("code"))["checkout"]
    repo.sh("echo secret > .env; git add -A; git commit -q --amend -m secret", checkout)
    assert "pre-receive" in repo.wait("x")["blocker"]
    repo.sh(AMEND, checkout)
    assert "blocker" not in repo.wait("x")
    assert ".env" not in repo.every_file()


def test_a_hook_that_reads_the_files_judges_the_commit_that_is_pushed(site):
    asked, go = site.flag("asked"), site.flag("go")
    wait = f"touch {asked}; until [ -e {go} ]; do sleep 0.02; done"
    hook = f"#!/bin/sh\nif [ -e code ]; then {wait}; fi\ngit checkout -q .; test ! -e .env\n"
    repo = with_hook(site, hook)
    amend = f"until [ -e {asked} ]; do sleep 0.02; done; {AMEND}; echo edit > code; touch {go}"
    lane = repo.work("x", f"{SECRET}; {amend}")
    assert "code" in repo.files("lane/x") and ".env" not in repo.every_file()
    assert repo.sh("cat code", lane["checkout"]) == "edit"


def test_a_window_that_closes_while_the_hook_runs_holds_the_lane_back(site):
    asked, go = site.flag("asked"), site.flag("go")
    wait = f"touch {asked}; until [ -e {go} ]; do sleep 0.02; done"
    repo = with_hook(site, f'#!/bin/sh\nif grep -q " refs/heads/trunk "; then {wait}; fi\n')
    repo.work("x", commit("a"), window="night")
    landing = site.send("land-lane", name="x")
    until(asked.exists)
    site.call("set-window", name="night", open=False)
    go.touch()
    assert "the window night is closed" in str(landing.exception())


@pytest.mark.slow
def test_the_content_of_a_refused_lfs_file_is_not_uploaded(site):
    repo = with_hook(site, REFUSE_ENV, lfs=True)
    lane = repo.work("x", f"echo '.env filter=lfs' > .gitattributes; {SECRET}")
    assert "do not push .env" in lane["blocker"]
    repo.sh(AMEND, lane["checkout"])
    repo.wait("x")
    repo.land("x")
    repo.remove("x")
    assert not list(repo.path.glob("lfs/objects/*/*/*"))


def test_a_refusal_is_read_from_the_end_of_a_long_output_and_is_not_asked_for_again(site):
    runs = site.flag("runs")
    noise = "yes noise | head -c 5000000"
    hook = f"#!/bin/sh\ntest -e a || exit 0\necho >> {runs}; {noise}; echo the cause; exit 1\n"
    repo = with_hook(site, hook)
    go = site.flag("go")
    repo.begin("x", f"until [ -e {go} ]; do sleep 0.02; done; {commit('a')}", "true")
    go.touch()
    until(lambda: repo.row("x")["state"] == "checked")
    assert "the cause" in repo.row("x")["blocker"]
    assert runs.read_text() == "\n"


def test_the_users_push_settings_are_obeyed_and_publish_nothing_more(site):
    settings = "push.followTags=true", "push.recurseSubmodules=on-demand"
    repo, library = Repo(configure_git(site, *settings).start()), Repo(site, "library")
    repo.work("tag", f"{commit('a')}; git tag -am private private; {commit('b')}")
    repo.land("tag")
    assert repo.sh("git tag", repo.path) == ""
    inside = f"git submodule add -q ../library.git lib; (cd lib; {commit('c')}); {commit('d')}"
    assert "lib" in repo.work("sub", inside)["blocker"]
    closed = repo.work("closed", f"git remote set-url --push origin /no-push; {commit('e')}")
    assert "/no-push" in closed["blocker"]
    assert not {"d", "e"} & repo.every_file() and "c" not in library.every_file()


def test_a_hook_that_reads_only_the_last_commit_is_shown_the_one_that_was_amended(site):
    """The host's merge hides the amended commit from the hook, which also forbids forced pushes."""
    hook = """#!/bin/sh
    read local_ref local remote_ref remote
    case $remote in *[!0]*) git merge-base --is-ancestor $remote $local || exit 1; esac
    if git diff-tree --name-only -r $local | grep -qx .env; then echo no .env; exit 1; fi
    """
    repo = with_hook(site, hook)
    checkout = repo.work("x", commit("code"))["checkout"]
    repo.sh("echo secret > .env; git add -A; git commit -q --amend -m secret", checkout)
    assert "refuses the push to lane/x: no .env" in repo.wait("x").get("blocker", "")
    assert "no .env" in repo.why_not_land("x")
    repo.sh(AMEND, checkout)
    assert "blocker" not in repo.wait("x")
    assert ".env" not in repo.every_file()
    assert repo.sh("git branch --format='%(refname:short)'", repo.path) == "lane/x\ntrunk"


def test_a_hook_that_wants_a_clean_tree_has_one_whatever_the_ignored_folders_are_named(site):
    repo = with_hook(site, '#!/bin/sh\ntest -z "$(git status --porcelain)"\n')
    each = "for name in '[id]' 'a\\b' 'new\nline' é; do"
    tracked = f'{each} mkdir "$name"; touch "$name/page"; done; {commit(".gitignore", "out*/")}'
    lane = repo.work("x", f'{tracked}; {each} mkdir "$name/out "; touch "$name/out /o"; done')
    assert "blocker" not in lane
    repo.land("x")


def test_a_server_that_a_hook_leaves_running_does_not_hold_up_the_push(site):
    """The server keeps the hook's output open, as a build tool's server does."""
    running = site.flag("running")
    running.touch()
    server = f"for i in $(seq 600); do test -e {running} || break; sleep 0.2; done"
    repo = with_hook(site, f"#!/bin/sh\n({server}) &\n")
    try:
        repo.begin("x", commit("a"))
        until(lambda: "a" in repo.files("lane/x"))
    finally:
        running.unlink()


def test_a_hook_is_not_blamed_when_the_base_moves_while_it_is_asked(site):
    repo = with_hook(site, "#!/bin/sh\n")
    repo.work("x", commit("a"))
    repo.sh(commit("other"))
    other = f"git -C '{repo.clone}' push -q --no-verify origin trunk"
    hook = f'#!/bin/sh\nif grep -q " refs/heads/trunk "; then {other}; exit 1; fi\n'
    script_at(site.folder / "hooks" / "pre-push", hook)
    assert "trunk has moved meanwhile" in repo.why_not_land("x")
