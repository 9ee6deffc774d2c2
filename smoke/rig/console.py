"""A running `cotal web`, and a real browser to look at it with."""

import contextlib
import json
import signal
import subprocess
from urllib.parse import urlsplit

import httpx2
from playwright.sync_api import expect, sync_playwright

from smoke.rig.processes import PATIENCE_S
from smoke.rig.tools import tool

SIZES = {
    "phone": {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True},
    "desktop": {"viewport": {"width": 1360, "height": 850}},
}

_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = Browser(
            playwright.chromium.launch(executable_path=tool("chromium"), args=[_ONLY_LOOPBACK])
        )
        yield browser
        browser.launched.close()
    assert browser.faults == []


class Browser:
    def __init__(self, launched):
        self.launched = launched
        self.faults = []
        """These are scripts' errors, and whatever a page's security policy has had to block."""

    def open(self, url, size="desktop", **options):
        """Open the address as someone who has never been there, and return the page."""
        page = self.launched.new_context(**SIZES[size], **options).new_page()
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._note)
        page.goto(url)
        return page

    def _note(self, message):
        if "Content Security Policy" in message.text:
            self.faults.append(message.text)


class Console:
    def __init__(self, site, *flags, **options):
        self._errors = site.folder / "web.stderr"
        with self._errors.open("ab") as errors:
            arguments = ["web", "--json", "--port", "0", *map(str, flags)]
            self.process = site.popen(*arguments, stdout=subprocess.PIPE, stderr=errors, **options)
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.origin, _, self.token = self.url.partition("/?token=")
        self.port = urlsplit(self.url).port

    def at(self, path):
        """Return an address that logs in, and leads to that page."""
        return f"{self.origin}{path}?token={self.token}"

    def log_in(self, **options):
        """Return an HTTP client that sends what the console's own pages do."""
        client = httpx2.Client(base_url=self.origin, trust_env=False, timeout=60, **options)
        key = client.get(self.url).headers["location"].partition("#key=")[2]
        client.headers.update({"Cotal-Key": key, "Origin": self.origin})
        return client

    def stop(self):
        """End it as systemd would, and return what it has written to standard error."""
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE_S) == 0
        assert "Traceback" not in self._errors.read_text(), self._errors.read_text()
        return self._errors.read_text()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def confirm(page, name):
    button(page.get_by_role("dialog"), name).click()


def card(page, words):
    return page.get_by_role("article").filter(has_text=words)
