"""A page that is out of date says so, and does no harm. Nor does a double tap."""

import pytest
from playwright.sync_api import expect

from smoke.features.web.helpers import ECHO, act, freeze, post, process_of, sees
from smoke.rig import fleets, processes
from smoke.rig.console import Console, button, card, confirm
from smoke.rig.hosts import free_ports
from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit
from smoke.rig.webhook import Asker

only_claude = pytest.mark.parametrize("tool", ["claude"], indirect=True)


def ask(tool, name, command):
    tool.site.cotal("prompt", name, f"ASK{{{{{command}}}}}")
    return tool.site.json("wait", name, "--until", "blocked")["activity"]["id"]


@pytest.mark.slow_except(size="phone")
def test_it_says_that_it_is_stale_and_resumes_by_itself(fleet, browser, size):
    flags = ("--port", *free_ports(1), "--token-file", "token")
    console = Console(fleet, *flags)
    page = browser.open(console.at("/fleet"), size)
    sees(page, "cotal spawn clock")
    fleet.spawn("before")
    sees(page, "before")
    fleet.kill_manager()
    expect(page.get_by_role("alert")).to_contain_text("no manager serves")
    expect(page.get_by_role("alert")).to_contain_text("Stale since")
    expect(page.get_by_role("link", name="before")).to_be_visible()
    fleet.start()
    expect(page.get_by_role("alert")).to_be_hidden()

    console.stop()
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
    fleet.spawn("after")
    console = Console(fleet, *flags)
    expect(page.get_by_role("link", name="after")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()
    console.stop()


@pytest.mark.slow
def test_silence_and_a_lost_broker_count_as_stale_too(fleet, console, browser):
    fleet.spawn("a")
    page = browser.open(console.at("/agents/a"))
    sees(page, "running")
    for pid in (console.process.pid, fleet.pid("broker")):
        with processes.frozen(pid):
            expect(page.get_by_role("alert")).to_contain_text("Stale since")
        expect(page.get_by_role("alert")).to_be_hidden()
    processes.kill(fleet.pid("broker"))
    until(lambda: fleet.cotal("signal", "a", "TERM", code=None).returncode == 0)
    sees(page, "SIGTERM")
    expect(page.get_by_role("alert")).to_be_hidden()


@only_claude
@pytest.mark.slow
def test_a_stale_page_neither_answers_nor_stops_what_came_after(tool, browser):
    site, folder = tool.site, tool.spawn("a", "--trust-folder")
    ask(tool, "a", "touch harmless")
    console = Console(site)
    page = browser.open(console.at("/agents/a"), "phone")
    sees(page, "touch harmless")
    freeze(page)
    site.call("restart", names=["a"])
    question = ask(tool, "a", "touch harmful")
    for name, why in (("Allow", "question"), ("Enter", "come or gone"), ("Stop", "started anew")):
        button(page.get_by_role("main"), name).click()
        if name == "Stop":
            confirm(page, name)
        expect(page.locator("#said.bad")).to_contain_text(why)
        button(page, "Dismiss").click()
    assert site.agent("a")["activity"]["id"] == question
    assert not (folder / "harmful").exists()
    console.stop()


@only_claude
@pytest.mark.slow
def test_a_tap_meant_for_one_question_does_not_answer_the_next(tool, browser):
    for name in "ab":
        tool.spawn(name, "--trust-folder")
        question = ask(tool, name, f"touch of-{name}")
    console = Console(tool.site)
    page = browser.open(console.url, "phone")
    expect(button(page, "Allow")).to_have_count(2)
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.post_data))
    # The second tap comes at once, and the third just as the next question takes the place.
    page.evaluate("""() => {
        const tap = () => document.querySelector("[data-action=allow]").click();
        new MutationObserver((_, watch) => {
            if (document.querySelectorAll("article").length === 1) { watch.disconnect(); tap(); }
        }).observe(document.body, {childList: true, subtree: true});
        tap();
        tap();
    }""")
    expect(card(page, "of-a")).to_have_count(0)
    expect(button(page, "Allow")).to_be_enabled()
    assert len(sent) == 1
    assert tool.site.agent("b")["activity"]["id"] == question
    console.stop()


@only_claude
def test_an_answer_and_keys_are_tied_to_the_question(tool):
    site, folder = tool.site, tool.spawn("a", "--trust-folder")
    first = ask(tool, "a", "touch first")
    site.cotal("answer", "a", "deny")
    second = ask(tool, "a", "touch second")
    console = Console(site)
    own, tie = console.log_in(), {"name": "a", "process": process_of(site.agent("a"))}
    for seen in (first, ""):
        assert act(own, "allow", question=seen, **tie)[0] in (400, 409)
        assert act(own, "type", keys=["Enter"], question=seen, **tie)[0] == 409
    for action in ("reply", "type"):
        status, message = act(own, action, text="No", enter=True, question=second, **tie)
        assert (status, "Enter may mean yes" in message) == (409, True)
    assert site.agent("a")["activity"]["id"] == second
    assert list(folder.glob("[fs]*")) == []
    console.stop()


