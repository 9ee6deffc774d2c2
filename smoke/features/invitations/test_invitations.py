"""Invitations that hold no keys, work once, expire, and can be withdrawn."""

import base64
import json
import re
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from nacl.public import PrivateKey, PublicKey, SealedBox

from cotal import commands
from cotal.errors import CotalError
from cotal_manager.hosts.registry import MAX_HOSTS
from cotal_manager.setup.invitation import read_invitation
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from smoke.features.invitations.holder import Holder, listed, stored
from smoke.rig import hosts
from smoke.rig.deployment import deployment
from smoke.rig.processes import frozen, kill, until
from smoke.rig.site import BIN
from smoke.rig.snapshots import refusal_of


def refusal_to_join(site, file="b.join"):
    error = refusal_of(site, "run", "--join", file)
    assert not site.home.seeds_file.exists() and site.home.identity() is None
    return error["message"]


def host_names(fleet):
    return sorted(host["name"] for host in fleet.call("hosts")["hosts"])


@pytest.mark.slow
@pytest.mark.installed
def test_an_invitation_holds_no_signing_key_and_works_once(sites):
    a, b = sites("a").start("--host-name", "a"), sites("b")
    made = json.loads(a.cotal("host", "invite", "b", "--out", "b.join", "--json").stdout)
    assert made.keys() == {"host", "file", "urls", "expiresAt", "holdsKeys"}
    left = datetime.fromisoformat(made["expiresAt"]) - datetime.now(UTC)
    assert timedelta(minutes=55) < left < timedelta(minutes=61) and not made["holdsKeys"]
    assert re.findall(r'"S([AOU])[A-Z2-7]{56}', a.flag("b.join").read_text()) == ["U"]
    assert re.search(r"^b +pending ", a.cotal("host", "invitations").stdout, re.MULTILINE)
    assert "is an invitation" in a.cotal("--creds", "b.join", "ps", code=3).stderr

    b.cotal("up", "--join", "b.join")
    assert host_names(a) == ["a", "b"] and not b.home.join_key.exists()
    assert b.home.seeds_file.read_text() == a.home.seeds_file.read_text()
    assert stored(a) == []
    assert "has been used" in refusal_to_join(sites("late"))
    assert "has joined already" in a.cotal("host", "uninvite", "b", code=1).stderr

    b.cotal("down")
    b.cotal("up", "--join", "b.join")
    a.call("remove-host", name="b")
    assert "has been used" in refusal_to_join(sites("late")), "not even once its name is free"


def test_once_its_host_has_joined_an_invitation_cannot_connect(sites):
    a = sites("a").start()
    holder = Holder(a)
    connection = holder.connect()
    sites("b").cotal("up", "--join", "b.join")
    assert not holder.can_connect()
    until(lambda: connection.is_closed)


def test_the_broker_lets_an_invitation_do_nothing_but_redeem_itself(fleet):
    holder, other, errors = Holder(fleet), Holder(fleet, "c"), []
    connection = holder.connect(errors)
    prefix = f"cotal.default.manager.{fleet.home.identity().instance}"
    publish = [f"{prefix}.{command.name}" for command in commands.ALL]
    publish += [
        other.subject,
        f"{other.inbox}.x",
        f"{holder.inbox}.x",
        "cotal.default.agent.x.y.who",
    ]
    publish += ["$JS.API.INFO", "$SRV.PING.cotal-manager", "$KV.cotal_default.spec.x", "work"]
    subscribe = [">", "_INBOX.>", f"{other.inbox}.>", holder.subject]
    for subject in publish:
        fleet.run(connection.publish(subject, b"{}"))
    for subject in subscribe:
        fleet.run(connection.subscribe(subject))
    fleet.run(connection.flush())
    until(lambda: len(errors) == len(publish) + len(subscribe))
    assert all("permissions violation" in error for error in errors)

    # It cannot have the manager write to another's inbox either: that call is not even run.
    public_key = bytes(PrivateKey.generate().public_key).hex()
    body = json.dumps({"host": "b", "publicKey": public_key}).encode()
    fleet.run(connection.publish(holder.subject, body, reply=f"{other.inbox}.x"))
    assert "error" in json.loads(holder.request(connection, bytes(32)).result().data)
    assert "sealed" in holder.redeem(), "nor has the useless key spent it"
    assert listed(fleet) == {"b": True, "c": False}


