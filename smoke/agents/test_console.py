"""The real tools, run from the console on a phone."""

from playwright.sync_api import expect

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.tool import QUESTIONS
from smoke.rig.console import Console, button, card
from smoke.rig.processes import until


def test_a_question_is_denied_and_the_next_is_allowed_from_the_page(tool, browser):
    folder, console = tool.spawn("a", "--trust-folder"), Console(tool.site)
    patience = {"timeout": PATIENCE_S * 1000}
    page = browser.open(console.at("/agents/a"), "phone")
    page.get_by_label("Prompt").fill("ASK{{touch denied}}")
    button(page, "Prompt").click()
    screen = page.get_by_role("group", name="The screen")
    expect(screen).to_contain_text(QUESTIONS[tool.name], **patience)
    assert screen.locator("[style*=color]").count() > 0

    page.get_by_role("link", name="Needs you").click()
    button(card(page, "touch denied"), "Deny").click()
    tool.site.cotal("wait", "a", "--until", "idle")
    assert not (folder / "denied").exists()
    assert tool.model.conversations() == [["ASK{{touch denied}}"]]

    tool.site.cotal("prompt", "a", "ASK{{touch allowed}}")
    button(card(page, "touch allowed"), "Allow").click(**patience)
    until((folder / "allowed").exists, patience_s=PATIENCE_S)
    console.stop()
