"""The mock model does as it is told, and reports exactly what it was sent."""

import json
import urllib.error
import urllib.request

import pytest


def ask(model, *prompts):
    """Send a conversation to Anthropic's API, unstreamed, and return the reply's text."""
    messages = [{"role": "user", "content": prompt} for prompt in prompts]
    body = json.dumps({"messages": messages, "tools": [{"name": "Bash"}]}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{model.url}/v1/messages", body) as reply:
        return json.load(reply)["content"][0]["text"]


def test_a_repeated_prompt_is_a_second_turn_and_a_repeated_request_is_not(model):
    ask(model, "<system-reminder>Be brief.", "one")
    ask(model, "other")
    ask(model, "one", "two")
    ask(model, "one", "two")
    assert ask(model, "one", "two", "two") == "End of turn 3."
    assert model.conversations() == [["one", "two", "two"], ["other"]]


def test_a_script_gives_each_matching_turn_its_next_reply(model):
    model.script("failed", "SAY{{first}}", "SAY{{later}}")
    prompts = ["It failed: SAY{{unscripted}}"] * 3
    said = [ask(model, *prompts[:count]).split()[0] for count in (1, 1, 2, 3)]
    assert said == ["first", "first", "later", "later"]


def test_a_failure_lasts_until_the_release(model):
    with pytest.raises(urllib.error.HTTPError, match="429"):
        ask(model, "FAIL{{429}}")
    model.release()
    assert ask(model, "FAIL{{429}}") == "End of turn 1."
