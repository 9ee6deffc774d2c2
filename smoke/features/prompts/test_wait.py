"""`cotal wait` for an agent that has the key `prompt`."""

from smoke.features.prompts.puppet import Puppet


def test_an_agent_is_not_idle_for_wait_until_it_has_had_its_first_prompt(fleet):
    agent = Puppet(fleet, prompt="first")
    agent.reports("idle")
    agent.await_enter()
    early = fleet.cotal("wait", "a", "--until", "idle", "--timeout", "2", code=None)
    assert early.returncode == 3 and "first prompt" in early.stderr
    waiting = fleet.begin(fleet.client.wait("a", "idle", timeout_s=60))
    agent.reports("working", "idle")
    assert waiting.result(120).activity.turns == 1
    fleet.lose_manager()
    fleet.start()
    assert fleet.cotal("wait", "a", "--until", "idle", "--timeout", "60").stdout == "a: idle\n"
