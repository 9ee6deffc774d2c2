"""The light path prints what the full one prints, and exits with the same code."""

import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from cotal.access import Access
from cotal_manager.trust import tls
from smoke.rig import fleets, hosts
from smoke.rig.both_paths import FULL, Seen, agree, as_agent, finish, same, start
from smoke.rig.deployment import limit_messages
from smoke.rig.processes import frozen, until
from smoke.rig.site import BIN
from smoke.rig.terminal import Terminal

TALKER = ["sh", "-c", r"printf 'one\n\033[31mtw\303\266\033[0m\nunfinished'; exec sleep 3600"]
WEB = "web: {command: [sleep, '3600'], replicas: 2, tty: true}\n"


def issued(site, name, role="admin", **changes):
    path = site.flag(f"{name}.creds")
    path.write_text(site.call("issue-creds", name=name, role=role)["text"])
    path.write_text(dataclasses.replace(Access.of_file(path), **changes).render())
    return path


def talker(site, name="talker", **options):
    site.spawn(name, TALKER, **options)
    until(lambda: "unfinished" in site.output(name))


@pytest.fixture
def site(site):
    """A sweep between the two runs of `status` would change its answer."""
    site.configure(sweep_interval="1h")
    return site


def end_sweeps(site):
    site.call("reconcile")
    until(lambda: site.reconciliation()["state"] == "idle")


def test_the_fork_server_and_a_preloaded_python_really_take_the_full_path(site):
    """Otherwise the tests below would compare the light path with itself."""
    script = "import sys, {}; from cotal import light; sys.exit(light.choose())"
    for module in ("cotal.models.library", "cotal_cli.full_parser"):
        assert subprocess.run([sys.executable, "-c", script.format(module)]).returncode == 0
    assert subprocess.run([sys.executable, "-c", script.format("cotal_cli.main")]).returncode == 1


def test_listings_are_the_same(fleet):
    fleets.apply(fleet, WEB + "nightly: {command: ['true'], schedule: '0 3 1 7 *'}")
    fleet.spawn("crashed", ["sh", "-c", "exit 7"], restart="never")
    fleet.spawn("stopped")
    fleet.call("stop", names=["stopped"])
    fleet.call("hold", name="web-1", reason="na\u00efve \x1b[2J")
    fleet.await_agent("crashed", state="failed")

    assert "code 7" in same(fleet, "ps").stdout
    assert len(json.loads(same(fleet, "--json", "ps", "-a").stdout)["agents"]) == 5
    same(fleet, "ps", "web", "--timeout=30", "--", "stopped")
    same(fleet, "ps", "-aw")
    same(fleet, "ps", "--wide", "--json")
    same(fleet, "inspect", "nightly")
    same(fleet, "inspect", "crashed", "--json")
    same(fleet, "who")
    end_sweeps(fleet)
    same(fleet, "status")
    same(fleet, "status", "--json")
    same(fleet, "status", "--fleet")
    same(fleet, "status", "--components")


@pytest.mark.slow
def test_changes_and_their_refusals_are_the_same(fleet):
    lines = [
        "hold web --reason busy", "release web", "signal web CONT", "screen web-1",
        "input web-1 hi", "restart web-2", "stop web-2", "start web-2", "stop --all", "rm web",
        "rm nobody",
    ]  # fmt: skip
    seen = {}
    for light in (True, False):
        fleets.apply(fleet, WEB)
        seen[light] = [finish(start(fleet, line.split(), light=light)) for line in lines]
    codes = [agree(*pair).code for pair in zip(seen[True], seen[False], strict=True)]
    assert codes == [0] * 10 + [1]


@pytest.mark.parametrize(
    "line",
    [
        "ps Bad!Name --json",
        "ps --no-such-option",
        "ps --all=yes",
        "ps --timeout",
        "ps --timeout 0",
        "--timeout soon ps",
        "ps --home=",
        "status extra",
        "status --components --fleet",
        "logs",
        "logs a -n many",
        "logs a -n -1",
        "logs a --since 2y",
        "wait a",
        "wait a --until asleep",
        "send a one two",
        "send a \udcff",
        "send a hello --key 'not a token'",
        "prompt a /clear",
        "prompt a",
        "stop",
        "task claim",
        "task claim --next --lease 1ms",
        "task add '' --needs 'a b'",
    ],
    ids=ascii,
)
def test_bad_input_is_refused_in_the_same_words(site, line):
    same(site, *shlex.split(line), code=2)


