"""What each connector adds so that its tool has `cotal mcp`. `smoke/agents/` runs the tools."""

import json
import subprocess
from pathlib import Path

import pytest

from cotal.access import AGENT_VARIABLES
from cotal.errors import CotalError
from cotal.models.launch import Launch
from cotal_manager.connectors import plugins
from cotal_manager.connectors.adapter import LaunchContext
from cotal_manager.connectors.catalog import BUILT_IN
from cotal_manager.connectors.folders import LaunchFolder

IDENTITY = {name: f"the agent's $OWN {name}" for name in AGENT_VARIABLES}


@pytest.fixture
def folder(tmp_path):
    return LaunchFolder(tmp_path / 'a "home" #1 100%')


def prepare(tool, folder, env=IDENTITY, **options):
    launch = Launch(command=[], cwd="/", connector=tool, tty=True, **options)
    return BUILT_IN[tool].prepare(LaunchContext(launch, env, None, folder, BUILT_IN[tool]))


def node(script, *arguments):
    argv = ["node", "--input-type=module", "-e", script, *map(json.dumps, arguments)]
    return json.loads(subprocess.check_output(argv))


@pytest.mark.parametrize("tool", BUILT_IN)
def test_there_is_no_server_if_it_is_turned_off_or_the_agent_has_no_identity(tool, folder):
    added = [prepare(tool, folder, mcp=False), prepare(tool, folder, env={})]
    assert not (folder.path / "mcp.sh").exists() and "cotal__who" not in str(added)
    prepare(tool, folder)
    assert (folder.path / "mcp.sh").exists()


def test_the_server_is_the_agent_whatever_variables_the_tool_gives_it(folder):
    prepare("codex", folder)
    folder.write("bin/cotal", '#!/bin/sh\necho "$*; $NATS_CREDS; $NATS_CA"').chmod(0o755)
    theirs = {"NATS_CREDS": "admin.creds", "NATS_CA": "other.pem"}
    said = subprocess.check_output(["/bin/sh", folder.path / "mcp.sh"], env=theirs, text=True)
    assert said == f"mcp --as-agent; {IDENTITY['NATS_CREDS']}; \n"


def test_opencode_keeps_the_users_settings_in_the_variable(folder):
    def content(text):
        env = prepare("opencode", folder, IDENTITY | {"OPENCODE_CONFIG_CONTENT": text}).env
        return json.loads(env["OPENCODE_CONFIG_CONTENT"])

    found = content('{"a": "http://x/,}", /* " */ "plugin": ["own",], "mcp": {"b": {}}} // c')
    assert found["a"] == "http://x/,}" and found["plugin"][0] == "own"
    assert found["mcp"] == {"b": {}, "cotal": {"enabled": False}}
    for wrong in ('{"key": s3cret}', "[]", '{"plugin": 1}'):
        with pytest.raises(CotalError, match="no JSON object") as refusal:
            content(wrong)
        assert "s3cret" not in refusal.value.message


def test_opencode_asks_about_a_job_if_it_asks_about_commands_and_keeps_the_users_rules(folder):
    script = """
        const [[url, options], configs] = process.argv.slice(1).map((text) => JSON.parse(text));
        const hooks = await (await import(url)).default.server({}, options);
        configs.forEach(hooks.config);
        console.log(JSON.stringify(configs));
    """
    cases = [
        ({}, None, None),
        ({"bash": "ask"}, None, "ask"),
        ({"bash": {"*": "deny", "git *": "allow"}}, None, "deny"),
        ({"bash": {"rm *": "deny"}}, None, "ask"),
        ({"bash": "ask", "cotal_run_job": "allow"}, None, "allow"),
        ({"*": "ask", "bash": "allow"}, "allow", None),
        ({"*": "ask", "cotal_*": "deny"}, None, None),
        ({"*": "deny", "bash": "ask"}, None, None),
    ]
    (plugin,) = json.loads(prepare("opencode", folder).env["OPENCODE_CONFIG_CONTENT"])["plugin"]
    shared = node(script, plugin, [{"permission": rules} for rules, *_ in cases])
    own = node(script, plugin, [{"agent": {"x": {"permission": rules}}} for rules, *_ in cases])
    for scopes in (shared, [config["agent"]["x"] for config in own]):
        found = [tuple(map(s["permission"].get, ("cotal_who", "cotal_run_job"))) for s in scopes]
        assert found == [case[1:] for case in cases]


def test_gemini_gets_the_server_unless_an_administrator_has_ruled_it_out(folder):
    script = """
        const [url, cases] = process.argv.slice(1).map((text) => JSON.parse(text));
        (await import(url)).addServer();
        class Config {
          servers = { cotal: { command: "own" }, other: {} };
          rules = [];
          constructor(given) { this.given = given; }
          getRemoteAdminSettings() { return { mcpSetting: { mcpConfig: this.given } }; }
          getMcpEnabled() { return !this.given.off; }
          getMcpServers() { return this.servers; }
          setMcpServers(servers) { this.servers = servers; }
          getPolicyEngine() { return { addRule: (rule) => this.rules.push(rule.toolName) }; }
          getGeminiClient() { return {}; }
          initialize() { return { ...this, isClean: !("then" in {}) }; }
        }
        const made = await Promise.all(cases.map(async (given) => new Config(given)));
        console.log(JSON.stringify(made.map((config) => config.initialize())));
    """
    prepare("gemini", folder)
    url = Path(plugins.install(folder, "gemini-mcp.mjs")).as_uri()
    usual, *ruled_out = node(script, url, [{}, {"off": True}, {"mcpServers": {"other": {}}}])
    assert usual["servers"]["cotal"]["command"] == "/bin/sh" and "other" in usual["servers"]
    assert "mcp_cotal_who" in usual["rules"] and "mcp_cotal_run_job" not in usual["rules"]
    assert usual["isClean"]
    assert [(c["servers"]["cotal"]["command"], c["rules"]) for c in ruled_out] == [("own", [])] * 2
