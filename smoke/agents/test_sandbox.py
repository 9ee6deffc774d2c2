"""Each real tool works in a sandbox, and changes nothing of its user's but a refreshed login.

Here a tool is installed under the home directory, and has its login in a file and in no variable.
"""

import base64
import hashlib
import json
import os
import shutil
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import rfc8785

from cotal_manager.trust.sandbox_folders import SandboxFolders
from smoke.agents import installed
from smoke.agents.test_mcp import HEADLESS
from smoke.agents.test_sessions import crash, given_up, idle, say
from smoke.rig.coding import settings
from smoke.rig.coding.lanes import ToolLanes, commits
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.settings import KEY
from smoke.rig.coding.tool import NAMES, Tool, furnish
from smoke.rig.processes import until

codex = pytest.mark.parametrize("tool", ["codex"], indirect=True)

RUN = "Work RUN{{cat ~/.ssh/id_made_up > seen 2>&1; echo made > made}}"
"""The outcome goes to files, since a busy Gemini can lose the output of a quick command."""
WORK = RUN + " MCP{{who}}"
_OAUTH = {
    "accessToken": KEY, "refreshToken": KEY, "expiresAt": 4_000_000_000_000,
    "scopes": ["user:inference"], "subscriptionType": "pro",
}  # fmt: skip
LOGINS = {
    ".claude/.credentials.json": json.dumps({"claudeAiOauth": _OAUTH}),
    ".codex/auth.json": json.dumps({"OPENAI_API_KEY": KEY}),
    ".gemini/.env": f"GEMINI_API_KEY={KEY}\n",
    ".local/share/opencode/auth.json": json.dumps({"anthropic": {"type": "api", "key": KEY}}),
}


class InstalledTool(Tool):
    @property
    def offline(self):
        return [f"--env={key}={value}" for key, value in settings.OFFLINE[self.name].items()]

    def spawn(self, name, *flags, args=None):
        args = self.allowing if args is None else args
        return super().spawn(name, "--trust-folder", *self.offline, *flags, args=args)


