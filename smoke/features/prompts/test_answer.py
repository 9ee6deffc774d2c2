"""`cotal answer`: whom it protects, and what it refuses."""

import pytest

from smoke.features.prompts.puppet import Puppet
from smoke.features.prompts.test_tools import question_of
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.terminal import Terminal


def ask(tool):
    folder = tool.spawn("a", "--trust-folder")
    tool.site.cotal("prompt", "a", "ASK{{touch one}} ASK{{touch two}} go")
    return folder, question_of(tool.site)


@pytest.mark.parametrize("tool", ["codex"], indirect=True)
def test_a_person_who_gives_no_id_is_shown_the_question_before_it_is_allowed(tool):
    folder, first = ask(tool)
    terminal = Terminal.cotal(tool.site, "answer", "a", "allow")
    terminal.sees("touch one")
    terminal.sees("Allow it?")
    tool.site.cotal("answer", "a", "allow")
    assert question_of(tool.site) != first
    terminal.press("y\r")
    assert terminal.exit_code() == 1
    assert "no longer open" in terminal.text()
    assert not (folder / "two").exists()


@pytest.mark.parametrize("tool", ["opencode"], indirect=True)
def test_enter_is_not_pressed_on_a_selection_that_someone_may_have_moved(tool):
    ask(tool)
    tool.press("a", "\x1b[C")
    assert "moved its selection" in tool.site.cotal("answer", "a", "allow", code=1).stderr
    tool.site.cotal("answer", "a", "deny")


@pytest.mark.slow
def test_other_questions_are_refused_with_the_way_to_answer_them(fleet):
    agent = Puppet(fleet)
    assert fleet.cotal("answer", "a", "yes", code=2).stderr
    for kind, why in (("question", "not a request for permission"), ("permission", "not known")):
        agent.reports("blocked", kind=kind, msg="Which?")
        until(lambda: fleet.agent("a").get("activity", {}).get("kind") == kind)  # noqa: B023
        said = fleet.cotal("answer", "a", "allow", code=1).stderr
        assert (why in said, "Which?" in said, "cotal attach a" in said) == (True, True, True)
    assert agent.all_keys() == ""


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("tool", ["codex"], indirect=True)
def test_an_answer_counts_once_across_a_manager_crash(tool, when):
    site = tool.site
    folder, _ = ask(tool)
    row = Row(site)
    site.kill_manager()
    site.start(command=row.wired("type", when))
    row.arm()
    answering = site.begin(site.client.answer("a", "allow"))
    row.await_kill()
    site.start()
    answering.result(60)
    until(lambda: "touch two" in site.agent("a")["activity"].get("detail", ""))
    assert ((folder / "one").exists(), (folder / "two").exists()) == (True, False)
