"""`cotal mcp` with an operator's credential."""

import pytest

from cotal_cli.commands.mcp import server
from smoke.rig.coding.lanes import ToolLanes, commits
from smoke.rig.mcp_client import session
from smoke.rig.processes import until


def test_no_tool_makes_a_call_whose_answer_can_hold_a_secret():
    used = {command for tool in server.DECLARED.values() for command in tool.commands}
    assert len(used) > 20 and not any(command.secret for command in used)


def test_a_read_only_operator_gets_only_tools_that_look(fleet):
    fleet.spawn("web", ["sh", "-c", "echo serving; exec sleep 3600"], env={"KEY": "s3cret"})
    creds = fleet.flag("viewer.creds")
    fleet.cotal("creds", "issue", "viewer", "--role", "read-only", "--out", str(creds))
    with session({}, "--creds", creds) as viewer:
        tools = viewer.tools()
        assert all(tool.annotations.read_only_hint for tool in tools.values())
        assert "cannot change" in viewer.client.instructions
        assert viewer.row("list_agents")["state"] == "running"
        detail = viewer.call("inspect_agent", name="web")
        assert "KEY" in detail and "s3cret" not in detail
        until(lambda: viewer.call("read_output", name="web") == "serving\n")
        until(lambda: '"kind": "started"' in viewer.call("read_history", name="web"))
        assert "Unknown tool" in viewer.refusal("control_agent", name="web", action="stop")


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_an_assistant_runs_the_fleet(tool):
    site, folder = tool.site, tool.folder("a")
    with session(site.env) as admin:
        assert "claim_task" not in admin.tools()
        admin.call("spawn_agent", name="a", cwd=str(folder), connector="claude", trust_folder=True)
        admin.call("prompt_agent", name="a", text="ASK{{touch made}}")
        question = admin.row("wait_for_agent", name="a")["activity"]
        assert "touch made" in question["detail"]
        admin.call("answer_question", name="a", question=question["id"], choice="allow")
        until(lambda: "End of turn 1." in admin.call("read_output", name="a", screen=True))
        assert (folder / "made").exists()
        assert admin.row("control_agent", name="a", action="stop")["state"] == "stopped"
        assert admin.row("send_message", to="a", text="For later")["state"] == "stored"

        task = admin.row("add_task", title="Port it")["id"]
        assert admin.row("mark_task", task=task, state="cancelled")["state"] == "cancelled"
        assert admin.call("run_job", command="echo hello").endswith("hello\n")

        lanes = ToolLanes(tool)
        lane = {"repo": str(lanes.path), "connector": "claude", "trust_folder": True}
        admin.call("add_lane", name="x", brief=commits("a"), args=tool.allowing, **lane)
        until(lambda: admin.row("list_lanes").get("verdict") == "passed")
        assert admin.row("land_lane", name="x")["state"] == "landed"


@pytest.mark.slow
def test_it_starts_where_no_manager_has_run_but_not_as_an_agent_that_it_is_not(site):
    with session(site.env, "--timeout", "1") as admin:
        assert "run `cotal up`" in admin.refusal("list_agents")
    refused = site.cotal("mcp", "--as-agent", code=1)
    assert refused.stdout == "" and "no identity" in refused.stderr
