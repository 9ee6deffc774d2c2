"""The revocation list when it is full, and when the manager's clock is wrong."""

import time

import pytest

from cotal.creds import Creds
from cotal_manager.trust.keys import Key, KeyKind
from smoke.rig import faulty
from smoke.rig.ladder import Row
from smoke.rig.processes import kill, until

LIMIT, CAPACITY = 10_000, 11_000
HOUR_S = 3600


def expiry(creds):
    return Creds.parse(creds).claims()["exp"]


def entries(site):
    return site.rows().get("revocations.agents")["actors"]


def fill(site, total, until_s):
    """Fill the revocation list to `total` entries. The added ones are dated `until_s`."""
    rows = site.rows()
    until(lambda: "revocations.agents" in rows.names())
    site.kill_manager()
    row = rows.get("revocations.agents")
    more = {Key(KeyKind.USER).public: int(until_s) for _ in range(total - len(row["actors"]))}
    rows.update("revocations.agents", actors=row["actors"] | more, issuedAt=row["issuedAt"] + 1)
    site.start()
    until(lambda: (site.home.mirror / "revoked-agents.json").stat().st_size > 60 * total)


def reboot(site, command=None):
    site.lose_seats()
    kill(site.pid("broker"))
    site.start(command=command)


def returned(site, agent):
    def successor():
        found = site.agent(agent["name"])
        return found["state"] == "running" and found["pid"] != agent["pid"] and found

    return until(successor, f"{agent['name']} has returned")


@pytest.mark.slow
def test_a_full_list_refuses_new_work_and_lets_every_agent_return(fleet):
    agents = [fleet.spawn(name) for name in "abc"]
    fill(fleet, LIMIT - 3, time.time() + 10 * HOUR_S)
    for refusal in (
        fleet.refusal("restart", names=["a"]),
        fleet.refusal("spawn", name="d", launch=fleet.launch()),
    ):
        assert (refusal.reason, " UTC on" in refusal.remedy) == ("revocation-list-full", True)
    assert fleet.agent_pids() == sorted(agent["pid"] for agent in agents)

    for _ in range(2):
        old = [fleet.creds(agent) for agent in agents]
        reboot(fleet)
        agents = [returned(fleet, agent) for agent in agents]
        assert not any(map(fleet.accepts, old))
        assert all(fleet.accepts(fleet.creds(agent)) for agent in agents)
    # What was issued beyond the limit is brief, so its entries do not crowd the list for a day.
    listed = entries(fleet)
    for creds in old:
        assert expiry(creds) < listed[Creds.parse(creds).claims()["sub"]] < time.time() + 300
    assert "revocation list is full" in fleet.cotal("status", "--components").stdout


@pytest.mark.slow
def test_a_brief_credential_gets_the_usual_lifetime_and_entry_once_there_is_room(site):
    site.configure(credential_ttl="1h")
    agent = site.start().spawn("a")
    fill(site, LIMIT - 1, time.time() + HOUR_S)
    reboot(site)
    agent = returned(site, agent)
    assert expiry(site.creds(agent)) < time.time() + 300

    site.kill_manager()
    site.rows().update("revocations.agents", actors={})
    (site.home.mirror / "revoked-agents.json").unlink()
    kill(site.pid("broker"))
    for path in (site.home.broker / "accounts").iterdir():
        path.unlink()
    site.start()
    until(lambda: expiry(site.creds(agent)) > time.time() + HOUR_S / 2)
    renewed = site.creds(agent)
    site.call("stop", names=["a"])
    assert entries(site)[agent["actor"]] > expiry(renewed)
    assert "warnings" not in site.call("status")


@pytest.mark.slow
def test_the_list_never_outgrows_what_a_server_takes(fleet):
    agents = [fleet.spawn(name) for name in "ab"]
    creds = [fleet.creds(agent) for agent in agents]
    fill(fleet, CAPACITY - 1, time.time() + HOUR_S)
    fleet.call("stop", names=["a"])
    assert not fleet.accepts(creds[0])
    fleet.send("stop", names=["b"])
    until(lambda: fleet.agent("b").get("disposition") or fleet.agent("b")["phase"] == "retired")
    assert (fleet.agent("b")["phase"], len(entries(fleet))) == ("terminalizing", CAPACITY)


@pytest.mark.slow
@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
def test_an_entry_outlasts_a_credential_from_a_fast_clock(site, restarted):
    site.configure(credential_ttl="2s")
    site.flag("clock-ahead").write_text(str(HOUR_S))
    agent = site.start(command=faulty.command(site)).spawn("a")
    creds = site.creds(agent)
    assert expiry(creds) > time.time() + HOUR_S - 60
    site.flag("clock-ahead").unlink()
    if restarted:
        site.kill_manager()
        site.home.agent_creds(agent["lifecycleUid"]).unlink()  # Only the home's record is left.
        site.start()
    site.call("stop", names=["a"])
    assert entries(site)[agent["actor"]] > expiry(creds)
    assert not site.accepts(creds)

    later = site.spawn("b")  # The wrong clock lengthens no entry of a later agent.
    site.call("stop", names=["b"])
    assert entries(site).get(later["actor"], 0) < time.time() + 60


@pytest.mark.slow
@pytest.mark.parametrize("restarted", [False, True], ids=["running", "restarted"])
def test_a_fast_clock_prunes_no_entry_that_a_server_still_needs(site, restarted):
    site.configure(credential_ttl="10m")
    site.start(command=faulty.command(site))
    creds = site.creds(site.spawn("a"))
    site.call("stop", names=["a"])
    site.flag("clock-ahead").write_text(str(HOUR_S))
    if restarted:
        site.kill_manager()
        site.start(command=faulty.command(site))
    site.spawn("b")
    site.call("stop", names=["b"])
    assert not site.accepts(creds)


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", ["write-expiry", "mark-brief"])
def test_a_crash_around_the_record_of_a_credential(site, step, when):
    site.configure(credential_ttl="1h")
    agent, row = site.start().spawn("a"), Row(site)
    fill(site, LIMIT - 1, time.time() + HOUR_S)
    site.lose_seats()
    row.arm()
    site.launch_manager(command=row.wired(step, when))
    row.await_kill()
    agent = returned(site.start(), agent)
    creds = site.creds(agent)
    site.call("stop", names=["a"])
    assert entries(site)[agent["actor"]] > expiry(creds)
    assert not site.accepts(creds)
