"""Each real tool goes on with its own conversation, and is usable after Ctrl-Z."""

import shutil

import psutil
import pytest

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import kill, until

# Each test starts its tool several times, and on a busy machine opencode takes most of a minute.
pytestmark = pytest.mark.timeout(600)

CLEAR = {"claude": "/clear", "codex": "/clear", "gemini": "/clear", "opencode": "/new"}
SAVED_IN = {
    "claude": ".claude/projects",
    "codex": ".codex/sessions",
    "gemini": ".gemini/tmp",
    "opencode": ".local/share/opencode",
}


def idle(tool, name="a", after=None):
    """Wait until a process other than that of `after` is idle, and return its agent."""

    def found():
        agent = tool.site.agent(name)
        is_new = after is None or agent.get("pid") != after["pid"]
        return is_new and agent.get("activity", {}).get("state") == "idle" and agent

    try:
        return until(found, patience_s=PATIENCE_S)
    except AssertionError:
        raise AssertionError(f"{tool.site.agent(name)}\n{tool.site.screen(name)}") from None


def start(tool, *flags):
    tool.spawn("a", "--trust-folder", *flags)
    return idle(tool)


def say(tool, text, name="a"):
    """Take a turn, and return the prompts that the model was shown in it."""
    tool.site.cotal("prompt", name, text, "--wait")
    until(lambda: tool.site.agent(name).get("sessionId"))
    return tool.model.await_prompt(text).turns


def crash(tool, name="a"):
    before = tool.site.agent(name)
    kill(before["pid"])
    return idle(tool, name, after=before)


def clear(tool):
    before = tool.site.agent("a")["sessionId"]
    tool.paste("a", CLEAR[tool.name])
    until(lambda: "End of turn" not in tool.site.screen("a"), patience_s=PATIENCE_S)
    if tool.name != "codex":  # It tells of a session only when that gets a prompt.
        until(lambda: tool.site.agent("a").get("sessionId") != before, patience_s=PATIENCE_S)
    idle(tool)


def given_up(tool):
    return [e["detail"] for e in tool.site.history("a") if e["kind"] == "session-given-up"]


def test_the_conversation_goes_on_after_a_kill_and_after_the_loss_of_the_keeper(tool):
    site = tool.site
    start(tool)
    say(tool, "forgotten")
    clear(tool)
    assert say(tool, "one") == ["one"]
    session = site.agent("a")["sessionId"]
    crash(tool)
    assert say(tool, "two") == ["one", "two"]
    before = site.agent("a")
    site.lose_keeper()
    idle(tool, after=before)
    assert say(tool, "three") == ["one", "two", "three"]
    assert (site.agent("a")["sessionId"], given_up(tool)) == (session, [])


def test_keep_session_lasts_through_a_stop_until_a_new_one_is_asked_for(tool):
    site = tool.site
    start(tool, "--keep-session")
    say(tool, "one")
    session = site.agent("a")["sessionId"]
    site.cotal("stop", "a")
    assert site.agent("a")["sessionId"] == session
    site.cotal("start", "a")
    assert say(tool, "two") == ["one", "two"]
    site.cotal("restart", "a", "--new-session")
    assert say(tool, "three") == ["three"]


def test_a_session_that_was_never_saved_or_was_deleted_leads_to_a_new_one(tool):
    start(tool)
    crash(tool)
    assert say(tool, "one") == ["one"]
    clear(tool)
    crash(tool)
    assert say(tool, "two") == (["one", "two"] if tool.name == "codex" else ["two"])
    session = tool.site.agent("a")["sessionId"]
    tool.site.cotal("signal", "a", "SIGSTOP")
    until(lambda: "suspended" in tool.site.agent("a").get("note", ""))
    shutil.rmtree(tool.home / SAVED_IN[tool.name])
    crash(tool)
    assert say(tool, "three") == ["three"]
    until(lambda: f"the tool has no saved session {session}" in given_up(tool))


@pytest.mark.parametrize("tool", ["codex", "opencode"], indirect=True)
def test_two_agents_in_one_folder_keep_their_own_sessions(tool):
    start(tool)
    say(tool, "a1")
    options = ["--connector", tool.name, "--trust-folder", "--cwd", str(tool.folder("a"))]
    tool.site.cotal("spawn", "b", *options)
    idle(tool, "b")
    crash(tool, "b")
    assert say(tool, "b1", "b") == ["b1"]
    crash(tool)
    assert say(tool, "a2") == ["a1", "a2"]
    crash(tool, "b")
    assert say(tool, "b2", "b") == ["b1", "b2"]


@pytest.mark.parametrize("tool", ["codex"], indirect=True)
def test_codex_resumes_after_a_broken_setting_and_asks_nothing_about_a_moved_link(tool):
    for name in ("old", "new"):
        (tool.site.folder / name).mkdir()
    (link := tool.site.folder / "current").symlink_to("old")
    tool.site.cotal("spawn", "a", "--connector", "codex", "--cwd", str(link))
    say(tool, "one")
    link.unlink()
    link.symlink_to("new")
    settings = tool.home / ".codex/config.toml"
    good = settings.read_text()
    settings.write_text("[")
    kill(tool.site.agent("a")["pid"])
    until(lambda: tool.site.agent("a")["restarts"] > 3, patience_s=PATIENCE_S)
    settings.write_text(good)
    assert (say(tool, "two"), given_up(tool)) == (["one", "two"], [])


def test_a_tool_is_usable_after_ctrl_z_and_after_an_operators_stop(tool):
    site = tool.site
    pid = start(tool)["pid"]
    for _ in range(2):  # Gemini suspends itself only at the second.
        printed = site.output("a")
        tool.press("a", "\x1a")
        until(lambda printed=printed: site.output("a") != printed)
    assert say(tool, "one") == ["one"]
    site.cotal("signal", "a", "SIGSTOP")
    until(lambda: "suspended" in site.agent("a").get("note", ""))
    assert "activity" not in site.agent("a")
    group = [psutil.Process(pid), *psutil.Process(pid).children()]
    until(lambda: all(process.status() == psutil.STATUS_STOPPED for process in group))
    site.cotal("signal", "a", "SIGCONT")
    assert say(tool, "two") == ["one", "two"]
    assert site.agent("a")["pid"] == pid
    site.cotal("signal", "a", "SIGSTOP")
    site.cotal("stop", "a")
    assert site.agent("a")["lastExit"].get("signal") != "SIGKILL"
