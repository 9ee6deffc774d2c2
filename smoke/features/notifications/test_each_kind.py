"""Each kind of notice, caused for real, reaches a webhook once."""

from collections import Counter

import pytest

from smoke.features.history.test_incidents import QUICK_RETRIES, TOKEN, get_stuck
from smoke.rig import hosts, schedules
from smoke.rig.processes import kill, until
from smoke.rig.repos import Repo, commit
from smoke.rig.site import BIN
from smoke.rig.webhook import Asker, await_sent


def heard(hook):
    return Counter((n["kind"], n.get("agent") or n["host"]) for n in hook.accepted())


def silent_s(site, name):
    (host,) = (each for each in site.call("hosts")["hosts"] if each["name"] == name)
    return host.get("silentForMs", 0) / 1000


@pytest.mark.slow
def test_each_kind_arrives_once_and_a_new_manager_repeats_none(site, hook):
    site.configure(retry_delays=QUICK_RETRIES)
    site.start().call("add-receiver", name="hook", url=hook.url, when=["default", "turn-finished"])
    secret = {"env": {"TOKEN": TOKEN}}
    Asker(site, "asker", **secret).ask(f"curl -H 'Authorization: Bearer {TOKEN}'")
    Asker(site, "limited", **secret).report(state="error", kind="rate-limit", msg=f"{TOKEN}: 429")
    worker = Asker(site, "worker")
    for state in ("idle", "working", "done"):
        worker.report(state=state)
    site.spawn("login", ["sh", "-c", "echo Log in; sleep 3600"], tty=True, blocked_when=["Log in"])
    site.send("spawn", name="quitter", launch=site.launch(["false"], restart="never"))
    site.send("spawn", name="crasher", launch=site.launch(["false"]))
    get_stuck(site, "clinger")
    Repo(site).begin("lane", commit("work"), "true")
    schedules.add(site, "nightly", "exit 4")
    schedules.tick(site, "nightly")
    script = f'{BIN / "cotal"} send operator "Is $TOKEN still valid?"; sleep 3600'
    site.spawn("writer", ["sh", "-c", script], **secret)

    expected = {
        ("blocked", "asker"),
        ("blocked", "login"),
        ("error", "limited"),
        ("turn-finished", "worker"),
        ("failed", "quitter"),
        ("crash-loop", "crasher"),
        ("stuck", "clinger"),
        ("lane-verdict", "lane"),
        ("schedule-failed", "nightly"),
        ("mail", "writer"),
    }
    until(lambda: expected <= heard(hook).keys(), "each kind has arrived")
    await_sent(site, len(expected))
    site.kill_manager()
    site.start().await_failure("clinger", "retry-exhausted")
    Asker(site, "last").ask("Is that all?")
    hook.await_detail("Is that all?")

    print(*(notice["message"] for notice in hook.accepted()), sep="\n")
    assert heard(hook) == Counter([*expected, ("blocked", "last")])
    assert "Is [$TOKEN] still valid?" in hook.details()
    assert not any(TOKEN.encode() in request.body for request in hook.requests)


@pytest.mark.slow
@pytest.mark.parametrize("with_its_server", [False, True], ids=["one-broker", "cluster"])
def test_a_lost_host_of_three_is_told_once_though_it_was_the_sender(sites, hook, with_its_server):
    if with_its_server:
        a, b, c = hosts.cluster(sites, lease="4s")
    else:
        a, b, c = hosts.fleet_of(sites, "a", "b", "c")
    c.call("add-receiver", name="hook", url=hook.url)
    c.kill_manager()
    if with_its_server:
        kill(c.pid("broker"))
    until(lambda: heard(hook), "the loss has arrived", patience_s=90)
    await_sent(a, 1)

    # The others take turns to record it, and the second turn comes after four lifetimes.
    turns_s = 5 * (4 if with_its_server else 2)
    for site in (a, b):
        until(lambda site=site: silent_s(site, "c") > turns_s)
    Asker(a, on="a").ask("Is that all?")
    hook.await_detail("Is that all?")
    print(*(notice["message"] for notice in hook.accepted()), sep="\n")
    assert heard(hook) == Counter([("host-lost", "c"), ("blocked", "asker")])
    assert [event["kind"] for event in a.history()].count("host-lost") == 1


def test_the_managers_own_mail_does_not_pass_for_an_agents(hooked, hook):
    hooked.spawn("a")
    hooked.cotal("send", "a", "hello")
    hooked.call("rm", names=["a"])
    (notice,) = until(hook.accepted)
    assert notice["message"].startswith('Mail from cotal, about a: "Mail to a has failed')
