"""What someone has written in the console is kept, or given back."""

import pytest
from playwright.sync_api import expect

from smoke.features.web.helpers import post, sees, write_to_operator
from smoke.rig.console import Console, button
from smoke.rig.hosts import free_ports
from smoke.rig.processes import until
from smoke.rig.webhook import Asker


@pytest.mark.slow
def test_what_someone_has_written_is_never_lost(fleet, browser):
    flags = ("--port", *free_ports(1), "--token-file", "token")
    asker, console = Asker(fleet), Console(fleet, *flags)
    write_to_operator(fleet, "author", "Shall I?")
    page = browser.open(console.url, "phone")
    page.get_by_label("Reply to author").fill("Half a thought")
    page.reload()
    expect(page.get_by_label("Reply to author")).to_have_value("Half a thought")
    page.get_by_label("Reply to author").fill("A whole thought")
    fleet.cotal("inbox")
    expect(page.locator("#said.bad")).to_contain_text("A whole thought")

    asker.report(state="working")
    until(lambda: fleet.agent("asker").get("activity"))
    assert post(console.log_in(), "prompt", name="asker", text="A long brief").status_code == 202
    sees(page, "Prompting asker")
    console.stop()
    console = Console(fleet, *flags)
    expect(page.locator("#said.bad")).to_contain_text("A long brief")
    console.stop()


@pytest.mark.slow
def test_a_prompt_that_fails_after_its_page_has_gone_is_shown_with_its_text(fleet, browser):
    asker, console = Asker(fleet), Console(fleet)
    asker.report(state="working")
    until(lambda: fleet.agent("asker").get("activity"))
    brief = "A long <b>brief</b>"
    assert post(console.log_in(), "prompt", name="asker", text=brief).status_code == 202
    page = browser.open(console.at("/work"), "phone")
    sees(page, "Prompting asker once it is idle…")
    asker.ask("May I?")
    sees(page, "the prompt was not sent")
    sees(page, brief)
    button(page, "Dismiss").click()
    expect(page.get_by_text(brief)).to_have_count(0)

    asker.report(state="working")
    until(lambda: fleet.agent("asker")["activity"]["state"] == "working")
    assert post(console.log_in(), "prompt", name="asker", text="Another").status_code == 202
    assert "the outcome of this is unknown: Prompting asker" in console.stop()


@pytest.mark.slow
def test_a_half_written_reply_is_given_back_when_its_question_goes(fleet, console, browser):
    script = 'printf "Why? "; read -r a; echo Thanks; exec sleep 3600'
    fleet.spawn("a", ["sh", "-c", script], tty=True, waiting_when=[r"Why\? ?\Z"])
    page = browser.open(console.url, "phone")
    page.get_by_label("Reply to a").fill("For a long reason")
    fleet.type("a", "someone else answers")
    sees(page, "it was not sent: For a long reason")