def test_a_reply_is_tied_to_its_question_and_keys_to_their_process(fleet, console):
    asker, own = Asker(fleet, "a"), console.log_in()
    asker.ask_on_record("First?")
    first = fleet.agent("a")
    asker.ask_on_record("Second?")
    tie = {"process": process_of(first), "question": first["activity"]["id"]}
    assert act(own, "reply", name="a", text="yes", **tie)[0] == 409

    before = fleet.spawn("b", ECHO)
    after = fleet.call("restart", names=["b"])["agents"][0]
    for text, agent, status in (("stale", before, 409), ("fresh", after, 200)):
        typed = act(own, "type", name="b", text=text, enter=True, process=process_of(agent))
        assert typed[0] == status
    assert until(lambda: fleet.output("b")) == "got fresh\n"


def test_start_stop_and_restart_are_tied_to_the_lifecycle(fleet, console):
    own, first = console.log_in(), fleet.spawn("a")["lifecycleUid"]
    second = fleet.call("restart", names=["a"])["agents"][0]
    for action in ("stop", "restart"):
        assert [act(own, action, name="a", lifecycle=seen)[0] for seen in (first, "")] == [409, 409]
    assert fleet.agent("a")["pid"] == second["pid"]
    assert act(own, "stop", name="a", lifecycle=second["lifecycleUid"]) == (200, "a: stopped")
    assert act(own, "start", name="a", lifecycle=first)[0] == 409
    assert fleet.agent("a")["state"] == "stopped"

    fleet.spawn("nightly", schedule="0 3 * * *", restart="never")
    assert act(own, "stop", name="nightly") == (200, "nightly: stopped")


def test_a_landing_is_tied_to_the_commit(fleet, console):
    repo, own = Repo(fleet), console.log_in()
    reviewed = repo.work("a", commit("reviewed"))
    repo.push(reviewed["branch"], commit("unseen"))
    repo.lane("signal", "a")
    latest = repo.wait("a")["commit"]
    assert act(own, "land", name="a", commit=reviewed["commit"])[0] == 409
    assert act(own, "land", name="a")[0] == 400
    assert "no longer" in repo.lane("land", "a", "--commit", reviewed["commit"][:12], code=1)
    assert repo.files() == ["readme"]
    repo.lane("land", "a", "--commit", latest[:12])
    assert repo.files() == ["readme", "reviewed", "unseen"]


def test_a_request_that_is_repeated_acts_once(fleet, console):
    own = console.log_in()
    first, second = (act(own, "add-task", once="same", text="Only one") for _ in range(2))
    assert (first, len(fleet.call("list-tasks")["tasks"])) == (second, 1)


@pytest.mark.slow
def test_a_prompt_that_fails_after_its_page_has_gone_is_shown_with_its_text(fleet, browser):
    asker, console = Asker(fleet), Console(fleet)
    asker.report(state="working")
    until(lambda: fleet.agent("asker").get("activity"))
    assert post(console.log_in(), "prompt", name="asker", text="A long brief").status_code == 202
    page = browser.open(console.at("/work"), "phone")
    sees(page, "Prompting asker once it is idle…")
    asker.ask("May I?")
    sees(page, "the prompt was not sent")
    sees(page, "A long brief")
    button(page, "Dismiss").click()
    expect(page.get_by_text("A long brief")).to_have_count(0)

    asker.report(state="working")
    until(lambda: fleet.agent("asker")["activity"]["state"] == "working")
    assert post(console.log_in(), "prompt", name="asker", text="Another").status_code == 202
    assert "the outcome of this is unknown: Prompting asker" in console.stop()


@pytest.mark.slow
def test_a_thousand_agents_are_all_shown_and_an_update_keeps_the_rows(fleet, console, browser):
    fleets.apply(fleet, {"w": {"command": ["sleep", "3600"], "replicas": 1000}})
    page = browser.open(console.at("/fleet"), "phone")
    expect(page.locator("tbody tr")).to_have_count(1000)
    page.evaluate("document.querySelectorAll('tbody tr').forEach((row) => { row.isOld = true; })")
    page.get_by_label("Filter").fill("stopped")
    sees(page, "No agent matches")
    fleet.call("stop", names=["w-777"])
    expect(page.locator("tbody tr:visible")).to_contain_text(["w-777"])
    assert page.evaluate("[...document.querySelectorAll('tbody tr')].every((row) => row.isOld)")
