"""Bad input gets one clear message and the documented exit code, and changes nothing."""

import json
import socket
import subprocess

import pytest

from smoke.rig.processes import until
from smoke.rig.site import BIN


def manager_refuses(site, *flags):
    done = subprocess.run(
        [BIN / "manager", "run", *flags], env=site.env, capture_output=True, text=True, timeout=60
    )
    lines = [line for line in done.stderr.splitlines() if not line.startswith("time=")]
    assert [line.split(":")[0] for line in lines] == ["error", "  next"], done.stderr
    return done.returncode, lines[0]


@pytest.mark.parametrize(
    ("flags", "settings", "code", "words"),
    [
        (["--drain-timeout", "soon"], {}, 2, "--drain-timeout: 'soon' is not a duration"),
        (["--no-such-flag"], {}, 2, "--no-such-flag"),
        ([], {"nats_server": "/no/such/server"}, 2, "cannot find the server program"),
    ],
)
def test_a_manager_that_is_refused_creates_no_home(site, flags, settings, code, words):
    site.configure(**settings)
    found, message = manager_refuses(site, *flags)
    assert (found, words in message, site.home.root.exists()) == (code, True, False), message


@pytest.mark.parametrize("flag", ["--metrics-port", "--broker-port"])
def test_a_port_in_use_is_named(site, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        error = site.json("up", flag, port, code=1)["error"]
    assert port in error["message"] and flag in error["remedy"]
    assert not site.home.root.exists()


def test_a_server_program_that_is_none_is_named_and_nothing_is_left_running(site):
    site.configure(nats_server="/bin/false")
    assert manager_refuses(site)[1].startswith("error: /bin/false exited with code 1")
    assert site.pid("keeper") is None


@pytest.mark.slow
def test_a_newer_store_or_home_is_refused_untouched(fleet):
    agent = fleet.spawn("a")
    fleet.kill_manager()
    rows = fleet.rows()
    rows.put("format", {"format": 2})
    before = {key: rows.revision(key) for key in rows.names()}
    assert manager_refuses(fleet) == (
        1,
        "error: the store has format 2; this release reads up to 1",
    )
    assert {key: rows.revision(key) for key in rows.names()} == before

    fleet.home.identity_file.write_text('{"format": 3}')
    epoch = fleet.home.epoch_file.read_bytes()
    assert "has format 3" in manager_refuses(fleet)[1]
    assert (fleet.home.epoch_file.read_bytes(), fleet.agent_pids()) == (epoch, [agent["pid"]])


def test_malformed_and_oversized_requests_are_answered_and_change_nothing(fleet):
    operator, rows = fleet.connect(), fleet.rows()
    until(lambda: "revocations.agents" in rows.names())
    before = rows.names()
    spawn = f"cotal.default.manager.{fleet.home.identity().instance}.spawn"
    good = {"name": "a", "launch": fleet.launch()}

    def changed(**launch):
        return json.dumps(good | {"launch": fleet.launch(**launch)}).encode()

    for code, body, headers in [
        ("invalid-input", b"\xff\x00", None),
        ("invalid-input", b"[" * 100_000, None),
        ("invalid-input", json.dumps(good | {"name": "a.>"}).encode(), None),
        ("invalid-input", changed(tty="yes"), None),
        ("invalid-input", changed(subscribe=["_INBOX.>"]), None),
        ("invalid-input", changed(env={"SECRET": "hunter2\0"}), None),
        ("invalid-input", changed(), {"Cotal-Timeout": "nan"}),
        ("too-large", b" " * 600_000 + changed(), None),
        ("contract-mismatch", changed(), {"Cotal-Pin": "sha256:../../etc"}),
    ]:
        reply = fleet.run(operator.request(spawn, body, timeout=20, headers=headers))
        assert json.loads(reply.data)["error"]["code"] == code, reply.data
        assert b"hunter2" not in reply.data
    assert (rows.names(), fleet.agent_pids()) == (before, [])
    assert (
        json.loads(fleet.run(operator.request(spawn, changed(), timeout=20)).data)["state"]
        == "running"
    )


def test_all_as_a_name_leads_to_the_option_unless_an_agent_has_it(fleet):
    for command in ("stop", "restart"):
        assert "give --all" in fleet.cotal(command, "all", code=1).stderr
    fleet.spawn("all")
    assert "all: stopped" in fleet.cotal("stop", "all").stdout
