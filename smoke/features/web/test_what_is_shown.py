"""What the pages offer, and what they do with more than fits."""

import re
import sys

import pytest
from playwright.sync_api import expect

from smoke.features.web.helpers import sees
from smoke.rig import fleets
from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit


@pytest.mark.slow
def test_only_a_lane_that_can_land_is_offered(fleet, console):
    repo, own = Repo(fleet), console.log_in()
    repo.work("first", commit("same", "one"))
    repo.work("rival", commit("same", "two"))
    repo.work("idle", "true")
    repo.begin("failing", commit("other"), "false")
    repo.wait("failing")

    def offered():
        sections = own.get("/parts/needs").text.split("<h2>")[1:]
        return {s.partition("<")[0]: re.findall(r'<article[^>]*key="(\w+)"', s) for s in sections}

    stuck = ["idle", "failing"]
    assert offered() == {"Lanes that can land": ["first", "rival"], "Lanes that are stuck": stuck}
    repo.lane("land", "first")
    repo.lane("land", "rival", code=1)
    until(lambda: offered() == {"Lanes that are stuck": ["rival", *stuck]})
    lanes = fleet.call("list-lanes")["lanes"]
    assert [lane.get("mayLand") for lane in lanes] == [None, True, False, False]


@pytest.mark.slow
def test_a_thousand_agents_are_all_shown_and_an_update_keeps_the_rows(fleet, console, browser):
    fleets.apply(fleet, "w: {command: [sleep, '3600'], replicas: 1000}")
    page = browser.open(console.at("/fleet"), "phone")
    expect(page.locator("tbody tr")).to_have_count(1000)
    page.evaluate("document.querySelectorAll('tbody tr').forEach((row) => { row.isOld = true; })")
    page.get_by_label("Filter").fill("stopped")
    sees(page, "No agent matches")
    fleet.call("stop", names=["w-777"])
    expect(page.locator("tbody tr:visible")).to_contain_text(["w-777"])
    assert page.evaluate("[...document.querySelectorAll('tbody tr')].every((row) => row.isOld)")


@pytest.mark.slow
def test_a_diff_that_is_too_wide_or_too_large_says_what_it_leaves_out(fleet, console):
    repo, own = Repo(fleet), console.log_in()
    repo.work("wide", f"printf '%0300000d' 0 > app.min.js; {commit('last', 'the-end')}")
    shown = own.get("/parts/lane?name=wide").text
    assert "298001 more characters are not shown" in shown
    assert "+the-end" in shown and len(shown) < 10_000

    repo.work("large", f"seq 900000 > numbers; {commit('small')}")
    shown = own.get("/parts/lane?name=large").text
    assert "too large to show" in shown
    assert "+900000 -0" in shown and 'data-action="land"' in shown


@pytest.mark.slow
def test_a_phone_shows_all_the_rows_of_a_usual_terminal(fleet, console, browser):
    fleet.spawn("a", ["sh", "-c", "echo top; seq 22; printf bottom; exec sleep 3600"], tty=True)
    page = browser.open(console.at("/agents/a"), "phone")
    for row in ("top", "bottom"):
        expect(page.get_by_role("group", name="The screen").get_by_text(row)).to_be_in_viewport()


@pytest.mark.slow
def test_on_a_phone_the_buttons_leave_room_for_the_memory(fleet, console, browser):
    fleet.spawn("a", [sys.executable, "-c", "held = b'x' * 120_000_000; input()"])
    page = browser.open(console.at("/fleet"), "phone")
    memory = page.get_by_text(re.compile(r"^\d{3}(\.\d)?MiB$"))
    assert memory.evaluate("cell => cell.scrollWidth - cell.clientWidth") == 0
