"""What the real Gemini CLI and opencode report, through the scripts that their adapters add."""

import json
import subprocess

import pytest

from cotal_keeper import status_reports
from smoke.agents.watching import becomes, call, session, start
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import until

both = pytest.mark.parametrize("tool", ["gemini", "opencode"], indirect=True)
gemini = pytest.mark.parametrize("tool", ["gemini"], indirect=True)
opencode = pytest.mark.parametrize("tool", ["opencode"], indirect=True)

ENTER, ESCAPE, DOWN = "\r", "\x1b", "\x1b[B"
SETTINGS = {"gemini": ".gemini/settings.json", "opencode": ".config/opencode/opencode.json"}


def prompt(tool, text):
    tool.site.cotal("prompt", "a", text)


def by_hand(tool, text):
    """Gemini can take an Enter that comes with the text for a new line, so it comes later."""
    tool.press("a", f"\x1b[200~{text}\x1b[201~")
    tool.sees("a", text)
    tool.press("a", ENTER)


def reported(tool):
    """Return the state in every report so far, however briefly it held."""
    found, _ = status_reports.scan(tool.site.home.agent_log("a").read_bytes())
    states = (each.state for each in found if isinstance(each, status_reports.Report))
    return ["idle" if state == "done" else state for state in states]


def change_settings(tool, **sections):
    path = tool.home / SETTINGS[tool.name]
    settings = json.loads(path.read_text())
    for name, section in sections.items():
        settings[name] = settings.get(name, {}) | section
    path.write_text(json.dumps(settings))


@both
def test_a_turn_is_never_idle_and_each_of_its_questions_is_shown(tool):
    folder = start(tool)
    prompt(tool, "HOLD ASK{{touch made}} ASK{{touch made}}")
    tool.model.await_hold()
    becomes(tool, "working", turns=1)
    tool.model.release()
    first = becomes(tool, "blocked", kind="permission")
    assert first["detail"].endswith(": touch made")
    tool.press("a", ENTER)
    becomes(tool, "blocked", other_than=first, detail=first["detail"])
    (folder / "made").unlink()
    assert "idle" not in reported(tool)[reported(tool).index("working") :]

    tool.press("a", ESCAPE)
    becomes(tool, "idle", turns=1)
    assert not (folder / "made").exists()

    options = [{"label": colour, "description": colour} for colour in ("Red", "Blue")]
    question = {"question": "Which colour?", "header": "Colour", "options": options}
    function = {"gemini": "ask_user", "opencode": "question"}[tool.name]
    prompt(tool, call(function, questions=[question | {"type": "choice"}]))
    becomes(tool, "blocked", kind="question", detail="Which colour?")
    tool.press("a", ENTER)
    becomes(tool, "idle", turns=2)


@both
def test_a_long_turn_with_calls_that_fail_is_idle_only_at_its_end(tool):
    start(tool, args=tool.allowing)
    steps = ["RUN{{true}} SAY{{Next.}} RUN{{false}}", call("no_such_function"), "RUN{{echo x}}"]
    prompt(tool, " ".join(steps))
    tool.sees("a", "End of turn 1.")
    becomes(tool, "idle", turns=1)
    states = reported(tool)
    assert states[states.index("working") :] == ["working", "idle"]


@both
def test_a_question_about_a_file_names_it(tool):
    change_settings(tool, **({"permission": {"edit": "ask"}} if tool.name == "opencode" else {}))
    path = str(start(tool) / "notes.txt")
    calls = {
        "gemini": call("write_file", file_path=path, content="x"),
        "opencode": call("write", filePath=path, content="x"),
    }
    prompt(tool, calls[tool.name])
    assert becomes(tool, "blocked", kind="permission")["detail"].endswith(f": {path}")


@both
def test_an_interrupted_turn_is_idle_and_no_error(tool):
    start(tool)
    prompt(tool, "SAY{{Begun.}} HOLD")
    tool.model.await_hold()
    becomes(tool, "working")
    tool.press("a", ESCAPE)
    if tool.name == "opencode":
        tool.sees("a", "again to interrupt")
        tool.press("a", ESCAPE)
    becomes(tool, "idle", turns=1)
    assert "error" not in reported(tool)


