"""Each action, from a real browser, on a phone and on a desktop."""

import pytest
from playwright.sync_api import expect

from smoke.features.web.helpers import ECHO, overflow, sees, write_to_operator
from smoke.rig import hosts
from smoke.rig.console import Console, button, card, confirm
from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit
from smoke.rig.site import CLEANUP

only_claude = pytest.mark.parametrize("tool", ["claude"], indirect=True)


@only_claude
@pytest.mark.slow_except(size="phone")
def test_prompt_deny_and_allow(tool, browser, size):
    folder, console = tool.spawn("fixer", "--trust-folder"), Console(tool.site)
    page = browser.open(console.at("/agents/fixer"), size)
    page.get_by_label("Prompt").fill("ASK{{touch denied}}")
    button(page, "Prompt").click()
    expect(card(page, "touch denied")).to_contain_text("blocked (permission)")
    expect(button(page, "Deny")).to_be_in_viewport()
    expect(page.get_by_label("Prompt")).to_have_value("")
    button(page, "Deny").click()
    tool.site.cotal("wait", "fixer", "--until", "idle")

    page.get_by_role("link", name="Needs you").click()
    sees(page, "Nothing needs you")
    tool.site.cotal("prompt", "fixer", "ASK{{touch allowed}}")
    expect(page).to_have_title("(1) Needs you · cotal")
    button(card(page, "touch allowed"), "Allow").click()
    until((folder / "allowed").exists)
    sees(page, "Nothing needs you")
    assert not (folder / "denied").exists()
    console.stop()


@pytest.mark.slow
def test_reply_to_a_prompt_and_to_mail(fleet, console, browser, size):
    ask = ["sh", "-c", 'printf "Which region? "; read -r it; echo "to $it"; exec sleep 3600']
    fleet.spawn("deploy", ask, tty=True, waiting_when=[r"region\? ?\Z"])
    write_to_operator(fleet, "author", "Shall I drop the old API?")
    write_to_operator(fleet, "other", "Just so you know.")
    page = browser.open(console.url, size)
    page.get_by_label("Reply to author").fill("Keep it.\nThanks, Zoë")
    page.get_by_label("Reply to deploy").fill("$(eu) -1")
    button(card(page, "Which region?"), "Reply").click()
    until(lambda: "to $(eu) -1" in fleet.screen("deploy"))
    expect(card(page, "Which region?")).to_have_count(0)

    button(card(page, "old API"), "Reply").click()  # Its draft has outlasted the updates.
    expect(card(page, "old API")).to_have_count(0)
    (reply,) = fleet.call("peek-mail", name="author")["messages"]
    assert (reply["sender"], reply["text"]) == ("operator", "Keep it.\nThanks, Zoë")
    assert [m["sender"] for m in fleet.call("peek-mail")["messages"]] == ["other"]
    button(page, "Mark as read").click()
    sees(page, "Nothing needs you")
    assert fleet.call("peek-mail")["waiting"] == 0


@pytest.mark.slow
def test_retry_what_has_failed_or_is_stuck(site, browser, size):
    site.configure(retry_delays="10ms,10ms,10ms")
    fleet = site.start()
    fleet.spawn("failing", ["sh", "-c", "test -e mended && exec sleep 3600"], restart="never")
    fleet.spawn("messy", cleanup=CLEANUP)
    fleet.flag("fail.messy").touch()
    fleet.refusal("stop", names=["messy"])
    remedy = fleet.await_failure("messy", "retry-exhausted")["remedy"]
    console = Console(fleet)
    page = browser.open(console.url, size)
    expect(card(page, "the disk is on fire")).to_contain_text(remedy)
    expect(card(page, "failing")).to_contain_text("code 1")

    fleet.flag("mended").touch()
    fleet.flag("fail.messy").unlink()
    button(card(page, "messy"), "Retry").click()
    sees(page, "messy: no longer stuck")
    fleet.await_agent("messy", state="stopped")
    expect(card(page, "messy")).to_have_count(0)
    button(card(page, "failing"), "Retry").click()
    fleet.await_agent("failing", state="running")
    sees(page, "Nothing needs you")
    console.stop()


