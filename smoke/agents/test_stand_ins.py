"""Each stand-in reports as its real tool does, and falls into the same traps."""

import contextlib
import itertools

from cotal_keeper.status_reports import Report, Session, scan
from smoke.rig.coding import stand_in
from smoke.rig.coding.model import PATIENCE_S, Model
from smoke.rig.coding.tool import QUESTIONS, Tool, furnish
from smoke.rig.processes import kill, until
from smoke.rig.site import Site


def play(tool):
    """Go through a session at the keyboard, and return all that a test could learn from it."""

    def rests(state="idle"):
        tool.site.cotal("wait", "a", "--until", state, "--timeout", str(PATIENCE_S))

    log = tool.site.home.agent_log("a")
    folder = tool.start_by_hand("a")
    rests()
    tool.paste("a", "Two\nlines HOLD")
    tool.model.await_hold()
    rests("working")
    tool.model.release()
    rests()

    tool.paste("a", "ASK{{touch allowed}}")
    tool.sees("a", QUESTIONS[tool.name])
    rests("blocked")
    tool.press_until_closed("a", QUESTIONS[tool.name], "No\r")
    tool.sees("a", "End of turn 2.")
    rests()

    tool.paste("a", "SAY{{Next.}} ASK{{touch denied}}")
    tool.sees("a", QUESTIONS[tool.name])
    rests("blocked")
    tool.press_until_closed("a", QUESTIONS[tool.name], "\x1b")
    rests()

    before_clearing = log.stat().st_size
    left = tool.site.agent("a")["sessionId"]
    tool.paste("a", "/new" if tool.name == "opencode" else "/clear")
    if tool.name == "codex":  # It names its new session only at the next prompt.
        until(lambda: "End of turn" not in tool.site.screen("a"), "it is cleared", PATIENCE_S)
    else:
        until(lambda: tool.site.agent("a").get("sessionId") != left, "it has left", PATIENCE_S)
    rests()
    tool.paste("a", "Afresh HOLD{{afresh}}")
    tool.model.await_hold("afresh")
    rests("working")
    after_clearing = log.stat().st_size
    tool.model.release("afresh")
    tool.sees("a", "End of turn 1.")
    rests()

    kill(*tool.site.agent_pids("a"))
    tool.site.await_agent("a", restarts=1, state="running")
    rests()
    tool.paste("a", "Once more")
    tool.sees("a", "End of turn 2.")
    rests()

    output = log.read_bytes()
    sessions = without_repeats(each.id for each in scan(output)[0] if isinstance(each, Session))
    # Two things are chance: whether Claude is seen working at `/clear`, and whether a plugin
    # catches the moment between two screens, when it clears its status.
    found, _ = scan(output[:before_clearing] + output[after_clearing:])
    reports = [each for each in found if isinstance(each, Report) and each.state != "clear"]
    return {
        "reports": without_repeats((each.state, each.kind, each.message) for each in reports),
        "sessions": [session and sessions.index(session) for session in sessions],
        "conversations": tool.model.conversations(),
        "files": sorted(path.name for path in folder.iterdir()),
    }


def without_repeats(items):
    return [item for item, _ in itertools.groupby(items)]


def test_a_stand_in_does_what_the_real_tool_does(tool, tmp_path):
    real = play(tool)
    tool.site.cotal("stop", "a")

    (folder := tmp_path / "stand-in").mkdir()
    with contextlib.closing(Model()) as model, contextlib.closing(Site(folder)) as site:
        furnish(site, model, {tool.name: stand_in.command(tool.name)})
        replayed = play(Tool(tool.name, site.start(), model))
    for part in real:
        assert replayed[part] == real[part], part
