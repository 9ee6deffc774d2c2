"""Commands are enough to run a coding agent. `smoke/agents/` repeats this with the real tools."""

import pytest

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import kill, until


@pytest.mark.slow_except(tool="codex")
def test_a_tool_is_prompted_denied_and_killed_and_its_conversation_goes_on(tool):
    site = tool.site

    def cotal(command, *arguments, code=0):
        return site.cotal(command, "--timeout", str(PATIENCE_S - 10), *arguments, code=code)

    notes = tool.spawn("a", "--trust-folder") / "notes.txt"
    notes.write_text("Keep me.")
    cotal("wait", "a", "--until", "idle")
    assert site.json("ps")["agents"][0]["activity"]["state"] == "idle"

    first = "Read @README,\nand then this second line."
    cotal("prompt", "a", first, "--wait")
    assert tool.model.conversations() == [[first]]

    second = "SAY{{I will tidy up.}} ASK{{rm notes.txt}}"
    cotal("prompt", "a", second)
    cotal("wait", "a", "--until", "blocked")
    question = site.agent("a")["activity"]
    assert (question["kind"], "rm notes.txt" in question["detail"]) == ("permission", True)
    assert "blocked" in cotal("ps").stdout

    assert "rm notes.txt" in cotal("prompt", "a", "No", code=1).stderr
    assert site.agent("a")["activity"] == question

    cotal("answer", "a", "deny")
    cotal("wait", "a", "--until", "idle")
    cotal("answer", "a", "allow", code=1)

    killed = site.agent("a")
    kill(killed["pid"])
    until(lambda: site.agent("a").get("pid") != killed["pid"], "the death is noticed")
    cotal("prompt", "a", "Go on.", "--wait")
    assert tool.model.conversations() == [[first, second, "Go on."]]
    assert site.agent("a")["sessionId"] == killed["sessionId"]
    assert notes.read_text() == "Keep me."
