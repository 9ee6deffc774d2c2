"""Operators' credentials and roles, TLS, and agents under other accounts."""

import dataclasses
import json
import os
import pwd
import re
import sys

import pytest

import cotal
from cotal import commands
from cotal.access import Access
from cotal.home import Identity
from cotal_manager.settings import Settings
from cotal_manager.setup import exposure
from cotal_manager.trust import tls
from cotal_manager.trust.accounts import creds_folder
from smoke.rig import hosts
from smoke.rig.processes import until


def issued(site, name, role):
    path = site.flag(f"{name}.creds")
    path.write_text(site.call("issue-creds", name=name, role=role)["text"])
    return path


def test_a_laptop_with_only_a_credential_works_until_that_is_revoked(sites):
    fleet, laptop = sites().start(), sites("laptop")
    fleet.cotal("creds", "issue", "ada", "--role", "admin", "--out", "ada.creds")
    laptop.cotal("--creds", "ada.creds", "spawn", "x", "--", "sh", "-c", "echo hi; sleep 1h")
    laptop.env["COTAL_CREDS"] = "ada.creds"
    until(lambda: laptop.cotal("logs", "x").stdout == "hi\n")
    assert (
        "cannot use a credential" in laptop.cotal("down", code=2).stderr
        and not laptop.home.root.exists()
    )
    assert "already has" in fleet.refusal("issue-creds", name="ada", role="admin").message

    connection = fleet.connect(fleet.flag("ada.creds").read_text())
    fleet.cotal("creds", "revoke", "ada")
    until(lambda: connection.is_closed)
    assert "refuses it" in laptop.cotal("ps", code=3).stderr
    assert "revoked" in fleet.cotal("creds", "list").stdout


def test_the_broker_keeps_a_read_only_operator_from_changing_or_reading_secrets(fleet):
    fleet.spawn("x", ["cat"], tty=True, env={"TOKEN": "hunter2"})
    path, errors = issued(fleet, "eve", "read-only"), []
    access, rows = Access.of_file(path), fleet.rows()
    eve = fleet.connect(path.read_text(), errors, inbox_prefix=access.inbox)
    prefix = f"cotal.default.manager.{fleet.home.identity().instance}"
    harmless = {
        "status",
        "ps",
        "inspect",
        "logs",
        "resolve",
        "screen",
        "watch",
        "hosts",
        "list-creds",
        "list-invitations",
        "history",
        "journal-status",
        "journal-verify",
        "follow",
        "runs",
        "list-queues",
        "list-streams",
        "show-queue",
        "list-tasks",
        "show-task",
        "list-lanes",
        "await-lane",
        "await-activity",
        "list-receivers",
        "message",
        "peek-mail",
        "who",
    }
    assert {command.name for command in commands.ALL if command.harmless} == harmless
    denied = [
        *(
            f"{prefix}.{c.name}"
            for c in (*commands.ALL, *commands.BETWEEN_HOSTS)
            if c.name not in harmless
        ),
        "$KV.cotal_default.spec.x",
        "$JS.API.STREAM.MSG.GET.KV_cotal_default",
        "_INBOX.somebody",
    ]
    for subject in denied:
        fleet.run(eve.publish(subject, b"{}"))
    for subject in ("$KV.>", "_INBOX.>", f"{prefix}.spawn"):
        fleet.run(eve.subscribe(subject))
    until(lambda: len(errors) == len(denied) + 3)
    assert all("permissions violation" in error for error in errors)

    before = [rows.revision(key) for key in ("spec.x", "slot.x")]
    for subject in (f"{prefix}.status", f"{prefix}.logs", "$SRV.PING.cotal-manager"):
        for reply in (
            "$KV.cotal_default.spec.x",
            f"{prefix}.stop",
            "$JS.API.STREAM.DELETE.KV_cotal_default",
        ):
            fleet.run(eve.publish(subject, b"", reply=reply))
    for name in ("status", "ps", "hosts", "inspect", "logs", "screen"):
        body = b'{"name": "x"}' if name in ("inspect", "logs", "screen") else b"{}"
        answer = fleet.run(eve.request(f"{prefix}.{name}", body, timeout=20)).data
        assert b"hunter2" not in answer and "error" not in json.loads(answer)
    assert [rows.revision(key) for key in ("spec.x", "slot.x")] == before
    assert "is read-only" in fleet.cotal("--creds", path, "input", "x", "hi", code=1).stderr


