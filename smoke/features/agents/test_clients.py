"""The Python client, the agents' library, the docs' examples, and the Node agent."""

import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from nats.errors import Error as NatsError

import cotal
from cotal import commands, subjects
from cotal.client import LaunchOptions
from cotal.creds import Creds
from cotal.models.launch import Launch
from smoke.rig import tools
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import frozen, kill, until

ROOT = Path(__file__).parents[3]

REPORTER = """
import asyncio, cotal
async def main():
    bus = await cotal.agent.connect()
    async def greet(message):
        await message.respond(b"hello")
        print("progress", await bus.progress(message.data.decode()), flush=True)
    await bus.subscribe("greet", cb=greet)
    print("ready", await bus.ready(), flush=True)
    await asyncio.Future()
asyncio.run(main())
"""


def greets(site, asker, text="hi"):
    """Ask `greet` with the agent's present credential. Return the reply, or None."""
    try:
        connection = site.connect(site.creds(asker), inbox_prefix=f"_INBOX.{asker['lifecycleUid']}")
        return site.run(connection.request("greet", text.encode(), timeout=0.5))
    except (NatsError, OSError):
        return None


def test_the_client_has_a_method_for_every_command_and_launch_option():
    # One method makes all the requests of an `exec`.
    names = {"exec" if c.name.startswith("exec-") else c.name for c in commands.ALL}
    names = {"wait" if name == "await-activity" else name for name in names}
    assert [name for name in names if not hasattr(cotal.Client, name.replace("-", "_"))] == []
    # Only the manager sets `submitter`.
    assert {"command", "submitter", *LaunchOptions.__annotations__} == Launch.model_fields.keys()


def test_the_clients_errors_are_all_of_one_kind(fleet):
    for call, code in (
        (fleet.client.inspect("nobody"), "not-found"),
        (fleet.client.spawn("Bad Name", ["x"]), "invalid-input"),
        (fleet.client.input("a", "x" * 70_000), "invalid-input"),
        (fleet.client.apply(fleet.folder / "missing.yaml"), "invalid-input"),
    ):
        with pytest.raises(cotal.CotalError) as caught:
            fleet.run(call)
        assert caught.value.code == code


def test_the_docs_examples_run(fleet):
    text = (ROOT / "docs/clients.md").read_text()
    examples = dict(re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text, re.DOTALL))
    assert len(examples) == text.count("```python") >= 2
    for name, source in examples.items():
        (fleet.folder / name).write_text(source)
    done = subprocess.run(
        [sys.executable, "operate.py"],
        env=fleet.env,
        cwd=fleet.folder,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.stderr, done.stdout) == (
        "",
        re.search(r"It prints:\n\n```\n(.*?)```", text, re.DOTALL)[1],
    )
    checked = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--cache-dir",
        ROOT / ".mypy_cache",
        *(fleet.folder / name for name in examples),
    ]
    assert subprocess.run(checked, cwd=ROOT, capture_output=True, text=True).stdout.startswith(
        "Success"
    )


def test_reports_made_with_no_manager_arrive_later_with_their_age(fleet):
    asker = fleet.spawn("asker", publish=["greet"])
    command = [
        "sh",
        "-c",
        'until [ -e go ]; do sleep 0.02; done; exec "$@"',
        "-",
        sys.executable,
        "-c",
        REPORTER,
    ]
    fleet.spawn("a", command, subscribe=["greet"], ready={"reported": True})
    assert fleet.agent("a")["ready"] is False
    fleet.kill_manager()
    fleet.flag("go").touch()
    until(lambda: greets(fleet, asker, "\x1b[2Jhalf way"))
    until(lambda: fleet.output("a").startswith("ready False\nprogress False\n"))
    reported_by = time.time()
    fleet.start().await_agent("a", ready=True)
    progress = until(lambda: fleet.run(fleet.client.ps("a")).agents[0].progress)
    assert progress.at.timestamp() < reported_by + 0.5
    assert r"reports: \x1b[2Jhalf way" in fleet.cotal("ps").stdout


def test_an_agent_cannot_report_for_another(fleet):
    victim, errors = fleet.spawn("victim", ready={"reported": True}), []
    liar = fleet.connect(fleet.creds(fleet.spawn("liar")), errors)
    fleet.run(liar.publish(f"cotal.default.agent.victim.{victim['lifecycleUid']}.ready"))
    until(lambda: any("permissions violation" in error for error in errors))
    assert fleet.agent("victim")["ready"] is False


DENIED = """
import asyncio, cotal
async def main():
    bus = await cotal.agent.connect()
    await bus.publish("authorization.requests")
    await bus.ready()
    print("reconnects:", bus.stats["reconnects"], "connected:", bus.is_connected, flush=True)
    await asyncio.Future()
asyncio.run(main())
"""


def test_a_denied_subject_is_not_taken_for_a_refused_credential(fleet):
    fleet.spawn("a", [sys.executable, "-c", DENIED])
    until(lambda: "reconnects" in fleet.output("a"))
    assert "reconnects: 0 connected: True" in fleet.output("a")
    assert "permissions violation" in fleet.output("a")


def test_a_dead_process_cannot_report_for_the_next(fleet):
    agent = fleet.spawn("a", ready={"reported": True})
    bus = fleet.connect(fleet.creds(agent), inbox_prefix=subjects.inbox(agent["lifecycleUid"]))
    kill(agent["pid"])
    fleet.await_agent("a", restarts=1)
    subject = f"cotal.default.agent.a.{agent['lifecycleUid']}.ready"
    for restarts, taken in (("0", False), ("1", True)):
        reply = fleet.run(bus.request(subject, b"{}", 30, headers={"Cotal-Restarts": restarts}))
        assert (b"error" not in reply.data) is taken
        fleet.await_agent("a", ready=taken)


@pytest.mark.slow
def test_python_and_node_agents_last_through_renewals_and_outages(site):
    if not (modules := ROOT / ".cache/node/node_modules").exists():
        raise NotMeasured("nats.js is not installed: run `make tools`")
    shutil.copytree(
        ROOT / "deploy/example/node", site.folder / "node", ignore=lambda *_: ["node_modules"]
    )
    (site.folder / "node/node_modules").symlink_to(modules)
    site.start("--credential-ttl", "2s")
    asker = site.spawn("asker", publish=["greet"])
    programs = {"py": [sys.executable, "-c", REPORTER], "js": [tools.tool("node"), "node/agent.js"]}
    for name, command in programs.items():
        site.spawn(name, command, subscribe=["greet"], ready={"reported": True})

    def both_answer(since):
        greets(site, asker)
        agents = site.run(site.client.ps(*programs)).agents
        return all(a.ready and a.progress and a.progress.at.timestamp() > since for a in agents)

    until(lambda: site.output("js").count("reconnected") >= 3)
    until(partial(both_answer, time.time()), "both answer")
    # With no manager, every credential expires; and then the broker goes too.
    with frozen(site.manager.pid):
        expiry = max(
            Creds.parse(p.read_text()).claims()["exp"] for p in site.home.creds.glob("*.creds")
        )
        until(lambda: time.time() > expiry + 1.5)
        kill(site.pid("broker"))
    site.kill_manager()
    site.start("--credential-ttl", "1h")
    until(partial(both_answer, time.time()), "both answer again")
    assert [site.agent(name)["restarts"] for name in programs] == [0, 0]
