"""Notices that link to the console."""

import json

from smoke.rig.processes import until
from smoke.rig.repos import Repo, commit
from smoke.rig.webhook import Asker

CONSOLE = "https://fleet.example"


def test_each_format_links_to_the_page_on_which_to_deal_with_it(fleet, hook):
    for name in ("json", "ntfy", "slack"):
        target = ("--url", f"http://{hook.address}/{name}", "--format", name)
        fleet.cotal("notify", "add", name, *target, "--console", "HTTPS://fleet.example:443/")
    Asker(fleet).ask("May I?")
    until(lambda: len(hook.requests) == 3)
    sent, link = {request.path: request for request in hook.requests}, f"{CONSOLE}/agents/asker"
    assert sent["/json"].notice["link"] == link
    assert sent["/ntfy"].headers["X-Click"] == link
    assert json.loads(sent["/slack"].body)["text"].endswith(f"\n{link}")

    fleet.cotal("notify", "test", "json")
    Repo(fleet).work("parser", commit("x"))
    until(lambda: sum(request.path == "/json" for request in hook.requests) == 3)
    links = [request.notice["link"] for request in hook.requests if request.path == "/json"]
    assert links[1:] == [f"{CONSOLE}/", f"{CONSOLE}/lanes/parser"]


def test_an_address_that_would_send_the_token_around_is_refused(fleet):
    flags = ("--command", "cat", "--console", f"{CONSOLE}/?token=hush")
    refusal = fleet.cotal("notify", "add", "log", *flags, code=2).stderr
    assert "no token" in refusal and "hush" not in refusal