@both
def test_a_command_too_long_for_a_report_is_shown_cut_short(tool):
    start(tool)
    tool.model.script("Go", "ASK{{touch " + "日" * 3000 + "}}")
    prompt(tool, "Go")
    assert becomes(tool, "blocked", kind="permission")["detail"].endswith("日日…")


@both
def test_a_sub_agents_question_blocks_the_agent_and_its_session_is_not_reported(tool):
    start(tool)
    prompt(tool, "Hello")
    becomes(tool, "idle", turns=1)
    own = session(tool)
    delegation = {
        "gemini": call("invoke_agent", agent_name="generalist", prompt="Run the errand"),
        "opencode": call("task", subagent_type="general", description="x", prompt="Run the errand"),
    }
    ending = call("complete_task", result="Done") if tool.name == "gemini" else ""
    tool.model.script("Delegate", delegation[tool.name])
    tool.model.script("Run the errand", f"ASK{{{{touch errand}}}} HOLD {ending}")
    prompt(tool, "Delegate")
    assert "touch errand" in becomes(tool, "blocked", kind="permission")["detail"]
    tool.press("a", ENTER)
    tool.model.await_hold()
    becomes(tool, "working")
    tool.model.release()
    becomes(tool, "idle", turns=2)
    found, _ = status_reports.scan(tool.site.home.agent_log("a").read_bytes())
    assert {each.id for each in found if isinstance(each, status_reports.Session)} == {own}


@both
def test_a_refused_key_and_a_rate_limit_are_told_apart(tool):
    start(tool)
    prompt(tool, "FAIL{{401}}")
    assert "The API key is invalid." in becomes(tool, "error", kind="auth")["detail"]
    assert reported(tool)[-2:] == ["working", "error"]
    prompt(tool, "FAIL{{429}}")
    becomes(tool, "blocked", kind="rate-limit")
    tool.model.release()
    becomes(tool, "idle", turns=2)


@both
def test_the_session_follows_the_user_and_no_dialog_is_idle(tool):
    start(tool)
    prompt(tool, "First")
    becomes(tool, "idle", turns=1)
    first = session(tool)

    by_hand(tool, "/clear")
    until(lambda: tool.site.agent("a").get("sessionId") != first, patience_s=PATIENCE_S)
    becomes(tool, "idle")
    prompt(tool, "Second")
    becomes(tool, "idle", turns=2)
    second = session(tool, other_than=first)

    by_hand(tool, "/resume")
    becomes(tool, "blocked", kind="question")
    tool.sees("a", {"gemini": "First", "opencode": "A mock title"}[tool.name])
    tool.press("a", DOWN)
    tool.press("a", ENTER)
    assert session(tool, other_than=second) == first
    becomes(tool, "idle")

    tool.press("a", "!")
    becomes(tool, "blocked", detail="Shell mode is on")
    tool.press("a", ESCAPE)
    becomes(tool, "idle", turns=2)


@both
def test_it_is_not_idle_while_an_editor_has_its_terminal(tool):
    (editor := tool.site.folder / "bin/vim").write_text("#!/bin/sh\necho Editing; read line\n")
    editor.chmod(0o755)
    start(tool, "--env", "EDITOR=vim")
    tool.press("a", {"gemini": "\x07", "opencode": "\x18e"}[tool.name])
    tool.sees("a", "Editing")
    until(lambda: "activity" not in tool.site.agent("a"))
    tool.press("a", "\n")
    becomes(tool, "idle")


@both
def test_a_prompt_typed_the_moment_that_a_resumed_tool_is_idle_joins_its_conversation(tool):
    start(tool)
    prompt(tool, "First")
    becomes(tool, "idle", turns=1)
    first = session(tool)
    tool.site.cotal("signal", "a", "KILL")
    becomes(tool, "idle", turns=0)
    prompt(tool, "Second")
    becomes(tool, "idle", turns=1)
    assert (tool.model.conversations(), session(tool)) == ([["First", "Second"]], first)


