"""How the real tools are set up for a launch: trust, identity, and what the user has configured."""

import json
import shlex
import subprocess

import psutil
import pytest

import cotal
from cotal_keeper import procfs
from smoke.agents.watching import becomes, session, start
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import until

both = pytest.mark.parametrize("tool", ["claude", "codex"], indirect=True)
claude = pytest.mark.parametrize("tool", ["claude"], indirect=True)
codex = pytest.mark.parametrize("tool", ["codex"], indirect=True)

# Codex would try to complete a last word that begins with a dollar sign.
AS_AGENT = "RUN{{cotal task ls && echo works as $COTAL_NAME }}"


def git(tool, *arguments):
    return subprocess.check_output(["git", *arguments], env=tool.site.env, text=True)


def place(tool, kind):
    """Return a folder of this kind to work in. Its name needs quoting in every format."""
    repository = tool.folder('a "new" é.folder')
    git(tool, "-C", repository, "commit", "-q", "--allow-empty", "-m", "First")
    other = repository.with_name("other")
    if kind == "subfolder":
        (repository / "sub").mkdir()
        return repository / "sub"
    if kind == "symlink":
        other.symlink_to(repository)
    elif kind == "worktree":
        git(tool, "-C", repository, "worktree", "add", "-q", other)
    else:
        bare = repository.with_name("bare.git")
        git(tool, "clone", "-q", "--bare", repository, bare)
        git(tool, "-C", bare, "worktree", "add", "-q", other)
    return other


def spawn_in(tool, folder, *flags):
    options = ["--connector", tool.name, "--cwd", str(folder), "--trust-folder", *flags]
    tool.site.cotal("spawn", "a", *options, "--", *tool.asking)
    return until(lambda: tool.site.agent("a").get("activity"), patience_s=PATIENCE_S)["state"]


@both
@pytest.mark.parametrize("kind", ["subfolder", "symlink", "worktree", "worktree of a bare clone"])
def test_a_trusted_folder_opens_at_once_and_its_own_settings_count(tool, kind):
    folder = place(tool, kind)
    name, text = {
        "claude": (
            ".claude/settings.json",
            '{"model": "ours", "permissions": {"allow": ["Bash"]}}',
        ),
        "codex": (".codex/config.toml", 'model = "ours"'),
    }[tool.name]
    (folder / name).parent.mkdir()
    (folder / name).write_text(text)
    before = git(tool, "-C", folder, "status", "--porcelain", "--ignored", "-uall")
    assert spawn_in(tool, folder) == "idle"
    tool.paste("a", "Hello")
    assert tool.model.await_prompt("Hello").body["model"] == "ours"
    assert git(tool, "-C", folder, "status", "--porcelain", "--ignored", "-uall") == before
    assert "trust" not in (tool.home / ".codex/config.toml").read_text()


@both
def test_trust_follows_the_variable_that_moves_the_settings(tool):
    moved = tool.site.folder / "moved"
    if tool.name == "claude":
        moved.mkdir()
        (tool.home / ".claude.json").rename(moved / ".claude.json")
    else:
        (tool.home / ".codex").rename(moved)
    variable = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}[tool.name]
    assert spawn_in(tool, tool.folder("a"), "--env", f"{variable}={moved}") == "idle"
    assert not (tool.home / {"claude": ".claude.json", "codex": ".codex"}[tool.name]).exists()


def test_cotal_works_in_each_agents_shell_as_that_agent(tool):
    for name in "ab":
        start(tool, args=tool.allowing, name=name)
    for name in "ab":
        tool.paste(name, f"For {name} {AS_AGENT}")
        assert f"works as {name}" in tool.model.await_prompt(f"For {name}", results=1).results[0]


@codex
def test_codex_does_not_join_a_daemon_that_runs_already(tool):
    by_hand = ["--tty", "--cwd", str(tool.home), "--", "codex"]
    tool.site.cotal("spawn", "other", "--env", "OPENAI_API_KEY=made-up", *by_hand)

    def daemons():
        children = psutil.Process().children(recursive=True)
        return [child for child in children if "app-server" in procfs.arguments_of(child.pid)]

    until(daemons, "a Codex without the adapter starts the daemon", PATIENCE_S)
    start(tool, args=tool.allowing)
    tool.paste("a", "RUN{{echo parent $PPID }}")
    parent = tool.model.await_prompt("parent", results=1).results[0].split()[-1]
    assert psutil.Process(int(parent)).environ()["COTAL_NAME"] == "a"


