"""Each real tool is prompted with tasks, and finishes them."""

import json

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.peers import add, task
from smoke.rig.processes import until


def finishing(result):
    arguments = json.dumps({"task": "$TASK", "result": result, "review": True})
    return f"MCP{{{{finish_task {arguments} }}}}"


def test_a_tool_does_a_task_and_does_it_again_when_it_is_sent_back(tool):
    site, model = tool.site, tool.model
    folder = tool.spawn("a", "--trust-folder", "--takes-tasks")
    (folder / "secret.txt").write_text("the file's own words")
    model.script("You now hold", finishing("One"))
    name = add(site, "/clear", brief=f"!touch made\nSee @secret.txt and @{folder}/secret.txt")
    until(lambda: task(site, name).get("result") == "One", patience_s=PATIENCE_S)

    claiming = f'MCP{{{{claim_task {{"task": "{name}"}} }}}}'
    model.script("Changes are wanted", claiming + finishing("Two").replace("$TASK", name))
    site.cotal("task", "return", name, "--reason", "Add tests")
    until(lambda: task(site, name).get("result") == "Two", patience_s=PATIENCE_S)
    site.cotal("wait", "a", "--until", "idle")
    ((first, second),) = model.conversations()
    assert "| /clear\n" in first and "| !touch made\n" in first and "Add tests" in second
    assert "the file's own words" not in json.dumps([request.body for request in model.requests])
    assert not (folder / "made").exists()


def test_without_mcp_the_prompt_names_a_command_that_works(tool):
    site, name = tool.site, add(tool.site)
    command = f"cotal task done {name} --result TEXT"
    tool.model.script(f"run `{command}`", f"RUN{{{{{command}}}}}")
    tool.spawn("a", "--trust-folder", "--takes-tasks", "--no-mcp", args=tool.allowing)
    until(lambda: task(site, name).get("result") == "TEXT", patience_s=PATIENCE_S)