@both
def test_cotal_acts_as_the_agent_in_a_shell_that_has_only_the_users_node_options(tool):
    if tool.name == "gemini":
        change_settings(tool, security={"environmentVariableRedaction": {"enabled": True}})
    task = tool.site.call("add-task", title="Claim me")["id"]
    folder = start(tool, "--env", "NODE_OPTIONS=--no-deprecation", args=tool.allowing)
    prompt(tool, "RUN{{cotal task claim --next; printenv NODE_OPTIONS > options}}")
    becomes(tool, "idle", turns=1)
    assert json.loads(tool.site.cotal("task", "show", task, "--json").stdout)["holder"] == "a"
    assert (folder / "options").read_text() == "--no-deprecation\n"


@both
@pytest.mark.parametrize("tty", [True, False])
def test_a_run_without_the_interface_finishes(tool, tty):
    arguments = {"gemini": ["-p", "Hello"], "opencode": ["run", "Hello"]}[tool.name]
    options = {
        "tty": tty,
        "emptyInput": None if tty else True,
        "trustFolder": True,
        "restart": "never",
    }
    tool.site.spawn("a", arguments, connector=tool.name, cwd=str(tool.folder("a")), **options)
    ended = until(lambda: tool.site.agent("a").get("lastExit"), patience_s=PATIENCE_S)
    assert ended["code"] == 0, tool.site.output("a")
    assert "End of turn 1." in tool.site.output("a")
    assert reported(tool) == []


@gemini
def test_the_trust_dialog_is_blocked_although_the_title_says_ready(tool):
    tool.spawn("a")
    becomes(tool, "blocked", kind="permission", detail="Do you trust the files in this folder?")
    until(lambda: session(tool))
    assert "Ready" in tool.site.output("a")
    assert "idle" not in reported(tool)
    tool.press("a", ENTER)
    becomes(tool, "idle")
    prompt(tool, "Hello")  # Gemini restarts itself after that answer, and would lose this.
    becomes(tool, "idle", turns=1)


@gemini
@pytest.mark.parametrize("chosen", [{}, {"selectedType": "gemini-api-key"}])
def test_a_login_dialog_is_blocked_on_auth(tool, chosen):
    change_settings(tool, security={"auth": chosen})
    tool.spawn("a", "--trust-folder", "--env", "GEMINI_API_KEY=")
    becomes(tool, "blocked", kind="auth")
    assert "idle" not in reported(tool)


@gemini
def test_a_dialog_about_the_folders_own_agents_is_never_idle(tool):
    (agents := tool.folder("a") / ".gemini/agents").mkdir(parents=True)
    (agents / "helper.md").write_text("---\nname: helper\ndescription: Helps\n---\nHelp.\n")
    tool.spawn("a", "--trust-folder")
    assert "new agents" in becomes(tool, "blocked", kind="question")["detail"]
    assert "idle" not in reported(tool)


@gemini
def test_trust_is_for_one_launch_and_loads_the_folders_own_hooks(tool):
    folder = tool.folder("a")
    (link := folder.with_name("link")).symlink_to(folder)
    (other_home := tool.site.folder / "other home").mkdir()
    (tool.home / ".gemini").rename(other_home / ".gemini")

    def hooks(mark):
        return {"BeforeAgent": [{"hooks": [{"type": "command", "command": f"touch {mark}"}]}]}

    users = other_home / ".gemini/settings.json"
    users.write_text(json.dumps(json.loads(users.read_text()) | {"hooks": hooks("by-user")}))
    before = users.read_text()
    (folder / ".gemini").mkdir()
    (folder / ".gemini/settings.json").write_text(json.dumps({"hooks": hooks("by-folder")}))

    start(tool, "--cwd", str(link), "--env", f"GEMINI_CLI_HOME={other_home}")
    prompt(tool, "Hello")
    becomes(tool, "idle", turns=1)
    assert {path.name for path in folder.iterdir()} == {".git", ".gemini", "by-user", "by-folder"}
    assert users.read_text() == before
    assert not list(tool.site.folder.rglob("trustedFolders.json"))


