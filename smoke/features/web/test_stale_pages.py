"""A page that is out of date says so, and does no harm. Nor does a double tap."""

import json
import re

import pytest
from playwright.sync_api import expect

from smoke.features.web.helpers import ECHO, act, freeze, process_of, sees
from smoke.rig import processes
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
    reasons = {"Allow": "question", "Enter": "did not show", "Stop": "started or stopped"}
    for name, why in reasons.items():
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


def test_a_prompt_that_looks_the_same_is_told_apart_by_the_lines_above(fleet, console):
    script = r'for x in cache thesis; do printf "$x\nRemove it? "; read -r a; echo "$x: $a"; done'
    fleet.spawn("a", ["sh", "-c", script], tty=True, waiting_when=[r"it\? ?\Z"])
    own = console.log_in()

    def reply_button():
        found = re.search(r"""action="reply" data-fields='(.*?)'""", own.get("/parts/needs").text)
        return found and json.loads(found[1])

    for_the_cache = until(reply_button)
    assert act(own, "reply", text="yes", **for_the_cache)[0] == 200
    for_the_thesis = until(lambda: "thesis" in own.get("/parts/needs").text and reply_button())
    assert act(own, "reply", text="yes", **for_the_cache)[0] == 409
    assert act(own, "type", keys=["y", "Enter"], **for_the_cache)[0] == 409
    assert act(own, "reply", text="no", **for_the_thesis)[0] == 200
    until(lambda: "thesis: no" in fleet.output("a"))


@pytest.mark.slow
def test_keys_stop_at_a_new_question_and_ctrl_c_asks_first(fleet, console, browser):
    script = 'until test -e ask; do sleep 0.1; done; printf "Sure? "; read -r a; echo "got $a."'
    fleet.spawn("a", ["sh", "-c", f"{script}; sleep 3600"], tty=True, waiting_when=[r"Sure\?"])
    page = browser.open(console.at("/agents/a"))
    screen = page.get_by_role("group", name="The screen")
    screen.press("Control+c")
    confirm(page, "Go back")
    # A key goes down just as the question appears.
    page.evaluate("""() => new MutationObserver((_, watch) => {
        if (!document.querySelector("article")) return;
        watch.disconnect();
        const key = new KeyboardEvent("keydown", {key: "y", bubbles: true});
        document.querySelector("[data-typing]").dispatchEvent(key);
    }).observe(document.body, {childList: true, subtree: true})""")
    fleet.flag("ask").touch()
    expect(button(page, "Reply")).to_be_enabled()
    screen.press_sequentially("no")
    screen.press("Enter")
    expect(screen).to_contain_text("got no.")
    sees(page, "that key was not sent")
    assert fleet.agent("a")["restarts"] == 0


@pytest.mark.slow
def test_a_login_while_the_manager_is_down_outlasts_a_reload(fleet, console, browser):
    fleet.spawn("secret")
    fleet.kill_manager()
    page = browser.open(console.at("/fleet"))
    expect(page.get_by_role("alert")).to_contain_text("no manager serves")
    page.reload()
    fleet.start()
    sees(page, "secret")


def test_start_stop_and_restart_are_tied_to_the_lifecycle(fleet, console):
    own, first = console.log_in(), fleet.spawn("a")["lifecycleUid"]
    second = fleet.call("restart", names=["a"])["agents"][0]
    for action in ("stop", "restart"):
        assert [act(own, action, name="a", lifecycle=seen)[0] for seen in (first, "")] == [409, 409]
    assert fleet.agent("a")["pid"] == second["pid"]
    assert act(own, "stop", name="a", lifecycle=second["lifecycleUid"]) == (200, "a: stopped")
    assert act(own, "start", name="a", lifecycle=first)[0] == 409
    assert act(own, "restart", name="a", lifecycle=second["lifecycleUid"])[0] == 409
    assert fleet.agent("a")["state"] == "stopped"


@pytest.mark.slow
def test_a_schedule_runs_again_only_when_its_failed_run_is_retried(fleet, console, browser):
    fails = ["sh", "-c", "echo >> ran; exit 1"]
    fleet.spawn("yearly", fails, schedule="0 3 29 2 *", restart="never")
    page = browser.open(console.at("/fleet"))
    button(page, "Stop").click()
    confirm(page, "Stop")
    button(page, "Resume").click()
    sees(page, "yearly: scheduled")
    assert fleet.call("runs")["runs"] == []

    fleet.call("start", names=["yearly"])
    page.get_by_role("link", name="Needs you").click()
    sees(page, "Its last run has failed")
    freeze(page)
    button(page, "Retry").click()
    until(lambda: [run.get("outcome") for run in fleet.call("runs")["runs"]] == ["failed"] * 2)
    button(page, "Retry").click()
    sees(page, "started or stopped")
    assert fleet.flag("ran").read_text() == "\n\n"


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
