"""What the history says of a coding tool's turns and questions."""

import pytest

from smoke.features.history.test_incidents import TOKEN, of_kind
from smoke.rig.processes import until


@pytest.mark.slow
def test_a_finished_turn_is_told_from_a_start_and_a_question_is_masked(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder", "--env", f"TOKEN={TOKEN}")
    site.cotal("prompt", "a", "hello", "--wait")
    until(lambda: [e for e in of_kind(site, "idle") if "cause" in e])
    site.cotal("prompt", "a", "ASK{{touch " + TOKEN + "}}")
    site.cotal("wait", "a", "--until", "blocked")
    until(lambda: any("[$TOKEN]" in event.get("detail", "") for event in of_kind(site, "blocked")))
    site.cotal("answer", "a", "deny")
    site.cotal("wait", "a", "--until", "idle")

    assert TOKEN not in site.cotal("history", "a", "--json").stdout
    # opencode can be idle twice before its first turn, as it changes to the session's screen.
    *starts, first, denied = (event.get("cause") for event in of_kind(site, "idle"))
    assert (set(starts), first) == ({None}, "finished") and denied in ("finished", "interrupted")
