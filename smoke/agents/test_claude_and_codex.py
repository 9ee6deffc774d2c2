"""What the real Claude Code and Codex report, by themselves and through their adapters' hooks."""

import json

import pytest

from smoke.agents.watching import becomes, call, session, start
from smoke.rig.coding import steering
from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.tool import QUESTIONS, TRUST_DIALOGS
from smoke.rig.processes import until

both = pytest.mark.parametrize("tool", ["claude", "codex"], indirect=True)
claude = pytest.mark.parametrize("tool", ["claude"], indirect=True)
codex = pytest.mark.parametrize("tool", ["codex"], indirect=True)

ENTER, ESCAPE = "\r", "\x1b"
FEW_RETRIES = {
    "claude": ["--settings", '{"env": {"CLAUDE_CODE_MAX_RETRIES": "1"}}'],
    "codex": ["-c", "model_providers.mock.stream_max_retries=1"],
}


def answer(tool, question, key):
    """Press the key at this question. Claude ignores keys for a moment, so it is repeated."""

    def has_closed():
        return tool.site.agent("a")["activity"]["id"] != question["id"]

    for _ in range(10):
        tool.press("a", key)
        try:
            return until(has_closed, patience_s=5)
        except AssertionError:
            continue
    raise AssertionError(f"the question stays open:\n{tool.site.screen('a')}")


def take_turn(tool, prompt):
    before = tool.site.agent("a")["activity"]
    tool.paste("a", prompt)
    tool.model.await_prompt(prompt)
    becomes(tool, "idle", other_than=before)


@both
def test_the_activity_follows_a_new_folder_a_turn_and_its_questions(tool):
    folder = tool.spawn("a")
    becomes(tool, "blocked", kind="permission", detail="trust this folder")
    tool.say_yes("a", TRUST_DIALOGS[tool.name])
    becomes(tool, "idle")
    tool.paste("a", "HOLD ASK{{touch 'é x'}} ASK{{touch 'é x'}} ASK{{touch last}}")
    tool.model.await_hold()
    becomes(tool, "working")
    tool.model.release()
    question = None
    for command, key in (("touch 'é x'", ENTER), ("touch 'é x'", ENTER), ("touch last", ESCAPE)):
        question = becomes(tool, "blocked", other_than=question)
        assert (question["kind"], question["detail"]) == ("permission", f"approve Bash: {command}")
        answer(tool, question, key)
    becomes(tool, "idle", turns=1)
    assert (folder / "é x").exists() and not (folder / "last").exists()


@codex
def test_queued_questions_are_all_quoted_and_each_takes_an_answer(tool, monkeypatch):
    commands = {"touch one", "touch two", "touch three"}
    calls = [steering.Run(command, escalated=True) for command in commands]
    monkeypatch.setattr(steering, "replies", lambda *_: [calls, [steering.Say("Done.")]])
    folder = start(tool)
    tool.paste("a", "Do three things at once")
    until(lambda: becomes(tool, "blocked")["detail"].startswith("one of 3"), patience_s=PATIENCE_S)
    for _ in commands:
        question = becomes(tool, "blocked")
        assert all(command in question["detail"] for command in commands)
        tool.site.cotal("answer", "a", "allow", "--question", question["id"])
    becomes(tool, "idle")
    assert all((folder / command.split()[1]).exists() for command in commands)


@both
def test_a_question_to_the_user_is_quoted(tool):
    start(tool)
    options = [{"label": label, "description": "A colour"} for label in ("red", "blue")]
    asked = {"question": "Which colour?", "header": "Colour", "options": options}
    if tool.name == "claude":
        tool.paste("a", call("AskUserQuestion", questions=[asked | {"multiSelect": False}]))
    else:
        tool.paste("a", "/plan")
        tool.sees("a", "Plan mode")
        tool.paste("a", call("request_user_input", questions=[asked | {"id": "colour"}]))
    question = becomes(tool, "blocked", kind="question")
    assert "Which colour? (red" in question["detail"]
    answer(tool, question, ESCAPE)
    becomes(tool, "idle")


