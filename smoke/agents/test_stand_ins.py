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

    def works(gate):
        """Some tools report only as they draw, so hold the model until that has happened."""
        tool.model.await_hold(gate)
        rests("working")
        tool.model.release(gate)

    def answers(keys):
        tool.sees("a", QUESTIONS[tool.name])
        rests("blocked")
        tool.press_until_closed("a", QUESTIONS[tool.name], keys)

    @contextlib.contextmanager
    def by_chance():
        """Leave out the reports of a step in which a tool may or may not be seen working."""
        first = len(reports(tool))
        yield
        left_out.update(range(first, len(reports(tool))))

    left_out = set()
    folder = tool.start_by_hand("a")
    rests()
    tool.paste("a", "Two\nlines HOLD{{1}}")
    works("1")
    rests()

    tool.paste("a", "HOLD{{2}} ASK{{touch allowed}} HOLD{{3}}")
    works("2")
    answers("No\r")
    works("3")
    rests()

    tool.paste("a", "HOLD{{4}} SAY{{Next.}} ASK{{touch denied}}")
    works("4")
    rests("blocked")
    with by_chance():
        answers("\x1b")
        rests()
        left = tool.site.agent("a")["sessionId"]
        tool.paste("a", "/new" if tool.name == "opencode" else "/clear")
        if tool.name == "codex":  # It names its new session only at the next prompt.
            until(lambda: "Next." not in tool.site.screen("a"), "it is cleared", PATIENCE_S)
        else:
            until(lambda: tool.site.agent("a").get("sessionId") != left, "it has left", PATIENCE_S)
        rests()
        tool.paste("a", "Afresh HOLD{{5}}")
        tool.model.await_hold("5")
        rests("working")
    works("5")
    tool.sees("a", "End of turn 1.")
    rests()

    kill(*tool.site.agent_pids("a"))
    tool.site.await_agent("a", restarts=1, state="running")
    rests()
    tool.paste("a", "Once more HOLD{{6}}")
    works("6")
    rests()

    sessions = without_repeats(session.id for session in sent(tool, Session))
    kept = (report for index, report in enumerate(reports(tool)) if index not in left_out)
    return {
        "reports": without_repeats(kept),
        "sessions": [session and sessions.index(session) for session in sessions],
        "conversations": tool.model.conversations(),
        "files": sorted(path.name for path in folder.iterdir()),
    }


def sent(tool, kind):
    found, _ = scan(tool.site.home.agent_log("a").read_bytes())
    return [each for each in found if isinstance(each, kind)]


def reports(tool):
    """A plugin clears its status if it catches the moment between two screens, which is chance."""
    stated = (report for report in sent(tool, Report) if report.state != "clear")
    return [(report.state, report.kind, report.message) for report in stated]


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