@pytest.mark.slow_except(size="desktop")
def test_filter_restart_stop_and_start(fleet, console, browser, size):
    first, other = fleet.spawn("alpha"), fleet.spawn("beta")
    page = browser.open(console.at("/fleet"), size)
    rows, sent = page.locator("tbody tr:visible"), []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    expect(rows).to_have_count(2)
    page.get_by_label("Filter").fill("RUNNING alp")
    expect(rows).to_have_count(1)
    page.get_by_label("Filter").fill("alpha")
    button(rows, "Stop").click()
    expect(page.get_by_role("dialog")).to_contain_text("Stop alpha?")
    confirm(page, "Go back")
    button(rows, "Restart").click()
    confirm(page, "Restart")
    sees(page, "alpha: running")
    assert [url.rpartition("/")[2] for url in sent] == ["restart"]
    second = fleet.agent("alpha")
    assert second["lifecycleUid"] != first["lifecycleUid"]
    expect(
        rows.locator(f"[data-action=stop][data-fields*='{second['lifecycleUid']}']")
    ).to_be_visible()
    button(rows, "Stop").click()
    confirm(page, "Stop")
    expect(rows).to_contain_text("stopped")
    assert fleet.agent_pids("alpha") == []
    button(rows, "Start").click()
    fleet.await_agent("alpha", state="running")
    assert (fleet.agent("beta")["pid"], overflow(page)) == (other["pid"], 0)


@pytest.mark.slow
def test_watch_and_type(fleet, console, browser, size):
    fleet.spawn("piped", ECHO)
    page = browser.open(console.at("/agents/piped"), size)
    page.get_by_label("Text to type").fill("héllo")
    button(page, "Type + Enter").click()
    line = page.get_by_role("group", name="The log").locator("[data-key]")
    expect(line).to_contain_text("got héllo")
    expect(line.locator("time")).to_contain_text(":")
    expect(page.get_by_role("figure")).to_contain_text(["CPU", "Memory"])
    expect(page.get_by_role("listitem").filter(has_text="started")).to_have_count(1)

    # It asks for the arrows' other form, as less does, and shows each byte that it gets.
    styled = r"\033[38;2;1;2;3mready\033[m \033[7mchosen\033[m\n"
    dump = rf"printf '\033[?1h{styled}'; stty raw -echo; exec cat -v"
    fleet.spawn("keys", ["sh", "-c", dump], tty=True)
    page.goto(f"{console.origin}/agents/keys")
    screen = page.get_by_role("group", name="The screen")
    expect(screen.get_by_text("ready")).to_have_css("color", "rgb(1, 2, 3)")
    expect(screen.get_by_text("chosen")).to_have_css("background-color", "rgb(220, 226, 232)")
    page.get_by_label("Text to type").fill("ab")
    button(page, "Type").click()
    expect(screen).to_contain_text("ab")
    button(page, "ArrowUp").click()
    button(page, "Space").click()
    button(page, "Control+c").click()
    confirm(page, "Ctrl-C")
    expect(screen).to_contain_text("ab^[OA ^C")
    screen.press("Control+d")
    confirm(page, "Ctrl-D")
    expect(screen).to_contain_text("^C^D")
    screen.press_sequentially("the quick brown fox")
    screen.press("Enter")
    expect(screen).to_contain_text("ab^[OA ^C^Dthe quick brown fox^M")

    fleet.call("stop", names=["keys"])
    expect(button(page, "Enter")).to_have_count(0)
    page.get_by_role("link", name="Earlier output").click()
    expect(screen).to_contain_text("the quick brown fox")


