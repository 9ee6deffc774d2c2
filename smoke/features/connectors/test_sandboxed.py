"""What a connector opens to a sandbox. A shell stands for each tool, and tries it from inside."""

import json
import os
import sys
from base64 import b64encode
from pathlib import Path

import pytest

from smoke.rig.processes import until
from smoke.rig.repos import script_at
from smoke.rig.sandboxes import SECRET, Yard

LOGINS = {
    "claude": (".claude/.credentials.json", "$CLAUDE_CONFIG_DIR/.credentials.json"),
    "codex": (".codex/auth.json", "$CODEX_HOME/auth.json"),
    "gemini": (".gemini/oauth_creds.json", "$GEMINI_CLI_HOME/.gemini/oauth_creds.json"),
    "opencode": (".local/share/opencode/auth.json", "$XDG_DATA_HOME/opencode/auth.json"),
}
CLAUDES, CLAUDES_COPY = LOGINS["claude"]


@pytest.fixture
def yard(site):
    yard = Yard(site)
    for name, (login, _) in LOGINS.items():
        script_at(site.flag("bin") / name, "#!/bin/sh\nexec sleep 3600\n")
        script_at(yard.user_home / login, json.dumps({"token": name}))
    site.env["PATH"] = f"{site.flag('bin')}:{site.env['PATH']}"
    return yard


def spawn(yard, connector="claude", name="a", **keys):
    yard.spawn(name, ["--yolo"], connector=connector, **keys)


def inside(yard, line, name="a"):
    return yard.site.cotal("exec", name, "--", "sh", "-c", line, code=None).stdout


def allowed(yard, *attempts):
    lines = [f"({line}) >/dev/null 2>&1 && echo {n}" for n, line in enumerate(attempts)]
    *numbers, last = inside(yard, "\n".join([*lines, "echo tried"])).split()
    assert last == "tried"
    return [attempts[int(number)] for number in numbers]


def refresh(path, token):
    """Return a shell line that replaces a login by a rename, as the tools do."""
    return f"""echo '{{"token": "{token}"}}' > "{path}.new" && mv "{path}.new" "{path}" """


def copy_of_login(yard):
    return Path(inside(yard, f"echo {CLAUDES_COPY}").strip())


@pytest.mark.parametrize("name", LOGINS)
def test_a_tool_has_its_own_login_and_no_other_tools(yard, name):
    spawn(yard.start(), name, readable=[yard.user_home])
    others = " ".join(f"~/{login}" for other, (login, _) in LOGINS.items() if other != name)
    assert json.loads(inside(yard, f"cat {LOGINS[name][1]} {others}")) == {"token": name}


def test_the_users_settings_are_there_but_cannot_be_changed_or_added_to(yard):
    users = yard.user_home / ".claude"
    script_at(users / "settings.json", "mine")
    script_at(users / "hooks/check.sh", "#!/bin/sh\n")
    script_at(yard.user_home / "dotfiles/review/SKILL.md", "mine")
    (users / "skills").mkdir()
    (users / "skills/review").symlink_to(yard.user_home / "dotfiles/review")
    (users / "skills/odd").symlink_to(yard.secret(yard.user_home / ".ssh/id"))
    yard.secret(users / "projects/other/session.jsonl")
    spawn(yard.start())
    script_at(users / "new", "mine").replace(users / "settings.json")
    can = [
        "grep mine $CLAUDE_CONFIG_DIR/settings.json $CLAUDE_CONFIG_DIR/skills/review/SKILL.md",
        "~/.claude/hooks/check.sh",
        "echo theirs > $CLAUDE_CONFIG_DIR/settings.json",
    ]
    written = ("settings.json", ".config.json", "hooks/check.sh", "skills/review/SKILL.md")
    cannot = [f"echo theirs > ~/.claude/{name}" for name in (*written, "../.claude.json")]
    cannot += ["cat ~/.claude/projects/other/session.jsonl", "cat ~/.claude/skills/odd"]
    assert allowed(yard, *can, *cannot) == can
    (users / "hooks").rename(users / "off")
    yard.site.cotal("restart", "a")
    assert inside(yard, "cd $CLAUDE_CONFIG_DIR; cat settings.json; ls -d hooks") == "mine"


def test_a_refreshed_login_goes_both_ways_also_under_a_new_manager(yard):
    site, users = yard.site, yard.user_home / CLAUDES
    spawn(yard.start())
    copy = copy_of_login(yard)
    inside(yard, refresh(CLAUDES_COPY, "inside"))
    until(lambda: "inside" in users.read_text())
    site.kill_manager()
    site.start()
    script_at(users.with_name("new"), '{"token": "outside"}').replace(users)
    until(lambda: "outside" in copy.read_text())
    site.cotal("stop", "a")
    until(lambda: not copy.exists())
    assert "outside" in users.read_text()


def test_a_login_that_was_refreshed_with_no_manager_outlasts_the_agent(yard):
    spawn(yard.start(), restart="never")
    copy = copy_of_login(yard)
    yard.site.lose_seats()
    copy.write_text('{"token": "inside"}')
    yard.site.start()
    until(lambda: "inside" in (yard.user_home / CLAUDES).read_text())


def test_agents_in_other_directories_share_nothing_but_the_login(yard):
    spawn(yard.start())
    (other := yard.site.flag("other")).mkdir()
    spawn(yard, name="b", cwd=str(other))
    copy = copy_of_login(yard)
    assert inside(yard, f"cat {copy} || echo hidden", "b") == "hidden\n"
    inside(yard, refresh(CLAUDES_COPY, "by-b"), "b")
    until(lambda: "by-b" in copy.read_text())


