"""Two different real tools share a backlog, and a person is told when one needs them."""

import contextlib
import json
import subprocess
import time
from datetime import datetime

import pytest

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.coding.tool import Tool
from smoke.rig.processes import until
from smoke.rig.site import BIN
from smoke.rig.webhook import Webhook

REASON = "The notes are still there."
SENT_BACK = "Changes are wanted"


def mcp(name, **arguments):
    return f"MCP{{{{{name} {json.dumps({'task': '$TASK', **arguments})} }}}}"


@pytest.fixture
def webhook():
    with contextlib.closing(Webhook()) as made:
        yield made


@pytest.mark.parametrize(
    ("tool", "other"),
    [("claude", "codex"), ("codex", "gemini"), ("gemini", "opencode"), ("opencode", "claude")],
    indirect=["tool"],
)
def test_work_is_done_sent_back_and_approved_while_the_manager_is_killed(tool, other, webhook):
    site, model = tool.site, tool.model

    def shown():
        return site.call("show-task", task=task)

    def eventually(condition):
        return until(condition, patience_s=PATIENCE_S)

    def open_gate_with_no_manager(gate):
        model.await_hold(gate)
        site.kill_manager()
        model.release(gate)
        until(lambda: gate not in model.holding)
        site.start()

    first_try = mcp("finish_task", result="Tidied.", review=True)
    model.script("a task, from", f"HOLD{{{{begun}}}} {first_try} HOLD{{{{busy}}}}")
    sending_back = mcp("review_task", verdict="changes-wanted", reason=REASON)
    approving = mcp("review_task", verdict="approved")
    model.script("a review of", f"HOLD{{{{reviewing}}}} {sending_back}", approving)
    second_try = mcp("finish_task", result="Removed the notes.")
    model.script(SENT_BACK, f"{mcp('claim_task')} ASK{{{{rm notes.txt}}}} {second_try}")

    add = [BIN / "cotal", "notify", "add", "phone", "--url", "-"]
    subprocess.run(add, input=webhook.url, text=True, env=site.env, check=True)
    notes = tool.spawn("author", "--trust-folder", "--takes-tasks") / "notes.txt"
    notes.write_text("Remove me.")
    task = site.call("add-task", title="Tidy up")["id"]
    model.await_hold("begun")
    Tool(other, site, model).spawn("reviewer", "--trust-folder", "--takes-tasks")

    open_gate_with_no_manager("begun")
    open_gate_with_no_manager("reviewing")
    assert "Tidied." in model.await_prompt("a review of").turns[-1]
    eventually(lambda: shown().get("keptFor") == "author")
    open_gate_with_no_manager("busy")  # The verdict has waited for the author's turn to end.
    verdict = model.await_prompt(SENT_BACK).turns[-1]
    assert REASON in verdict and "from reviewer" in verdict

    # Nothing else is asked of the fleet meanwhile, so that the notice comes by itself.
    notice = eventually(lambda: next(iter(webhook.requests), None))
    arrived_at = time.time() - (time.monotonic() - notice.at)
    question = site.agent("author")["activity"]
    assert arrived_at - datetime.fromisoformat(question["since"]).timestamp() < 2
    assert (notice.notice["agent"], notice.notice["cause"]) == ("author", "permission")
    assert "rm notes.txt" in notice.notice["detail"]

    site.kill_manager()
    site.start().cotal("answer", "author", "allow")
    eventually(lambda: "sentBack" not in shown())
    assert site.call("show-task", task=shown()["review"])["verdict"] == "approved"
    assert (shown()["result"], notes.exists()) == ("Removed the notes.", False)
    for name in ("author", "reviewer"):
        site.cotal("wait", name, "--until", "idle")
    assert [len(turns) for turns in model.conversations()] == [2, 2]
    assert {each["id"] for each in webhook.accepted()} == {notice.notice["id"]}