def test_logs_are_the_same(fleet):
    talker(fleet)
    talker(fleet, "drawer", tty=True)
    assert same(fleet, "logs", "talker").stdout == fleet.output("talker")
    same(fleet, "logs", "talker", "drawer", "-n", "2")
    same(fleet, "logs", "talker", "drawer", "--since", "1h")
    same(fleet, "logs", "talker", "-t", "--json")
    same(fleet, "logs", "drawer", "--text")
    same(fleet, "logs", "nobody", code=1)
    same(fleet, "logs", "talker", "-f", "--json", code=2)

    for line in (["logs", "drawer"], ["ps"]):
        light, full = (Terminal(fleet, *program, *line) for program in ([BIN / "cotal"], FULL))
        assert (light.exit_code(), full.exit_code()) == (0, 0)
        agree(*(Seen(0, each.received.decode(), "") for each in (light, full)))


@pytest.mark.slow
def test_mail_and_tasks_are_the_same_for_an_agent_and_an_operator(fleet):
    fleet.spawn("worker")
    fleet.spawn("other")
    inside = as_agent(fleet, "worker")
    same(fleet, "send", "worker", "--key", "once", "--json", stdin="h\u00e9llo\r\n".encode())
    assert "h\u00e9llo" in same(fleet, "inbox", "--peek", env=inside).stdout
    same(fleet, "send", "operator", "done", env=inside)
    same(fleet, "send", "other", "hello", env=inside, code=1)
    same(fleet, "send", "other", "hello", "--wait", "--timeout", "2", code=3)

    same(fleet, "task", "claim", "--next", code=1)
    same(fleet, "task", "claim", "--next", "--wait", "--timeout", "1", env=inside, code=1)
    for _ in range(2):
        fleet.call("add-task", title="Port it", brief="All of it")
    claims = [start(fleet, ["task", "claim", "--next"], light=x, env=inside) for x in (True, False)]
    task = agree(*map(finish, claims)).stdout.strip()
    assert "by worker" in same(fleet, "task", "renew", task, env=inside).stdout
    same(fleet, "task", "show", task, "--json", env=inside)
    same(fleet, "task", "ls")


@pytest.mark.slow_except(tool="claude")
def test_prompts_and_waits_are_the_same(tool):
    site = tool.site
    tool.spawn("coder", "--trust-folder")
    same(site, "wait", "coder", "--until", "idle", "--json", times=False)
    same(site, "wait", "coder", "--until", "blocked,error", "--timeout", "1", code=3)
    line = ["prompt", "coder", "--wait"]
    seen = [finish(start(site, line, light=light), b"Say hello") for light in (True, False)]
    assert agree(*seen).stdout == "coder: its turn has ended\n"
    site.call("stop", names=["coder"])
    same(site, "prompt", "coder", "Anyone?", code=1)


def test_credentials_roles_and_tls_are_the_same(site):
    talker(site.start("--listen", "127.0.0.1", "--tls", "on"))
    (url,), (closed_port,) = site.home.identity().broker.urls, hosts.free_ports(1)
    nowhere = f"tls://127.0.0.1:{closed_port}"
    viewer = issued(site, "viewer", "read-only")
    same(site, "ps")
    same(site, "--creds", viewer, "logs", "talker")
    end_sweeps(site)
    same(site, "status", env=site.env | {"COTAL_CREDS": str(viewer)})
    same(site, "send", "talker", "hello", "--creds", viewer, code=1)
    same(site, "ps", "--creds", issued(site, "second", urls=[nowhere, url]))
    same(site, "ps", "--creds", issued(site, "unusual", urls=[nowhere, f"{url}/"]))
    same(site, "ps", "--creds", issued(site, "none", urls=[nowhere]), code=3)
    for name, changes in {
        "stranger": {"authority": tls.new_authority().certificate},
        "plain": {"urls": [url.replace("tls:", "nats:")]},
    }.items():
        seen = same(site, "ps", "--creds", issued(site, name, **changes), code=3)
        assert "is not trusted" in seen.stderr
    site.call("revoke-creds", name="viewer")
    assert "refuses it" in same(site, "ps", "--creds", viewer, code=3).stderr