@pytest.mark.slow
def test_add_a_task_cancel_a_run_and_land_a_lane(fleet, console, browser, size):
    repo = Repo(fleet)
    repo.work("parser", commit("parser.py", "new-line"), "echo all is well")
    fleet.call("set-queue", name="tests", limit=1)
    run = fleet.call("run", launch=fleet.launch(restart="never"), queue="tests")["id"]
    page = browser.open(console.at("/work"), size)
    sees(page, "1 of 1 running")
    page.get_by_label("Title").fill("Port the lexer")
    page.get_by_label("Brief").fill("Keep\nthe API")
    button(page, "Add task").click()
    sees(page, ": added")
    button(page, "Cancel run").click()
    confirm(page, "Cancel run")
    expect(page.get_by_role("listitem").filter(has_text=run)).to_contain_text("cancelled")
    page.get_by_role("link", name="Port the lexer").click()
    sees(page, "the API")
    assert fleet.call("show-task", task=page.url.rpartition("/")[2])["brief"] == "Keep\nthe API"

    page.get_by_role("link", name="Needs you").click()
    page.get_by_role("link", name="Read its diff").click()
    sees(page, "+new-line")
    page.get_by_role("link", name="Log").click()
    expect(page.get_by_role("group", name="The log")).to_contain_text("all is well")
    page.go_back()
    button(page, "Land").click()
    assert "parser.py" not in repo.files()
    confirm(page, "Land")
    sees(page, "parser: landed on trunk")
    assert "parser.py" in repo.files()


@pytest.mark.slow
def test_cordon_and_drain(sites, browser, size):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("cordon", name="a")
    assert a.spawn("mover")["host"] == "b"
    console = Console(a)
    page = browser.open(console.at("/hosts"), size)
    of_a, of_b = (page.locator(f"article[data-key={name}]") for name in "ab")
    expect(of_b).to_contain_text(f"pid {b.manager.pid}")
    expect(of_b).to_contain_text(b.call("status")["build"])
    button(of_a, "Uncordon").click()
    sees(page, "a: uncordoned")
    expect(of_a).not_to_contain_text("cordoned")
    button(of_b, "Cordon").click()
    sees(page, "b: cordoned")
    expect(of_b).to_contain_text("cordoned")
    assert [host["cordoned"] for host in a.call("hosts")["hosts"]] == [False, True]
    button(of_b, "Drain").click()
    confirm(page, "Drain")
    a.await_agent("mover", host="a", state="running")

    b.kill_manager()
    page.get_by_role("link", name="Needs you").click()
    sees(page, "cotal host evict b")
    assert overflow(page) == 0
    console.stop()


@pytest.mark.slow
def test_it_works_by_keyboard_alone(fleet, console, browser):
    fleet.spawn("alpha")
    fleet.spawn("beta")
    page = browser.open(console.at("/fleet"))
    sees(page, "beta")
    page.keyboard.type("/beta")
    stop = button(page.locator("tbody"), "Stop")
    for _ in range(4):  # These pass the count, the name and Restart.
        page.keyboard.press("Tab")
    expect(stop).to_be_focused()
    fleet.spawn("another")
    sees(page, "running 3")
    expect(stop).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Go back")).to_be_focused()
    expect(button(page, "Go back")).to_be_enabled()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    fleet.await_agent("beta", state="stopped")


@pytest.mark.slow
def test_a_paste_into_the_screen_arrives_in_order_and_as_a_paste(fleet, console, browser):
    dump = r"stty raw -echo; printf '\033[?2004hready'; exec cat > got"
    fleet.spawn("a", ["sh", "-c", dump], tty=True)
    page = browser.open(console.at("/agents/a"), permissions=["clipboard-write"])
    screen = page.get_by_role("group", name="The screen")
    expect(screen).to_contain_text("ready")
    page.evaluate("text => navigator.clipboard.writeText(text)", "één\r\ntwee")
    screen.click()
    for key in ("a", "b", "Control+v", "c", "d"):
        page.keyboard.press(key)
    until(lambda: fleet.flag("got").read_bytes().endswith(b"d"))
    assert fleet.flag("got").read_text() == "ab\x1b[200~één\ntwee\x1b[201~cd"