@pytest.mark.parametrize("certificate", ["generated", "supplied"])
def test_hosts_agents_and_laptops_meet_over_tls(sites, certificate):
    a, flags = sites("a"), ["--listen", "127.0.0.1", "--tls", "on"]
    if certificate == "supplied":
        authority = tls.new_authority()
        files = dict(zip(("cert", "key"), tls.new_server(authority, ["localhost"]), strict=True))
        flags = ["--listen", "127.0.0.1", "--advertise", "localhost"]
        for name, text in (files | {"ca": authority.certificate}).items():
            a.flag(f"my {name}.pem").write_text(text)
            flags += [f"--tls-{name}", f"my {name}.pem"]
    b = hosts.invite(a.start(*flags), sites("b")).start()
    assert b.home.identity().url.startswith("tls://")
    agent = "import asyncio, cotal; run = asyncio.new_event_loop().run_until_complete; "
    agent += "run(run(cotal.agent.connect()).ready()); run(asyncio.sleep(3600))"
    a.spawn("x", [sys.executable, "-c", agent], on="b", ready={"reported": True})
    a.await_agent("x", ready=True)

    path = issued(a, "ada", "read-only")
    assert a.run(cotal.Client(creds=path).inspect("x")).host == "b"
    other = dataclasses.replace(Access.of_file(path), authority=tls.new_authority().certificate)
    path.write_text(other.render())
    assert "is not trusted" in a.cotal("--creds", path, "ps", code=3).stderr

    a.kill_manager()
    assert a.start().home.identity().url == b.home.identity().url, "it is remembered"


@pytest.mark.parametrize(
    ("settings", "scheme"),
    [
        ({"listen": "0.0.0.0"}, "tls"),
        ({"listen": "192.0.2.1"}, "tls"),
        ({"listen": "0.0.0.0", "tls": "off"}, "nats"),
    ],
)
def test_beyond_loopback_there_is_tls_unless_it_is_waived(settings, scheme):
    network = exposure.network_of(Settings(**settings), Identity("i", "default", "h", 4222, "/"))
    assert (network.urls[0].partition(":")[0], bool(network.certificate)) == (
        scheme,
        scheme == "tls",
    )


def test_user_runs_an_agent_as_another_account_or_is_refused(site):
    site.start("--credential-ttl", "2s")
    if os.geteuid() != 0:
        assert (
            "only a manager that is root"
            in site.refusal("spawn", name="x", launch=site.launch(user="nobody")).message
        )
        return
    assert (
        "no such user" in site.refusal("spawn", name="x", launch=site.launch(user="no-one")).message
    )
    script = f"id -u; id -G; echo $USER > /dev/tty; ls {site.home.keys} 2>&-; "
    script += 'while read _; do cat "$NATS_CREDS"; done'
    site.spawn("x", ["sh", "-c", script], cwd="/", user="nobody", tty=True, cleanup="id -un")
    nobody = pwd.getpwnam("nobody")
    until(lambda: site.output("x").split() == [str(nobody.pw_uid), str(nobody.pw_gid), "nobody"])

    def credentials():
        site.type("x", "")
        return set(re.findall(r"eyJ\S+(?=\s)", site.output("x")))

    until(lambda: len(credentials()) > 1, "its copy is renewed")
    site.call("stop", names=["x"])
    assert site.output("x").endswith("nobody\n")
    assert not creds_folder(site.home).exists()