def test_of_homes_that_race_on_two_managers_one_gets_the_keys(sites):
    a, _ = hosts.fleet_of(sites, "a", "other", lease="20s")
    holder, keys = Holder(a), [PrivateKey.generate() for _ in range(8)]
    connections = [holder.connect() for _ in keys]
    with frozen(a.pid("broker")):
        asked = [
            holder.request(connection, bytes(key.public_key))
            for connection, key in zip(connections, keys, strict=True)
        ]
    replies = [json.loads(reply.result().data) for reply in asked]
    assert sum("sealed" in reply for reply in replies) == 1
    (winner,) = [key for key, reply in zip(keys, replies, strict=True) if "sealed" in reply]
    assert sum("another home" in str(reply.get("error")) for reply in replies) == len(keys) - 1
    again = base64.b64decode(holder.redeem(bytes(winner.public_key))["sealed"])
    assert SealedBox(winner).decrypt(again).decode() == a.home.seeds_file.read_text()
    assert "another home" in refusal_to_join(sites("b"))
    assert "may hold the fleet's keys" in a.cotal("host", "uninvite", "b").stderr


@pytest.mark.slow
def test_another_holder_who_listens_to_a_join_learns_no_key(sites):
    a = sites("a").start()
    holder = Holder(a)
    connection, bodies = holder.connect(), []

    async def note(message):
        bodies.append(message.data)

    a.run(connection.subscribe(f"{holder.inbox}.>", cb=note))
    a.run(connection.flush())
    sites("b").start("--join", "b.join")
    heard = until(lambda: next(filter(None, bodies), None))
    heard += base64.b64decode(json.loads(heard)["sealed"])
    seeds = json.loads(a.home.seeds_file.read_text()).values()
    assert not [seed for seed in seeds if seed.encode() in heard or seed in a.log()]


@pytest.mark.slow
def test_a_home_takes_no_keys_but_those_that_signed_its_invitation(sites):
    a = sites("a").start()
    holder, keys = Holder(a), Keyring.read(a.home)
    a.lose_manager()
    rights = ["_INBOX.>"], [holder.subject]
    stand_in = a.connect(jwts.user_creds(keys.agents, Key(KeyKind.USER), "x", 60, *rights).render())

    async def answer(request):
        box = SealedBox(PublicKey(bytes.fromhex(json.loads(request.data)["publicKey"])))
        sealed = base64.b64encode(box.encrypt(Keyring.new().seeds().encode())).decode()
        await stand_in.publish(request.reply, json.dumps({"sealed": sealed}).encode())

    a.run(stand_in.subscribe(holder.subject, cb=answer))
    assert "does not hold the keys of the fleet" in refusal_to_join(sites("b"))


@pytest.mark.slow
def test_joining_under_another_name_is_refused_and_does_not_spend_the_invitation(sites):
    a, b = sites("a").start("--host-name", "a"), sites("b")
    a.cotal("host", "invite", "b", "--out", "b.join")
    refusal = b.cotal("up", "--join", "b.join", "--host-name", "c", code=2).stderr
    assert "is for the host b, so it cannot be named c" in refusal
    b.start("--join", "b.join", "--host-name", "b")
    until(lambda: host_names(a) == ["a", "b"])


@pytest.mark.slow
def test_an_invitation_is_redeemed_only_for_its_own_host_name(sites):
    a = sites("a").start("--host-name", "a")
    a.flag("c.join").write_text(json.dumps(json.loads(Holder(a).text) | {"host": "c"}))
    a.call("invite", name="c")
    assert "is not for c" in refusal_to_join(sites("c"), "c.join")
    assert listed(a) == {"b": False, "c": False}


@pytest.mark.slow
def test_an_expired_invitation_cannot_connect_and_its_row_goes(sites):
    a = sites("a").start()
    holder = Holder(a, ttl_ms=1000)
    until(lambda: not holder.can_connect())
    assert "expired at" in refusal_to_join(sites("b"))
    assert listed(a) == {}
    a.call("reconcile")
    until(lambda: stored(a) == [])


def test_the_manager_checks_the_expiry_too(fleet):
    holder = Holder(fleet)
    fleet.rows().update("invitation.b", expiresAt="2020-01-01T00:00:00Z")
    assert "has expired" in str(holder.redeem().get("error"))


def test_a_withdrawn_or_replaced_invitation_cannot_connect(sites):
    a, b = sites("a").start(), sites("b")
    first = Holder(a)
    connection = first.connect()
    assert a.cotal("host", "uninvite", "b").stdout == "b: invitation withdrawn\n"
    assert not first.can_connect() and stored(a) == []
    until(lambda: connection.is_closed)
    assert "withdrawn" in refusal_to_join(b)
    assert "has no invitation" in a.cotal("host", "uninvite", "b", code=1).stderr

    second = Holder(a)
    done = a.cotal("host", "invite", "b", "--out", "b.join", "--force", "--ttl", "2d")
    assert "earlier invitation of b is withdrawn" in done.stderr and "within 2d" in done.stdout
    assert not second.can_connect()
    b.start("--join", "b.join")