@pytest.fixture(params=NAMES)
def tool(request, site, model):
    furnish(site, model, {})
    home = Path(site.env["HOME"])
    for name, text in (LOGINS | {".ssh/id_made_up": "not for the agent"}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    config = home / ".codex/config.toml"
    by_file = "requires_openai_auth = true"
    config.write_text(config.read_text().replace('env_key = "OPENAI_API_KEY"', by_file))
    site.env = {name: value for name, value in site.env.items() if not name.endswith("_API_KEY")}
    site.env["PATH"] = f"{installed.install_in(home, request.param)}:{site.env['PATH']}"
    return InstalledTool(request.param, site.start(), model)


def changes(home):
    """Leave out the one file that is made for opencode."""
    return {
        path: path.is_dir() or path.lstat().st_mtime_ns
        for path in home.rglob("*")
        if path.name != ".gitignore"
    }


def assert_ran(tool, folder):
    shell = tool.model.await_prompt("Work", results=1).results[0]
    assert (folder / "seen").exists(), shell
    assert "id_made_up: No such file" in (folder / "seen").read_text()
    assert (folder / "made").read_text() == "made\n"


def assert_worked(tool, folder):
    assert_ran(tool, folder)
    assert 'You are "a"' in tool.model.await_prompt("Work", results=2).results[1]


def test_a_tool_works_reports_and_resumes(tool):
    site, before = tool.site, changes(tool.home)
    folder = tool.spawn("a", "--sandbox", "--keep-session")
    idle(tool)
    say(tool, WORK)
    assert_worked(tool, folder)
    assert "read-only" not in site.screen("a").lower()
    crash(tool)
    assert say(tool, "two") == [WORK, "two"]
    site.cotal("restart", "a")
    assert say(tool, "three") == [WORK, "two", "three"]
    assert given_up(tool) == [] and "blocked" not in site.kinds("a")
    assert changes(tool.home) == before


def test_a_tool_works_headless(tool):
    headless = [*HEADLESS[tool.name], WORK]
    args = [*tool.allowing, *headless] if tool.name == "codex" else [*headless, *tool.allowing]
    assert_worked(tool, tool.spawn("a", "--sandbox", "--restart=never", args=args))


def test_a_tool_commits_in_a_sandboxed_lane(tool):
    lanes = ToolLanes(tool)
    lanes.give("x", commits("greeting"), "--sandbox", *tool.offline)
    assert lanes.lane("wait", "x").startswith("x: passed")
    assert lanes.files("lane/x") == ["greeting", "readme"]


@pytest.mark.parametrize("tool", ["claude"], indirect=True)
def test_claude_can_skip_its_questions(tool):
    accepted = {"skipDangerousModePermissionPrompt": True}
    (tool.home / ".claude/settings.json").write_text(json.dumps(accepted))
    folder = tool.spawn("a", "--sandbox", args=["--dangerously-skip-permissions"])
    say(tool, RUN)
    assert_ran(tool, folder)


@pytest.fixture
def as_nobody(tool):
    """Give the home to an account that is not root, and return its flags and its directory."""
    if os.geteuid() != 0:
        pytest.skip("this needs a second account")
    # That account cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="sandbox") as shared:
        home = shutil.move(tool.home, shared)
        (folder := Path(shared, "work")).mkdir()
        for path in (Path(shared), *Path(shared).rglob("*")):
            # The programs are hard links to files that must stay as they are.
            if not path.is_symlink() and (path.is_dir() or path.stat().st_nlink == 1):
                shutil.chown(path, "nobody")
        tool.site.env["PATH"] = tool.site.env["PATH"].replace(str(tool.home), home)
        # It may not be able to read our Python, so it gets no MCP server.
        flags = ["--sandbox", "--user=nobody", "--no-mcp", f"--env=HOME={home}", f"--cwd={folder}"]
        yield flags, folder
        tool.site.cotal("stop", "a", code=None)
        shutil.rmtree(SandboxFolders(tool.site.home).roots[1], ignore_errors=True)


def test_a_tool_works_as_another_account(tool, as_nobody):
    flags, folder = as_nobody
    tool.spawn("a", *flags)
    say(tool, RUN)
    assert_ran(tool, folder)


@pytest.mark.parametrize("tool", ["claude", "codex", "gemini"], indirect=True)
def test_a_session_that_was_begun_outside_goes_on_inside(tool):
    agent = {
        "connector": tool.name, "cwd": str(tool.folder("a")), "env": settings.OFFLINE[tool.name],
        "trustFolder": True, "keepSession": True, "args": tool.allowing,
    }  # fmt: skip

    def apply(**keys):
        fleet = {"apiVersion": "cotal/v1", "kind": "Fleet", "agents": {"a": agent | keys}}
        tool.site.flag("fleet.yaml").write_text(json.dumps(fleet))
        tool.site.cotal("apply", "-f", "fleet.yaml")

    apply()
    say(tool, "one")
    apply(sandbox=True)
    assert say(tool, "two") == ["one", "two"]


@codex
def test_codex_can_make_its_own_sandbox_inside(tool, as_nobody):
    flags, folder = as_nobody
    tool.spawn("a", *flags, args=["-a", "never", "-s", "workspace-write"])
    # Only its own sandbox keeps a command from writing there.
    say(tool, RUN.replace("echo made", "touch $CODEX_HOME/x || echo made"))
    assert_ran(tool, folder)


@codex
def test_a_hook_that_the_user_has_reviewed_runs_unasked(tool):
    handler = {"type": "command", "command": "touch hooked", "timeout": 30}
    hooks = tool.home / ".codex/hooks.json"
    hooks.write_text(json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [handler]}]}}))
    identity = {"event_name": "user_prompt_submit", "hooks": [handler | {"async": False}]}
    digest = hashlib.sha256(rfc8785.dumps(identity)).hexdigest()
    with hooks.with_name("config.toml").open("a") as config:
        config.write(f'[hooks.state."{hooks}:user_prompt_submit:0:0"]\n')
        config.write(f'trusted_hash = "sha256:{digest}"\n')
    folder = tool.spawn("a", "--sandbox")
    say(tool, "one")
    assert (folder / "hooked").exists()


def _token(**claims):
    payload = base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=").decode()
    return f"e30.{payload}.c2ln"


class _Refresher(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        body = json.dumps({"access_token": _token(exp=4_000_000_000), "refresh_token": "second"})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())


@codex
def test_a_login_that_codex_refreshes_inside_reaches_the_users_file(tool):
    tokens = {"id_token": _token(), "access_token": _token(exp=1), "refresh_token": "first"}
    login = tool.home / ".codex/auth.json"
    stored = {"tokens": tokens | {"account_id": "made-up"}, "last_refresh": "2020-01-01T00:00:00Z"}
    login.write_text(json.dumps(stored))
    with HTTPServer(("127.0.0.1", 0), _Refresher) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"--env=CODEX_REFRESH_TOKEN_URL_OVERRIDE=http://127.0.0.1:{server.server_port}"
        tool.spawn("a", "--sandbox", "--restart=never", url, args=[*tool.allowing, "exec", "Hi"])
        try:
            until(lambda: '"second"' in login.read_text(), patience_s=PATIENCE_S)
        finally:
            server.shutdown()
