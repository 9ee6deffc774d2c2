"""Claude Code reports its states and questions itself, but not its session or a rate limit.

It reports as it draws, so it says nothing of a turn that is over before the next frame.
"""

from __future__ import annotations

from typing import Any

EVENTS = ("SessionStart", "Stop", "StopFailure")


def reports(event: dict[str, Any]) -> list[dict[str, str]]:
    if event.get("agent_id"):  # This is a sub-agent's event.
        return []
    if event["hook_event_name"] == "SessionStart":
        return [{"session": event["session_id"]}]
    if event["hook_event_name"] == "Stop":
        # If it has reported the turn, it is still working now, and this changes nothing.
        unreported = {"id": "turn", "during": "idle", "state": "working"}
        return [unreported, {"id": "turn", "state": "clear"}]
    if event.get("error") == "rate_limit":
        caption = {
            "id": "failure",
            "during": "error",
            "msg": event.get("last_assistant_message", ""),
        }
        return [{"state": "error", "kind": "rate-limit", **caption}]
    return []
