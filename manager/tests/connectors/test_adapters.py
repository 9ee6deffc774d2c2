"""The arguments and files with which Claude Code and Codex are set up."""

import json
import os
import subprocess
import tomllib
from dataclasses import replace

import pytest

from cotal.home import Home
from cotal.models.launch import Launch
from cotal_manager.connectors import claude, codex
from cotal_manager.connectors.adapter import LaunchContext
from cotal_manager.connectors.folders import LaunchFolders


@pytest.fixture
def prepare(tmp_path):
    def arguments(adapter, *given, cwd=tmp_path, env=None, **options):
        launch = Launch(command=list(given), cwd=str(cwd), connector="x", tty=True, **options)
        folders = LaunchFolders(Home(tmp_path / 'a "home" $(echo of) `echo ours`\\'))
        folder = folders.create(os.urandom(4).hex(), for_other_account=False)
        env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]} | (env or {})
        return list(adapter.prepare(LaunchContext(launch, env, None, folder, adapter)).arguments)

    return arguments


def settings(arguments):
    return tomllib.loads("\n".join(word for word in arguments if not word.startswith("-")))


def trusted(home):
    return list(json.loads((home / ".claude.json").read_text())["projects"])


def test_codex_is_kept_from_the_daemon_unless_it_would_refuse_the_flag(prepare):
    for given in ([], ["exec", "Fix it"], ["-p", "review"]):
        assert "--no-daemon" in prepare(codex.ADAPTER, *given)
    for given in (["--no-daemon"], ["--remote=unix://"]):
        assert "--no-daemon" not in prepare(codex.ADAPTER, *given)
    recipe = codex.ADAPTER.recipe.model_copy(update={"command": ["codex", "exec"]})
    assert "--no-daemon" not in prepare(replace(codex.ADAPTER, recipe=recipe))


def test_codex_gets_hooks_only_where_they_displace_none_of_the_users(prepare):
    def events(*given):
        return set(settings(prepare(codex.ADAPTER, *given)).get("hooks", ()))

    assert events() - events("-c", "hooks.PostToolUse=[]") == {"PostToolUse"}
    assert events("--config=hooks.state={}") == events("-c", "hooks={}") == events("exec") == set()
    assert events("-p", "review") == events()


def test_no_folder_is_trusted_unasked(prepare, tmp_path):
    prepare(claude.ADAPTER)
    assert not (tmp_path / ".claude.json").exists()
    assert "projects" not in settings(prepare(codex.ADAPTER))


def test_a_folders_name_stays_text_in_the_options_of_codex(prepare, tmp_path):
    folder = tmp_path / 'a"={}\\\n\x7f🚀.b'
    found = settings(prepare(codex.ADAPTER, cwd=folder, trust_folder=True))
    assert found["projects"] == {str(folder): {"trust_level": "trusted"}}


def test_claude_trusts_the_repository_unless_that_is_the_home_directory(prepare, tmp_path):
    for repository in (tmp_path, tmp_path / "shop"):
        (repository / "sub").mkdir(parents=True)
        subprocess.run(["git", "init", "-q", repository], check=True)
        prepare(claude.ADAPTER, cwd=repository / "sub", trust_folder=True)
    assert trusted(tmp_path) == [str(tmp_path / "sub"), str(tmp_path / "shop")]


def test_a_repositorys_settings_cannot_have_claude_trust_another_folder(prepare, tmp_path):
    cwd = tmp_path / "projects" / "shop"
    subprocess.run(["git", "init", "-q", cwd], check=True)
    (tmp_path / "other").mkdir()
    for named in (cwd.parent, tmp_path / "other"):
        subprocess.run(["git", "config", "core.worktree", named], cwd=cwd, check=True)
        prepare(claude.ADAPTER, cwd=cwd, trust_folder=True)
    assert trusted(tmp_path) == [str(cwd)]


def test_cotal_is_found_after_a_profile_has_reset_the_path(prepare, tmp_path):
    (tmp_path / "own").write_text("OWN=kept")
    found = settings(prepare(codex.ADAPTER, env={"BASH_ENV": "$HOME/own"}))
    env = found["shell_environment_policy"]["set"] | {"PATH": os.defpath, "HOME": tmp_path}
    script = "echo $OWN; command -v cotal || echo lost"
    said = subprocess.check_output(["bash", "-c", script], env=env, stdin=subprocess.DEVNULL)
    assert said.startswith(b"kept\n") and said.endswith(b"/bin/cotal\n")