@pytest.mark.slow
def test_the_limits_are_stated(fleet):
    for ttl, why in (("8d", "the limit is 7d"), ("0s", "at least 1s"), ("soon", "--ttl")):
        assert (
            why in fleet.cotal("host", "invite", "b", "-o", "b.join", "--ttl", ttl, code=2).stderr
        )
    Holder(fleet, "h0")
    rows = fleet.rows()
    row = rows.get("invitation.h0")
    for number in range(1, MAX_HOSTS):
        rows.put(f"invitation.h{number}", row | {"actor": f"U{number}"})
    assert f"limit is {MAX_HOSTS}" in fleet.refusal("invite", name="b").message
    assert fleet.call("invite", name="h0")["replaced"]["host"] == "h0"


def test_a_damaged_file_is_refused(fleet):
    text, path = Holder(fleet).text, fleet.flag("b.join")
    assert read_invitation(path).host == "b"
    stated = json.loads(text)
    changes = [{"jwt": "a.b.c"}, {"seed": Key(KeyKind.USER).seed}, {"seed": "S"}, {"format": 3}]
    for damaged in (text[:-20], *(json.dumps(stated | change) for change in changes)):
        path.write_text(damaged)
        with pytest.raises(CotalError, match="is damaged"):
            read_invitation(path)


@pytest.mark.slow
@pytest.mark.parametrize("way_back", ["backup", "older-store"])
def test_going_back_revives_no_used_or_withdrawn_invitation(sites, way_back):
    a, b = sites("a").start(), sites("b")
    used, withdrawn, rows = Holder(a), Holder(a, "c"), a.rows()
    older = {key: rows.get(key) for key in ("invitation.b", "invitation.c")}
    a.cotal("backup", "--out", "fleet.backup")
    b.start("--join", "b.join")
    a.call("withdraw-invitation", name="c")
    if way_back == "older-store":
        a.call("remove-host", name="b")
        for key, row in older.items():
            rows.put(key, row)
    else:
        # With both homes lost, nothing remembers that the credentials were revoked.
        b.lose_seats()
        a.lose_seats()
        kill(a.pid("broker"))
        shutil.rmtree(a.home.root)
        a.cotal("restore", "fleet.backup")
        assert all("error" in holder.redeem() for holder in (used, withdrawn))
    assert listed(a) == {}
    for file in ("b.join", "c.join"):
        assert "withdrawn" in refusal_to_join(sites("late"), file)


@pytest.mark.slow
def test_a_cluster_takes_a_host_while_one_of_its_servers_is_down(sites):
    a, _, c = hosts.cluster(sites)
    holder = Holder(a, "d")
    c.cotal("down")
    until(lambda: hosts.state_of(a, "c") == "expired")
    sites("d").cotal("up", "--join", "d.join")
    until(lambda: not holder.can_connect())
    until(lambda: stored(a) == [])


@pytest.mark.slow
def test_files_that_hold_keys_say_so(site):
    nodes = [f"n{n}=127.0.0.1:{4000 + n}" for n in range(3)]
    for argv, file in (
        ([BIN / "manager", "cluster", *nodes, "--out", "."], "n0.join"),
        (deployment(site), "a.join"),
    ):
        said = subprocess.run(argv, cwd=site.folder, capture_output=True, text=True, check=True)
        for text in (said.stdout, site.flag(file).read_text().splitlines()[1]):
            assert "holds the fleet's signing keys. It never expires" in text
        assert "is an invitation" in site.cotal("--creds", file, "ps", code=3).stderr


@pytest.mark.slow
def test_an_invitation_of_the_first_release_still_works(sites, release):
    a = sites("a").start("--host-name", "a", command=release.manager)
    release.cotal(a, "host", "invite", "b", "--out", "b.join")
    said = a.cotal("host", "invite", "c", "--out", "c.join").stderr
    assert "holds the fleet's signing keys" in said and "`cotal upgrade`" in said
    refused = a.cotal("host", "invite", "d", "--out", "d.join", "--ttl", "1h", code=2)
    assert "earlier release" in refused.stderr and not a.flag("d.join").exists()

    a.kill_manager()
    a.start()
    sites("b").start("--join", "b.join")
    assert "already joined as b" in sites("clone").cotal("up", "--join", "b.join", code=1).stderr
    release.cotal(a, "host", "invite", "d", "--out", "d.join")
    sites("d").start("--join", "d.join")
    assert host_names(a) == ["a", "b", "d"]


@pytest.mark.slow
def test_beside_a_manager_of_the_first_release_a_join_needs_one_of_todays(sites, release):
    old = sites("old").start("--host-name", "old", command=release.manager)
    new = hosts.invite(old, sites("new"), lease="20s").start()
    holder = Holder(new)
    new.kill_manager()
    assert "only those of an earlier release" in refusal_to_join(sites("b"))
    new.start()
    sites("b").cotal("up", "--join", "b.join")
    assert not holder.can_connect() and host_names(old) == ["b", "new", "old"]
    old.call("stop", names=[old.spawn("x", on="old")["name"]])
    assert not holder.can_connect(), "the older manager's own revocations keep this one"
