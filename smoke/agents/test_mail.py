"""Mail, with each real tool."""

from smoke.features.mail.helpers import Correspondent
from smoke.features.mail.test_tools import (  # noqa: F401
    test_a_peers_words_begin_a_turn_and_have_no_other_effect,
    test_mail_lands_in_no_question_and_no_draft,
)


def test_a_tool_that_answers_every_message_is_stopped_until_a_person_prompts_it(tool):
    site = tool.site
    site.kill_manager()
    site.configure(mail_chain=3)
    peer = Correspondent(site.start(), "b", may_message=["a"])
    tool.model.script("ping", 'MCP{{send_message {"to": "b", "text": "pong"} }}')
    tool.spawn("a", "--trust-folder")
    peer.send("a", "ping")
    assert peer.inbox(wait_s=100) == ["pong"]
    peer.send("a", "ping")
    (notice,) = site.run(site.client.inbox(wait_s=100))
    assert "a was stopped from writing to b" in notice.text and peer.inbox() == []
    site.cotal("prompt", "a", "Answer the ping after all")
    assert peer.inbox(wait_s=100) == ["pong"]
