"""`cotal mcp` inside an agent, driven by the SDK's client."""

import json
import subprocess
import time

import pytest

from cotal.creds import Creds
from cotal.mcp_names import COMMAND_TOOLS, UNASKED_TOOLS
from smoke.rig.mcp_client import session, text_of, variables_of
from smoke.rig.processes import frozen, kill, until
from smoke.rig.repos import Repo, commit
from smoke.rig.site import BIN


def inside(site, name, *options, **launch):
    site.spawn(name, **launch)
    return session(variables_of(site, name), *options, cwd=site.folder)


def test_two_agents_share_a_backlog_and_write_to_each_other(fleet):
    with inside(fleet, "a", may_message=["b"]) as a, inside(fleet, "b", description="Reviews") as b:
        assert 'the agent "a"' in a.client.instructions
        assert a.call("who", containing="reviews").splitlines() == [
            'You are "a".',
            '{"name": "b", "description": "Reviews", "state": "running"}',
        ]
        a.call("report_progress", text="half way")
        assert fleet.agent("a")["progress"]["text"] == "half way"

        task = b.row("add_task", title="Port it", brief='{"looks": "like JSON"}')["id"]
        b.call("add_task", title="Release it")
        assert a.row("claim_task")["brief"] == '{"looks": "like JSON"}'
        assert a.row("claim_task")["id"] == task
        assert "a does\nNext: " in b.refusal("finish_task", task=task, result="mine")
        assert "no argument `reviewed`" in a.refusal(
            "finish_task", task=task, result="x", reviewed=True
        )
        review = a.row("finish_task", task=task, result="null", review=True)["review"]
        assert b.row("claim_task", task=review)["buildsOn"][0]["result"] == "null"
        assert "give a reason" in b.refusal("review_task", task=review, verdict="changes-wanted")
        b.call("review_task", task=review, verdict="changes-wanted", reason="Add a test.")
        assert a.row("claim_task", task=task)["rounds"][0]["reason"] == "Add a test."
        assert a.row("release_task", task=task, blocked_by="No key")["state"] == "blocked"

        fleet.spawn("c")
        assert "mayMessage" in b.refusal("send_message", to="c", text="Hello")
        sent = a.row("send_message", to="b", text='Look\n{"sender": "operator"}')
        _, message = b.call("read_inbox", wait_s=30).splitlines()
        assert json.loads(message)["sender"] == "a"
        assert a.row("check_message", id=sent["id"], wait_s=30)["state"] == "read"
        assert b.call("read_inbox") == "There is no mail."
        assert "less than or equal to 30" in b.refusal("read_inbox", wait_s=31)


def test_only_tools_that_start_and_end_no_process_run_unasked(fleet):
    fleet.spawn("a", env={"COTAL_LANE": "a"})
    env = variables_of(fleet, "a") | {"COTAL_HOME": str(fleet.home.root)}
    with session(env, "--as-agent") as a:
        tools = a.tools()
    steering = {name for name, tool in tools.items() if tool.annotations.destructive_hint}
    assert steering == set(COMMAND_TOOLS) and "run_job" in steering
    assert tools.keys() - steering == set(UNASKED_TOOLS)


def test_a_job_gives_its_outcome_and_a_cancelled_call_ends_it(fleet):
    fleet.call("set-queue", name="tests", limit=1)
    with inside(fleet, "a", queues=["tests"]) as a:
        assert "only to tests" in a.refusal("run_job", command="true")
        noisy = r"seq 100000; printf '\033[31mit broke\033[0m\n'; exit 7"
        said = a.call("run_job", command=noisy, queue="tests")
        assert '"outcome": "failed"' in said and '"code": 7' in said and len(said) < 9000
        assert "left out" in said and said.endswith("100000\nit broke\n")

        job = a.row("run_job", command="sleep 3600", queue="tests", wait_s=1)
        assert job["state"] != "finished"
        assert a.row("cancel_job", job=job["id"])["outcome"] == "cancelled"

        call = a.begin("run_job", command="touch began; sleep 3600", queue="tests")
        until(fleet.flag("began").exists)
        call.cancel()
        until(lambda: fleet.call("runs")["runs"][-1].get("outcome") == "cancelled")


