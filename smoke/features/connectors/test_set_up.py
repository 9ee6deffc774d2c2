"""What every connector's launch is given, and connectors that borrow a built-in adapter."""

import os
from pathlib import Path

import pytest

from smoke.rig import fleets
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import kill, until

SHELL = {"command": ["sh", "-c", 'while read -r line; do eval "$line"; done']}


def spawn_shell(site, name, **options):
    """Start a connector's agent with the system's PATH, and return it and its launch's folder."""
    options |= {"connector": "shell", "recipe": SHELL, "inherited_path": os.defpath, "cwd": "/"}
    agent = site.spawn(name, [], **options)
    site.type(name, 'echo "$PATH"; echo end')
    until(lambda: "end" in site.output(name))
    given, _, added = site.output(name).split()[0].rpartition(":")
    assert given == os.defpath and os.listdir(added) == ["cotal"]
    return agent, Path(added).parent


def test_cotal_is_on_a_tools_path_for_as_long_as_its_seat_lasts(fleet):
    _, folder = spawn_shell(fleet, "a")
    fleet.kill_manager()
    left_over = folder.with_name("0" * 32)
    left_over.mkdir()
    earlier_release = folder.with_name("cotal")
    earlier_release.unlink()
    earlier_release.symlink_to("/removed/bin/cotal")
    fleet.start()
    until(lambda: not left_over.exists())
    fleet.type("a", "cotal --version; echo exit $?")
    until(lambda: "exit" in fleet.output("a"))
    assert "exit 0" in fleet.output("a")
    fleet.call("stop", names=["a"])
    until(lambda: not folder.parent.exists())


def test_another_account_has_a_folder_of_its_own(fleet):
    if os.geteuid() != 0:
        raise NotMeasured("only root can run an agent as another account")
    _, folder = spawn_shell(fleet, "a", user="nobody")
    fleet.type("a", f"ls {folder}; echo exit $?")
    until(lambda: "exit" in fleet.output("a"))
    assert "exit 0" in fleet.output("a") and folder.stat().st_mode & 0o077 == 0
    fleet.call("stop", names=["a"])
    until(lambda: not folder.parent.exists())


@pytest.mark.parametrize("where", ["host", "fleet file"])
def test_a_wrapper_gets_the_defaults_of_the_adapter_that_it_names(site, where):
    site.env |= {"ANTHROPIC_API_KEY": "usual", "MINE": "added"}
    site.start()
    wrapper = site.flag("wrapper")
    wrapper.write_text('#!/bin/sh\necho "$1 $ANTHROPIC_API_KEY $MINE"; exec sleep 3600\n')
    wrapper.chmod(0o755)
    connectors = f"connectors: {{mine: {{adapter: claude, command: {wrapper}, passEnv: [MINE]}}}}\n"
    if where == "host":
        connectors = ""
        entry = f'[mine]\nadapter = "claude"\ncommand = "{wrapper}"\npassEnv = ["MINE"]\n'
        site.home.connectors_file.write_text(entry)
    site.flag("f.yaml").write_text(fleets.HEADER + connectors + "agents: {a: {connector: mine}}")
    site.cotal("apply", "-f", "f.yaml")
    until(lambda: "--session-id usual added" in site.output("a"))
    kill(site.agent("a")["pid"])
    until(lambda: "--resume usual added" in site.output("a"))


def test_an_unknown_adapter_and_trust_without_an_adapter_are_refused(fleet):
    for options, words in (
        ({"recipe": SHELL | {"adapter": "clod"}}, "no adapter 'clod'; use one of claude, codex"),
        ({"recipe": SHELL, "trust_folder": True}, "give that connector an `adapter`"),
    ):
        launch = fleet.launch([], connector="mine", **options)
        assert words in fleet.refusal("spawn", name="a", launch=launch).message