@both
@pytest.mark.parametrize(("status", "kind"), [(429, "rate-limit"), (401, "auth"), (400, None)])
def test_a_failed_turn_says_why_until_the_next_one(tool, status, kind):
    start(tool, args=FEW_RETRIES[tool.name])
    tool.paste("a", f"FAIL{{{{{status}}}}}")
    state = "blocked" if (tool.name, kind) == ("claude", "auth") else "error"
    failure = becomes(tool, state, **{"kind": kind} if kind else {})
    assert str(status) in failure["detail"] and failure.get("kind") == kind
    tool.paste("a", "Try again HOLD{{next}}")
    becomes(tool, "working")
    tool.model.release()
    tool.model.release("next")
    becomes(tool, "idle")


@codex
def test_the_wait_after_a_429_is_blocked_and_ends_by_itself(tool):
    start(tool)
    tool.paste("a", "FAIL{{429}} HOLD{{reply}}")
    becomes(tool, "blocked", kind="rate-limit")
    tool.model.release()
    tool.model.await_hold("reply")
    becomes(tool, "working", turns=1)


@codex
def test_a_question_that_the_users_hook_settles_never_shows(tool):
    decision = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    allow = f"grep -q settled && echo '{json.dumps({'hookSpecificOutput': decision})}'; exit 0"
    hooks = {"PermissionRequest": [{"hooks": [{"type": "command", "command": allow}]}]}
    (tool.home / ".codex/hooks.json").write_text(json.dumps({"hooks": hooks}))
    folder = start(tool, args=[*tool.asking, "--dangerously-bypass-hook-trust"])
    tool.paste("a", "ASK{{touch settled}} ASK{{touch asked}}")
    tool.sees("a", QUESTIONS["codex"])
    assert becomes(tool, "blocked")["detail"] == "approve Bash: touch asked"
    assert (folder / "settled").exists()


@both
def test_the_session_follows_clear_and_resume_but_not_a_copy_that_the_agent_runs(tool):
    start(tool, args=tool.allowing)
    nested = (
        tool.site.folder / {"claude": "bin/claude -p Hi", "codex": "bin/codex exec Hi"}[tool.name]
    )
    tool.paste("a", f"HOLD RUN{{{{{nested} </dev/null}}}}")
    first = session(tool)
    tool.model.release()
    assert "End of turn 1." in tool.model.await_prompt("HOLD", results=1).results[0]
    becomes(tool, "idle")
    assert session(tool) == first

    tool.paste("a", "/clear")
    until(lambda: "End of turn" not in tool.site.screen("a"), patience_s=PATIENCE_S)
    if tool.name == "codex":  # It runs no hook until a prompt comes.
        take_turn(tool, "In the second session")
    second = session(tool, other_than=first)
    becomes(tool, "idle")
    tool.paste("a", f"/resume {first}")
    tool.sees("a", "HOLD")
    if tool.name == "codex":
        take_turn(tool, "In the first session again")
    assert session(tool, other_than=second) == first


@claude
@pytest.mark.parametrize(
    ("unset", "dialog"),
    [
        ("hasCompletedOnboarding", "Choose the text style"),
        ("customApiKeyResponses", "use this API"),
    ],
)
def test_a_dialog_that_claude_does_not_report_is_not_idle(tool, unset, dialog):
    path = tool.home / ".claude.json"
    path.write_text(
        json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != unset})
    )
    tool.spawn("a", "--trust-folder")
    tool.sees("a", dialog)
    assert "activity" not in tool.site.agent("a")


@codex
def test_the_login_dialog_of_codex_is_not_idle(tool):
    tool.spawn("a", "--trust-folder", args=["-c", 'model_provider="openai"'])
    tool.sees("a", "Sign in with ChatGPT")
    assert "activity" not in tool.site.agent("a")
