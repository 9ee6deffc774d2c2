"""Each agent's identity on the broker, seen through a stock client."""

import json
import stat
import time

from cotal.creds import Creds
from smoke.rig.processes import frozen, kill, until
from smoke.rig.site import CLEANUP


def expiry(text):
    return Creds.parse(text).claims()["exp"]


def test_an_agent_may_use_its_inbox_and_its_grants_and_nothing_else(fleet):
    asker = fleet.spawn("asker", publish=["jobs.>"])
    worker = fleet.spawn("worker", subscribe=["jobs.*"])
    assert stat.S_IMODE(fleet.home.agent_creds(asker["lifecycleUid"]).stat().st_mode) == 0o600
    errors = []
    asking = fleet.connect(
        fleet.creds(asker), errors, inbox_prefix=f"_INBOX.{asker['lifecycleUid']}"
    )
    working = fleet.connect(fleet.creds(worker))

    async def answer(message):
        await message.respond(b"done")

    fleet.run(working.subscribe("jobs.*", cb=answer))
    fleet.run(working.flush())
    assert fleet.run(asking.request("jobs.1", timeout=10)).data == b"done"
    fleet.run(asking.publish(f"cotal.default.agent.asker.{asker['lifecycleUid']}.anything"))

    publishes = [
        "other",
        "$KV.cotal_default.slot.worker",
        "$SYS.REQ.CLAIMS.UPDATE",
        f"cotal.default.agent.worker.{worker['lifecycleUid']}.anything",
        f"cotal.default.manager.{fleet.home.identity().instance}.stop",
    ]
    subscriptions = ["jobs.1", ">", "_INBOX.>", f"_INBOX.{worker['lifecycleUid']}.>"]
    for subject in publishes:
        fleet.run(asking.publish(subject))
    for subject in subscriptions:
        fleet.run(asking.subscribe(subject))
    until(lambda: any(worker["lifecycleUid"] in e and "subscription" in e for e in errors))
    assert [e.split('"')[1] for e in errors] == [s.lower() for s in publishes + subscriptions]


def test_the_most_grants_that_a_spec_may_have_still_connect(fleet):
    grants = [f"{n}.".ljust(255, "x") for n in range(64)]
    assert fleet.accepts(fleet.creds(fleet.spawn("a", publish=grants, subscribe=grants)))


def test_a_reply_subject_cannot_make_the_manager_overwrite_a_row(fleet):
    fleet.spawn("a")
    rows, operator = fleet.rows(), fleet.connect()
    before = rows.revision("slot.a")
    status = f"cotal.default.manager.{fleet.home.identity().instance}.status"
    for subject in (status, "$SRV.PING"):
        fleet.run(operator.publish(subject, reply="$KV.cotal_default.slot.a"))
    until(lambda: "is no inbox" in fleet.log() and "permissions violation" in fleet.log())
    assert rows.revision("slot.a") == before


def test_retirement_drops_the_connection_and_the_refusal_survives_a_broker_restart(fleet):
    creds, other = fleet.creds(fleet.spawn("a")), fleet.creds(fleet.spawn("b"))
    dropped, kept = fleet.connect(creds), fleet.connect(other)
    fleet.call("stop", names=["a"])
    assert not fleet.accepts(creds)
    until(lambda: dropped.is_closed)
    assert kept.is_connected

    fleet.kill_manager()
    kill(fleet.pid("broker"))
    fleet.start()
    assert (fleet.accepts(creds), fleet.accepts(other)) == (False, True)


def test_a_broker_that_returns_without_its_revocations_is_given_them_again(fleet):
    creds = fleet.creds(fleet.spawn("a"))
    fleet.call("stop", names=["a"])
    with frozen(fleet.manager.pid):
        kill(fleet.pid("broker"))
        for path in (fleet.home.broker / "accounts").iterdir():
            path.write_text("")
    until(lambda: fleet.cotal("ps", code=None).returncode == 0)
    until(lambda: not fleet.accepts(creds))


def test_an_unverified_revocation_fails_the_attempt_and_keeps_the_name(site, proxy):
    site.configure(broker_timeout="2s", retry_delays="1h,1h,1h")
    site.start().spawn("a", cleanup=CLEANUP)
    with proxy.swallowing("CONNZ"):
        site.send("stop", names=["a"])
        until(lambda: site.agent("a").get("disposition") or site.agent("a")["phase"] == "retired")
        stuck = site.agent("a")
        assert (stuck["phase"], stuck.get("step"), site.cleanups("a")) == (
            "terminalizing",
            "revoke",
            [],
        )
        assert "unverified: no answer from server" in stuck["blocker"]
    site.await_agent("a", state="stopped")  # Its next retry was an hour away.


def test_a_silent_keeper_fails_the_attempt_but_does_not_delay_revocation(fleet):
    agent = fleet.spawn("a", grace_ms=200)
    creds = fleet.creds(agent)
    with frozen(fleet.pid("keeper")):
        stop = fleet.send("stop", names=["a"])
        until(lambda: not fleet.accepts(creds))
        until(lambda: fleet.events("reconcile", alias="a", disposition="retry-scheduled"))
        assert (fleet.agent("a")["phase"], fleet.agent_pids()) == ("terminalizing", [agent["pid"]])
    assert stop.result()["agents"][0]["state"] == "stopped"
    assert fleet.agent_pids() == []


def test_every_credential_renews_unattended_and_commands_never_notice(site):
    site.start("--credential-ttl", "4s")
    agent = site.spawn("a")
    first, operators = site.creds(agent), site.home.operator_creds.read_text()
    path = str(site.home.agent_creds(agent["lifecycleUid"]))
    stock = site.connect(user_credentials=path, allow_reconnect=True, reconnect_time_wait=0.05)

    def outlived_twice():
        # Each of these would raise if the manager's own connections expired under it.
        site.spawn("churn")
        site.call("stop", names=["churn"])
        return time.time() > expiry(first) + 4 and stock.stats["reconnects"] >= 2

    until(outlived_twice)
    until(lambda: stock.is_connected)
    assert not site.accepts(first)
    assert site.accepts(site.creds(agent))
    assert Creds.parse(site.creds(agent)).seed == Creds.parse(first).seed
    assert site.events("reconcile") == site.events("lost the broker") == []

    def revoked():
        site.spawn("churn")
        site.call("stop", names=["churn"])
        return site.rows().get("revocations.agents")["actors"]

    oldest = min(revoked().items(), key=lambda entry: entry[1])[0]
    until(lambda: oldest not in revoked(), "an expired credential's entry is pruned")
    site.kill_manager()
    assert site.start().home.operator_creds.read_text() != operators


def test_a_credential_file_that_the_agent_has_widened_is_not_signed_again(site):
    site.start("--credential-ttl", "2s")
    forged = site.home.agent_creds(site.spawn("a")["lifecycleUid"])
    with frozen(site.manager.pid):
        forged.write_text(site.home.operator_creds.read_text())
    until(lambda: site.events("cannot renew a credential"))
    assert forged.read_text() == site.home.operator_creds.read_text()
    assert json.loads(site.cotal("stop", "a", "--json").stdout)["agents"][0]["state"] == "stopped"