@codex
@pytest.mark.parametrize("sandbox", ["danger-full-access", "workspace-write"])
def test_cotal_works_under_a_strict_policy_for_variables(tool, sandbox):
    with (tool.home / ".codex/config.toml").open("a") as config:
        config.write('[shell_environment_policy]\ninherit = "core"\nset.OWN = "kept"\n')
        config.write("[sandbox_workspace_write]\nnetwork_access = true\n")
    start(tool, args=["-a", "never", "-s", sandbox, "--no-daemon"])
    tool.paste("a", AS_AGENT + " RUN{{echo $OWN }}")
    results = tool.model.await_prompt("cotal", results=2).results
    assert "works as a" in results[0] and "kept" in results[1]


@codex
def test_in_a_sandbox_without_a_network_cotal_is_found_but_reaches_nobody(tool):
    start(tool)
    tool.paste("a", "RUN{{cotal --version}} RUN{{cotal task ls --timeout 2s || echo cut off}}")
    results = tool.model.await_prompt("cotal", results=2).results
    assert f"cotal {cotal.__version__}" in results[0] and "cut off" in results[1]


def marking(path):
    return [{"hooks": [{"type": "command", "command": shlex.join(["touch", str(path)])}]}]


@claude
def test_the_users_hooks_in_their_settings_and_in_the_flag_still_run(tool):
    marks = [tool.site.flag("from the file"), tool.site.flag("from the flag")]
    settings = [json.dumps({"hooks": {"SessionStart": marking(mark)}}) for mark in marks]
    (tool.home / ".claude").mkdir()
    (tool.home / ".claude/settings.json").write_text(settings[0])
    start(tool, args=["--settings", settings[1]])
    first = session(tool)
    until(lambda: all(mark.exists() for mark in marks), patience_s=PATIENCE_S)
    tool.paste("a", "/clear")
    session(tool, other_than=first)


@codex
def test_the_users_hooks_notify_and_options_still_count(tool):
    marks = [tool.site.flag(name) for name in ("file", "option", "notify")]
    hooks = {"hooks": {"UserPromptSubmit": marking(marks[0])}}
    (tool.home / ".codex/hooks.json").write_text(json.dumps(hooks))
    own = f'hooks.PreModelRequest=[{{hooks=[{{type="command",command="touch {marks[1]}"}}]}}]'
    notify = f'notify=["sh","-c","touch {marks[2]}"]'
    start(tool, args=["-c", own, "-c", notify, "--dangerously-bypass-hook-trust"])
    tool.paste("a", "Hello")
    until(lambda: all(mark.exists() for mark in marks), patience_s=PATIENCE_S)
    assert session(tool)


@both
@pytest.mark.parametrize("tty", [True, False])
def test_a_tool_that_does_one_piece_of_work_still_finishes(tool, tty):
    arguments = {"claude": [*tool.allowing, "-p"], "codex": ["exec", "-s", "danger-full-access"]}
    options = {"connector": tool.name, "tty": tty, "restart": "never", "trust_folder": True}
    options |= {"cwd": str(tool.folder("a")), "empty_input": None if tty else True}
    tool.site.spawn("a", [*arguments[tool.name], AS_AGENT], **options)
    assert "works as a" in tool.model.await_prompt("cotal", results=1).results[0]
    ended = until(lambda: tool.site.agent("a").get("lastExit"), patience_s=PATIENCE_S)
    assert ended["code"] == 0 and "End of turn 1." in tool.site.output("a")


@both
def test_a_wrapper_that_names_its_adapter_is_set_up_like_the_tool(tool):
    wrapper = tool.site.flag("wrapper")
    wrapper.write_text(f'#!/bin/sh\n{tool.name} "$@"\necho It has ended.\n')
    wrapper.chmod(0o755)
    tool.site.home.connectors_file.write_text(
        f'[mine]\nadapter = "{tool.name}"\ncommand = ["{wrapper}"]\n'
    )
    options = ["--connector", "mine", "--cwd", str(tool.folder("a")), "--trust-folder"]
    tool.site.cotal("spawn", "a", *options, "--", *tool.asking)
    becomes(tool, "idle")
    tool.paste("a", "ASK{{touch x}}")
    becomes(tool, "blocked", detail="approve Bash: touch x")
    assert session(tool)