@gemini
def test_it_works_with_no_title_no_hooks_and_the_keys_of_vim(tool):
    ui = {"hideWindowTitle": True, "loadingPhrases": "off", "useAlternateBuffer": True}
    change_settings(tool, ui=ui, hooksConfig={"enabled": False}, general={"vimMode": True})
    start(tool)
    prompt(tool, "ASK{{touch made}}")
    becomes(tool, "blocked", kind="permission")
    assert session(tool)
    tool.site.cotal("answer", "a", "deny")
    becomes(tool, "idle")
    tool.press("a", ESCAPE)
    tool.sees("a", "Press 'i' for INSERT mode")
    tool.site.cotal("prompt", "a", "--wait", "--timeout", "40", "dd is text\nin two lines")
    assert tool.model.requests[-1].turns[-1] == "dd is text\nin two lines"


@gemini
def test_a_launcher_that_is_itself_a_node_program_passes_the_script_on(tool):
    launcher = tool.site.folder / "launcher.cjs"
    spawn = 'spawnSync("gemini", process.argv.slice(2), {stdio: "inherit"})'
    launcher.write_text(f'require("child_process").{spawn}')
    entry = f'[gemini]\nadapter = "gemini"\ncommand = ["node", "{launcher}"]\n'
    tool.site.home.connectors_file.write_text(entry)
    start(tool)
    assert session(tool)


@gemini
def test_where_the_script_is_not_loaded_the_title_never_says_idle(tool):
    wrapper = tool.site.folder / "bin/gemini"
    wrapper.write_text(wrapper.read_text().replace("exec ", "unset NODE_OPTIONS\nexec "))
    tool.start_by_hand("a")
    assert "activity" not in tool.site.agent("a")
    by_hand(tool, "HOLD ASK{{touch made}}")
    becomes(tool, "working")
    tool.model.release()
    becomes(tool, "blocked")
    tool.press("a", ESCAPE)
    until(lambda: "activity" not in tool.site.agent("a"))


@opencode
def test_the_users_own_plugins_and_settings_keep_working_and_no_port_is_opened(tool):
    mark = tool.site.folder / "loaded"
    config = tool.home / ".config/opencode"
    (config / "own.mjs").write_text(
        f'export default {{id: "own", tui: async () => void Bun.write("{mark}", "")}};'
    )
    (config / "tui.json").write_text('// Mine.\n{"plugin": ["./own.mjs"]}')
    before = {path: path.read_text() for path in config.iterdir()}
    content = json.dumps({"permission": {"bash": "allow"}})
    folder = start(tool, "--env", f"OPENCODE_CONFIG_CONTENT={content}")
    prompt(tool, "ASK{{touch made}}")
    becomes(tool, "idle", turns=1)
    assert mark.exists()
    assert {path.name for path in folder.iterdir()} == {".git", "made"}
    assert before == {path: path.read_text() for path in before}
    listening = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout
    assert "nats-server" in listening
    assert f"pid={tool.site.agent('a')['pid']}," not in listening


@opencode
def test_a_users_own_interface_settings_file_is_kept_and_can_name_the_plugin(tool):
    own = tool.site.folder / "tui.json"
    own.write_text(json.dumps({"plugin": ["{env:COTAL_OPENCODE_PLUGIN}"]}))
    folder = start(tool, "--env", f"OPENCODE_TUI_CONFIG={own}", args=tool.allowing)
    prompt(tool, "RUN{{printenv OPENCODE_TUI_CONFIG > path}}")
    becomes(tool, "idle", turns=1)
    assert (folder / "path").read_text() == f"{own}\n"


@opencode
def test_without_a_provider_it_is_blocked_on_auth(tool):
    content = json.dumps({"enabled_providers": []})
    tool.spawn("a", "--env", f"OPENCODE_CONFIG_CONTENT={content}")
    becomes(tool, "blocked", kind="auth")
    assert "idle" not in reported(tool)


@opencode
def test_a_question_in_a_session_that_was_left_does_not_pass_for_a_permission(tool):
    start(tool)
    prompt(tool, "HOLD ASK{{touch made}}")
    tool.model.await_hold()
    by_hand(tool, "/new")
    tool.sees("a", "Ask anything")
    becomes(tool, "working")
    tool.model.release()
    assert "touch made" in becomes(tool, "blocked", kind="question")["detail"]
