"""What a connector starts its program with: the built-in ones, and a user's own."""

import os

import pytest

from smoke.rig import fleets
from smoke.rig.coding import settings
from smoke.rig.processes import kill, until
from smoke.rig.site import SLEEP

KEYS = {
    "claude": {"ANTHROPIC_API_KEY"},
    "codex": {"OPENAI_API_KEY"},
    "gemini": {"GEMINI_API_KEY"},
    "opencode": {"ANTHROPIC_API_KEY", "OPENAI_API_KEY"},
}


def test_a_tool_gets_the_users_arguments_and_only_its_own_keys_which_are_not_stored(tool):
    tool.spawn("a", args=["--model", "large"])
    (start,) = until(lambda: tool.starts("a"))
    assert start["arguments"][-2:] == ["--model", "large"]
    given = {name for name, value in start["variables"].items() if value == settings.KEY}
    assert given == KEYS[tool.name]
    stored = (path.read_bytes() for path in tool.site.home.root.rglob("*") if path.is_file())
    assert not any(settings.KEY.encode() in data for data in stored)
    states = {found["agent"]: found["state"] for found in tool.site.call("status")["connectors"]}
    assert states[tool.name] == "available"


@pytest.mark.slow_except(tool="claude")
def test_a_conversation_outlasts_the_keeper_but_not_a_restart(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder")
    site.cotal("prompt", "a", "one", "--wait")
    site.lose_keeper()
    until(lambda: len(tool.starts("a")) == 2)
    site.cotal("prompt", "a", "two", "--wait")
    site.cotal("restart", "a")
    site.cotal("prompt", "a", "three", "--wait")
    assert tool.model.conversations() == [["one", "two"], ["three"]]


@pytest.fixture
def mine(site):
    """Start a fleet with the program `mine`, which notes its arguments and the secrets it got.

    It fails while the file `refuse` holds its first argument.
    """
    (folder := site.folder / "bin").mkdir()
    (folder / "mine").write_text(
        '#!/bin/sh\ntest -t 0 && echo "$* | $MY_KEY$OTHER" >> "$COTAL_NAME.calls"\n'
        'grep -qsxFe "${1-none}" refuse && exit 1\nexec sleep 3600\n'
    )
    (folder / "mine").chmod(0o755)
    site.env |= {"PATH": f"{folder}:{os.defpath}", "MY_KEY": "hush-m", "OTHER": "leaked"}
    return site.start()


def calls(site, name, count):
    path = site.flag(f"{name}.calls")
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return path.read_text().splitlines()


def test_a_session_that_cannot_be_resumed_is_begun_anew(mine):
    mine.flag("refuse").write_text("--again\n")
    recipe = {
        "command": ["mine"],
        "start": ["--new", "{session}"],
        "resume": ["--again", "{session}"],
    }
    agent = mine.spawn("a", [], connector="mine", tty=True, recipe=recipe)
    calls(mine, "a", 1)
    kill(agent["pid"])
    tried = [call.split()[0] for call in calls(mine, "a", 5)]
    assert tried == ["--new", *["--again"] * 3, "--new"]


def test_connectors_of_ones_own_on_the_host_and_in_a_fleet_file(mine):
    site = mine
    site.home.connectors_file.write_text(
        '[hosts]\ncommand = ["mine"]\npassEnv = ["MY_KEY"]\n[absent]\ncommand = ["no-such-tool"]\n'
    )
    site.flag("fleet.yaml").write_text(
        fleets.HEADER + "connectors: {files: {command: mine, start: new, resume: [--again]}}\n"
        "agents: {a: {connector: hosts}, b: {connector: files, args: '{session}'}}"
    )
    site.cotal("apply", "-f", "fleet.yaml")
    kill(site.agent("b")["pid"])
    assert calls(site, "a", 1) == [" | hush-m"]
    assert calls(site, "b", 2) == ["new {session} | ", "--again {session} | "]
    states = {found["agent"]: found["state"] for found in site.call("status")["connectors"]}
    assert (states["hosts"], states["absent"]) == ("available", "unavailable")
    for connector, words in (
        ("absent", "no such program"),
        ("typo", "this host has absent, claude"),
    ):
        refusal = site.refusal("spawn", name="c", launch=site.launch([], connector=connector))
        assert words in refusal.message
    site.home.connectors_file.write_text("[hosts]\ncommand = [\u201ccat\u201d]\n")
    assert "curly quotes" in site.refusal("restart", names=["a"]).message
    site.home.connectors_file.write_text("[hosts]\ncomand = 1\n")
    assert "connectors.toml" in site.refusal("restart", names=["a"]).message
    assert site.spawn("plain", SLEEP)["state"] == site.agent("a")["state"] == "running"
