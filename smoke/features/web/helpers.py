import os
import re

from playwright.sync_api import expect

from smoke.rig.processes import until
from smoke.rig.site import BIN

ECHO = ["sh", "-c", 'while read -r line; do echo "got $line"; done']


def post(client, action, **fields):
    return client.post(f"/actions/{action}", json={"once": os.urandom(8).hex()} | fields)


def act(client, action, **fields):
    """Do as a button does, and return the status and the message once the action has ended."""
    fields.setdefault("once", os.urandom(8).hex())
    reply = until(lambda: (r := post(client, action, **fields)).status_code != 202 and [r])[0]
    return reply.status_code, reply.json()["message"]


def process_of(agent):
    return f"{agent['lifecycleUid']}.{agent['restarts']}"


def write_to_operator(site, name, text):
    site.spawn(name, ["sh", "-c", f'{BIN}/cotal send operator "$0"; exec sleep 3600', text])
    until(lambda: name in [m["sender"] for m in site.call("peek-mail")["messages"]])


def freeze(page):
    """Keep the page from learning anything new, as a phone's lost connection would."""
    page.route(re.compile("/parts/"), lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("Stale since")


def sees(page, words):
    expect(page.locator("body")).to_contain_text(words)


def overflow(page):
    """Return by how many pixels the page is wider than its window."""
    return page.evaluate("document.documentElement.scrollWidth") - page.viewport_size["width"]