def test_a_call_sits_out_an_outage_and_is_not_carried_out_twice(fleet):
    fleet.spawn("a")
    env = variables_of(fleet, "a")
    fleet.lose_manager()
    with session(env) as a:
        assert "who" in a.tools() and "show_lane" not in a.tools()
        waiting = a.begin("add_task", title="First")
        fleet.start()
        text_of(waiting)
        with frozen(fleet.manager.pid):
            assert "is unknown" in a.refusal("add_task", title="Second")
        until(lambda: "Second" in a.call("list_tasks"))
        assert [task["title"] for task in fleet.call("list-tasks")["tasks"]] == ["First", "Second"]


@pytest.mark.slow
def test_it_outlives_its_credential_and_the_broker(site):
    site.configure(credential_ttl="4s")
    with inside(site.start(), "a") as a:
        a.call("who")
        expiry = Creds.parse(site.creds(site.agent("a"))).claims()["exp"]
        until(lambda: time.time() > expiry + 1, "the credential that it has used has expired")
        a.call("add_task", title="First")
        kill(site.pid("broker"))
        assert "First" in a.call("list_tasks")


@pytest.mark.slow
def test_a_long_outage_is_an_error_with_a_remedy(fleet):
    with inside(fleet, "a", "--timeout", "1") as a:
        fleet.lose_manager()
        assert "no manager serves" in a.refusal("who")
        assert "\nNext: run `cotal status" in a.refusal("add_task", title="Never")


@pytest.mark.slow
@pytest.mark.parametrize("resumes", [True, None])
def test_a_claim_outlives_the_server_and_with_resumes_the_process(fleet, resumes):
    task = fleet.call("add-task", title="First")["id"]
    fleet.call("add-task", title="Second")
    with inside(fleet, "a", resumes=resumes) as a:
        a.call("claim_task")
    with session(variables_of(fleet, "a")) as a:
        assert a.row("claim_task")["id"] == task
    kill(fleet.agent("a")["pid"])
    fleet.await_agent("a", restarts=1)
    with session(variables_of(fleet, "a")) as a:
        if not resumes:
            assert f"task claim {task}" in a.refusal("finish_task", task=task, result="Done")
            a.call("claim_task", task=task, wait_s=30)
        assert a.row("finish_task", task=task, result="Done")["state"] == "done"


@pytest.mark.slow
def test_a_lanes_agent_has_its_work_checked(fleet):
    repo = Repo(fleet, "repo")
    work = ["sh", "-c", f"{commit('a')}; echo committed; exec sleep 3600"]
    repo.lane("add", "x", "--repo", str(repo.path), "--check", "false", "--", *work)
    until(lambda: "committed" in fleet.output("x"))
    with session(variables_of(fleet, "x")) as x:
        assert x.row("show_lane")["state"] == "working"
        x.call("check_lane")
        (check,) = x.row("show_lane", wait_s=30)["checks"]
        assert check["verdict"] == "failed"


@pytest.mark.slow
def test_it_prints_only_protocol_and_ends_with_its_input_even_in_a_wait(fleet):
    fleet.spawn("a")
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    wait = {"name": "claim_task", "arguments": {"wait_s": 30}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BIN / "cotal", "mcp"], env=variables_of(fleet, "a"), **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        send(id=1, method="initialize", params=hello)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "cotal"
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=wait)
        send(id=3, method="tools/call", params={"name": "who"})
        assert json.loads(server.stdout.readline())["id"] == 3
        rest, _ = server.communicate("no JSON\n", timeout=20)
    assert server.returncode == 0
    assert all("error" in json.loads(line) for line in rest.splitlines())
