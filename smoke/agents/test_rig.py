"""The real tools work with the mock model and the settings, whatever the product adds."""

from smoke.rig.coding.tool import QUESTIONS


def test_a_pasted_prompt_reaches_the_model_and_its_commands_run(tool):
    folder = tool.start_by_hand("a", args=tool.allowing)
    prompt = "Go on: RUN{{touch one}} SAY{{Half way.}} RUN{{echo two; touch two}} HOLD"
    tool.paste("a", prompt)
    tool.model.await_hold()
    assert (folder / "one").exists()
    assert "two" in tool.model.await_prompt("Go on", results=2).results[1]
    tool.model.release()
    tool.sees("a", "End of turn 1.")
    assert tool.model.conversations() == [[prompt]]


def test_with_the_asking_arguments_a_command_waits_for_permission(tool):
    folder = tool.start_by_hand("a")
    tool.paste("a", "ASK{{touch made}}")
    tool.sees("a", QUESTIONS[tool.name])
    assert not (folder / "made").exists()
    tool.say_yes("a", QUESTIONS[tool.name])
    tool.sees("a", "End of turn 1.")
    assert (folder / "made").exists()