def test_a_server_without_tls_never_sees_a_credential_that_asks_for_it(fleet):
    url = fleet.home.identity().url.replace("nats:", "tls:")
    seen = same(fleet, "ps", "--creds", issued(fleet, "careful", urls=[url]), code=3)
    assert "secure connection not available" in seen.stderr


def test_a_publish_that_the_broker_denies_is_silence_on_both(fleet):
    fleet.spawn("worker")
    inside = as_agent(fleet, "worker") | {"COTAL_NAME": "mistyped"}
    assert "does not answer" in same(fleet, "who", "--timeout", "1", env=inside, code=3).stderr


@pytest.mark.slow
def test_outages_are_the_same(site):
    same(site, "ps", code=3)
    talker(site.start())
    with frozen(site.pid("manager")):
        same(site, "status", "--timeout", "1", code=3)
    with frozen(site.pid("broker")):
        assert "did not answer" in same(site, "status", "--timeout", "1", code=3).stderr
    site.lose_manager()
    same(site, "ps", "--json", code=4)
    same(site, "logs", "talker", code=4)
    same(site, "send", "talker", "hello", code=3)
    same(site, "prompt", "talker", "hello", code=3)
    site.cotal("down", "--with-agents")
    assert "is not reachable" in same(site, "ps", code=3).stderr


def test_a_reply_in_parts_and_a_request_that_is_too_large_are_the_same(site):
    limit_messages(site, 16384).start()
    site.spawn("counter", ["sh", "-c", "seq 100000; exec sleep 3600"])
    until(lambda: site.output("counter").endswith("100000\n"))
    assert same(site, "logs", "counter", "-n", "100000").stdout == site.output("counter")
    assert "max_payload" in same(site, "send", "counter", "x" * 16000, code=2).stderr


@pytest.mark.parametrize("line", [["ps"], ["logs", "talker"]], ids=" ".join)
@pytest.mark.parametrize("unbuffered", ["", "1"], ids=["buffered", "unbuffered"])
def test_a_closed_pipe_ends_both_alike(fleet, line, unbuffered):
    talker(fleet)
    reading, writing = os.pipe()
    os.close(reading)
    options = {"env": fleet.env | {"PYTHONUNBUFFERED": unbuffered}, "stderr": subprocess.PIPE}
    with open(writing, "w") as closed:
        both = [
            subprocess.Popen([*p, *line], stdout=closed, **options) for p in ([BIN / "cotal"], FULL)
        ]
    assert agree(*map(finish, both)) == Seen(1, "", "")


@pytest.mark.slow
def test_ctrl_c_ends_both_alike(fleet):
    talker(fleet)
    followed, waited = [], []
    for light in (True, False):
        follower = start(fleet, ["logs", "-f", "talker"], light=light)
        assert follower.stdout.readline() == b"one\n"
        follower.send_signal(signal.SIGINT)
        followed.append(finish(follower)._replace(stdout=""))

        sender = start(fleet, ["send", "talker", "hello", "--wait"], light=light)
        assert b"has not reached talker yet" in sender.stderr.readline()
        sender.send_signal(signal.SIGINT)
        waited.append(finish(sender))
    assert agree(*followed).code == agree(*waited).code == 130
    assert "is sent all the same" in waited[0].stderr


def test_a_manager_of_the_first_release_gets_the_same_requests(site, release):
    talker(site.start(command=release.manager))
    same(site, "ps")
    end_sweeps(site)
    same(site, "status")
    same(site, "logs", "talker", "--since", "1h")
    same(site, "send", "talker", "hello", code=3)
    assert "stopped" in site.cotal("stop", "--all").stdout