def test_a_job_that_the_agent_submits_has_no_login(yard):
    yard.start().site.cotal("queue", "set", "q", "--limit", "1")
    spawn(yard, queues=["q"])
    line = f"cat {copy_of_login(yard)} ~/{CLAUDES} > seen; echo ended >> seen"
    inside(yard, f"cotal run --queue q -- sh -c '{line}'")
    assert (yard.work / "seen").read_text() == "ended\n"


def test_the_next_launch_follows_no_link_that_the_agent_has_left(yard):
    script_at(yard.user_home / ".claude/settings.json", "mine")
    script_at(yard.user_home / ".claude/plugins/known.json", "mine")
    private = yard.secret(yard.site.flag("private") / "file")
    spawn(yard.start(), trust_folder=True)
    links = [f"ln -sf {private} {name}" for name in ("settings.json", ".claude.json", CLAUDES_COPY)]
    links += [f"rm -r plugins && ln -s {private.parent} plugins"]
    assert inside(yard, " && ".join(["cd $CLAUDE_CONFIG_DIR", *links, "echo made"])) == "made\n"
    yard.site.cotal("restart", "a")
    assert (os.listdir(private.parent), private.read_text()) == (["file"], SECRET)
    said = inside(yard, f"cat {CLAUDES_COPY} $CLAUDE_CONFIG_DIR/.claude.json")
    assert '"claude"' in said and "hasTrustDialogAccepted" in said
    assert not (yard.user_home / ".claude.json").exists()


def test_the_spec_and_the_manager_can_move_a_tools_folder_but_an_env_file_cannot(yard):
    site = yard.site
    for place in ("managers", "specs", "files"):
        script_at(site.flag(place) / "auth.json", json.dumps({"token": place}))
    site.env["CODEX_HOME"] = str(site.flag("managers"))
    env_file = script_at(yard.work / ".env", f"CODEX_HOME={site.flag('files')}\n")
    spawn(yard.start(), "codex", env_files=[str(env_file)])
    assert "managers" in inside(yard, "cat $CODEX_HOME/auth.json")
    spawn(yard, "codex", "b", env={"CODEX_HOME": str(site.flag("specs"))})
    assert "specs" in inside(yard, "cat $CODEX_HOME/auth.json", "b")
    assert yard.allowed([f"cat {site.flag('managers')}/auth.json"], "plain") == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root is refused")
def test_codex_is_not_started_where_all_its_commands_would_fail(yard):
    assert "-s danger-full-access" in yard.start().refusal([], connector="codex")


HOOKED = """#!{python}
import glob, json, os, pty, subprocess, time
plugin = glob.glob(os.environ["PATH"].split(":")[-1] + "/../plugin/.claude-plugin/*.json")[0]
hook = json.load(open(plugin))["hooks"]["SessionStart"][0]["hooks"][0]["command"]

def report(session):
    event = dict(hook_event_name="SessionStart", session_id=session)
    subprocess.run(hook, shell=True, input=json.dumps(event).encode())

report("agents")
for _ in range(os.minor(os.fstat(0).st_rdev)):
    os.openpty()
if pty.fork()[0] == 0:
    report("copys")
    os._exit(os.fstat(0).st_rdev != os.stat("/dev/console").st_rdev)
print("the copy's status is", os.wait()[1], flush=True)
time.sleep(3600)
"""


def test_a_copy_of_the_tool_reports_nothing_though_its_terminal_has_the_agents_number(yard):
    script_at(yard.site.flag("bin") / "claude", HOOKED.format(python=sys.executable))
    spawn(yard.start(), tty=True)
    until(lambda: "the copy's status is 0" in yard.site.screen("a"))
    assert b64encode(b"copys").decode() not in yard.site.output("a")
    yard.site.await_agent("a", sessionId="agents")


OWN = """[own]
command = "claude"
writable = ["~/.own/state"]
readable = ["~/.own/state/hooks.json", "~/.own/state/plugins", "~/.absent"]
"""


def test_a_connector_of_the_users_names_its_own_paths(yard):
    yard.start().site.home.connectors_file.write_text(OWN)
    spawn(yard, "own")
    can = ["touch ~/.own/state/session", "grep {} ~/.own/state/hooks.json"]
    cannot = ["echo > ~/.own/state/hooks.json", "touch ~/.own/state/plugins/x", f"cat ~/{CLAUDES}"]
    assert allowed(yard, *can, *cannot) == can
    assert (yard.user_home / ".own/state").stat().st_mode & 0o777 == 0o700
    assert not (yard.user_home / ".absent").exists()


def test_the_paths_of_a_fleet_files_connector_are_relative_to_the_file(yard):
    connectors = {"own": {"command": ["claude"], "writable": ["state"]}}
    agents = {"a": {"connector": "own", "cwd": "work", "sandbox": True}}
    fleet = {"apiVersion": "cotal/v1", "kind": "Fleet", "connectors": connectors, "agents": agents}
    yard.site.flag("fleet.yaml").write_text(json.dumps(fleet))
    yard.start().site.cotal("apply", "-f", "fleet.yaml")
    assert allowed(yard, "touch ../state/session", "touch ../other") == ["touch ../state/session"]


def test_a_connectors_path_is_not_made_through_a_link_of_the_agents(yard):
    yard.start().site.home.connectors_file.write_text(OWN)
    (yard.user_home / ".own/state").mkdir(parents=True)
    (yard.user_home / ".own/state/plugins").symlink_to(yard.site.flag("elsewhere"))
    assert "the agent can change the link" in yard.refusal([], connector="own")
    assert not yard.site.flag("elsewhere").exists()
