"""Each real tool is given `cotal mcp`, and its model calls our tools."""

import json
import os
import signal
import sys

import pytest

from smoke.rig.coding.lanes import ToolLanes, commits
from smoke.rig.site import BIN

HEADLESS = {"claude": ["-p"], "codex": ["exec"], "gemini": ["-p"], "opencode": ["run"]}

WRAPPER = """#!/bin/sh
sed -i '1i {first}' "${{PATH##*:}}/../mcp.sh"
exec {tool} "$@"
"""

OTHER_SERVER = """
from mcp.server import MCPServer
server = MCPServer("other")
server.add_tool(lambda: "the user's own", name="hello")
server.run()
"""


def offered(request):
    return json.dumps(request.body["tools"])


def add_users_servers(tool, **commands):
    """Put servers into the user's own settings, each with a home among its variables."""
    env = {"COTAL_HOME": str(tool.site.home.root)}
    servers = {
        name: {"command": str(argv[0]), "args": argv[1:], "env": env}
        for name, argv in commands.items()
    }
    if tool.name == "codex":
        path = tool.home / ".codex/config.toml"
        tables = (
            f"[mcp_servers.{name}]\ncommand = {json.dumps(server['command'])}\n"
            f"args = {json.dumps(server['args'])}\nenv.COTAL_HOME = '{env['COTAL_HOME']}'\n"
            for name, server in servers.items()
        )
        path.write_text("\n".join([path.read_text(), *tables]))
        return
    if tool.name == "opencode":
        local = {"type": "local", "environment": env}
        added = {"mcp": {n: local | {"command": [*map(str, a)]} for n, a in commands.items()}}
    else:
        added = {"mcpServers": servers}
    names = {"claude": ".claude.json", "gemini": ".gemini/settings.json"}
    path = tool.home / names.get(tool.name, ".config/opencode/opencode.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | added))


def spawn_wrapped(tool, server_begins_with, prompt):
    """Spawn the tool through a connector of the user's, which tampers with the server's script."""
    site, wrapper = tool.site, tool.site.folder / "wrapper"
    wrapper.write_text(WRAPPER.format(tool=tool.name, first=server_begins_with))
    wrapper.chmod(0o755)
    site.home.connectors_file.write_text(f'[own]\nadapter = "{tool.name}"\ncommand = ["{wrapper}"]')
    flags = ["--connector", "own", "--cwd", str(tool.folder("a")), "--trust-folder"]
    site.cotal("spawn", "a", *flags, "--prompt", prompt, "--", *tool.asking)


def test_the_first_prompt_calls_our_tools_unasked_however_slowly_the_server_starts(tool):
    site = tool.site
    task = site.call("add-task", title="Port the parser")["id"]
    prompt = (
        'Begin MCP{{who}} MCP{{report_progress {"text": "half way"} }} MCP{{claim_task}} '
        'MCP{{finish_task {"task": "$TASK", "result": "ported"} }}'
    )
    spawn_wrapped(tool, "sleep 8", prompt)
    first = tool.model.await_prompt("Begin")
    assert "report_progress" in offered(first)
    last = tool.model.await_prompt("Begin", results=4)
    assert 'You are "a"' in last.results[0]
    # Claude takes up a late server's instructions only after the model's first reply.
    assert "in a cotal fleet" in json.dumps((last if tool.name == "claude" else first).body)
    assert site.call("show-task", task=task)["result"] == "ported"
    assert site.agent("a")["progress"]["text"] == "half way"
    assert "blocked" not in site.kinds("a")
    assert "Did you" not in site.cotal("logs", "a", "--text").stdout


def test_a_server_that_cannot_start_does_not_stop_the_tool(tool):
    spawn_wrapped(tool, "exit 1", "Begin")
    assert "report_progress" not in offered(tool.model.await_prompt("Begin"))
    tool.site.cotal("prompt", "a", "--wait", "Again")


def test_a_job_waits_for_permission_as_a_command_does(tool):
    site = tool.site
    site.cotal("queue", "set", "tests", "--limit", "1")
    folder = tool.spawn("a", "--trust-folder", "--queue", "tests")
    site.cotal("prompt", "a", 'Go MCP{{run_job {"command": "touch made", "queue": "tests"} }}')
    site.cotal("wait", "a", "--until", "blocked", "--until", "idle")
    activity = site.agent("a")["activity"]
    assert activity.get("kind") == "permission" and "touch made" in activity["detail"]
    assert not (folder / "made").exists()
    site.cotal("answer", "a", "allow")
    assert "succeeded" in tool.model.await_prompt("Go", results=1).results[0]
    assert (folder / "made").exists()


def test_the_agent_is_itself_beside_the_users_servers_also_after_a_crash(tool):
    site = tool.site
    add_users_servers(
        tool, cotal=[BIN / "cotal", "mcp"], other=[sys.executable, "-c", OTHER_SERVER]
    )
    task = site.call("add-task", title="Port the parser")["id"]
    folder = tool.spawn("a", "--trust-folder", "--resumes")
    site.cotal("prompt", "a", "--wait", "First MCP{{claim_task}}")
    os.kill(site.agent("a")["pid"], signal.SIGKILL)
    site.await_agent("a", restarts=1, state="running")
    finish = json.dumps({"task": task, "result": "ported"})
    site.cotal("prompt", "a", "--wait", f"Second MCP{{{{finish_task {finish} }}}}")
    last = tool.model.await_prompt("Second", results=1)
    assert len(last.turns) == 2
    assert site.call("show-task", task=task)["doneBy"] == "a"
    assert "hello" in json.dumps(last.body) and "inspect_agent" not in json.dumps(last.body)
    assert os.listdir(folder) == [".git"]


def test_a_tool_that_does_one_piece_of_work_has_our_tools_too(tool):
    tool.spawn(
        "a", "--trust-folder", "--restart", "never", args=[*HEADLESS[tool.name], "Go MCP{{who}}"]
    )
    assert 'You are "a"' in tool.model.await_prompt("Go", results=1).results[0]


def test_the_key_turns_the_server_off(tool):
    tool.spawn("a", "--trust-folder", "--no-mcp", "--prompt", "Begin")
    assert "report_progress" not in offered(tool.model.await_prompt("Begin"))


def test_a_tool_in_a_lane_sees_its_lane_and_writes_to_a_person(tool):
    lanes = ToolLanes(tool)
    mail = 'MCP{{send_message {"to": "operator", "text": "Nearly there."} }}'
    lanes.give("x", "Go MCP{{show_lane}} " + mail + commits("a"))
    assert '"branch": ' in tool.model.await_prompt("Go", results=3).results[0]
    assert tool.site.cotal("lane", "wait", "x").stdout.startswith("x: passed")
    assert "Nearly there." in tool.site.cotal("inbox").stdout


def test_the_server_starts_once_a_person_has_trusted_the_folder(tool):
    tool.start_by_hand("a")
    tool.site.cotal("prompt", "a", "--wait", "Go MCP{{who}}")
    assert 'You are "a"' in tool.model.await_prompt("Go", results=1).results[0]


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_the_users_options_for_servers_and_permissions_count_too(tool):
    other = {"mcpServers": {"other": {"command": sys.executable, "args": ["-c", OTHER_SERVER]}}}
    own = ["--strict-mcp-config", "--mcp-config", json.dumps(other)]
    rules = ["--allowedTools", "mcp__other__hello", "--disallowedTools", "mcp__cotal__add_task"]
    prompt = "Go MCP{{who}} MCP{{other/hello}}"
    tool.spawn("a", "--trust-folder", args=[prompt, "-p", *tool.asking, *own, *rules])
    last = tool.model.await_prompt("Go", results=2)
    assert 'You are "a"' in last.results[0] and "the user's own" in last.results[1]
    assert "mcp__cotal__add_task" not in offered(last)


@pytest.mark.parametrize("tool", ["opencode"], indirect=True)
def test_a_user_who_is_asked_about_everything_keeps_their_rules(tool):
    rules = '{"permission": {"*": "ask", "cotal_add_task": "deny",}} // Mine'
    tool.spawn("a", "--env", f"OPENCODE_CONFIG_CONTENT={rules}")
    tool.site.cotal("prompt", "a", "--wait", "Go MCP{{who}}")
    last = tool.model.await_prompt("Go", results=1)
    assert 'You are "a"' in last.results[0] and "cotal_add_task" not in offered(last)
