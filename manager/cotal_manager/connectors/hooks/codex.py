"""Codex reports its states itself, but not its session, what it asks, or why a turn failed.

A hook cannot know whether a question will be shown, since a reviewer or another hook may answer it,
nor whether a failed request will be tried again. So these reports are captions, which count only
during the state that Codex itself reports.

Codex may queue several questions, and says neither which is shown nor when the next one is. Each
therefore has a caption of its own, and the keeper quotes them all.
"""

from __future__ import annotations

import json
import re
import zlib
from typing import Any

EVENTS = (
    "UserPromptSubmit", "PermissionRequest", "PreToolUse", "PostToolUse",
    "PreModelRequest", "PostModelRequest",
)  # fmt: skip
MATCHERS = {"PreToolUse": ".*request_user_input"}

_KINDS = {
    "auth": r"status:? 401|access token could not be refreshed|Missing environment variable",
    "rate-limit": r"status:? 429|(?i:usage limit|rate limit)",
}


def reports(event: dict[str, Any]) -> list[dict[str, str]]:
    name = event["hook_event_name"]
    is_subagents = event.get("agent_id") or event.get("thread_id") not in (
        None,
        event["session_id"],
    )
    turn = f"asks/{_digest(event.get('turn_id'))}"
    if name == "UserPromptSubmit":
        # Unlike `SessionStart`, this also follows a switch back to a thread that is still open.
        # A side conversation has no transcript, and cannot be resumed.
        is_resumable = event.get("transcript_path") and not is_subagents
        return [{"session": event["session_id"]}] if is_resumable else []
    if name == "PreModelRequest":  # Each call of this turn has been settled.
        return [_clear(turn)] if is_subagents else [_clear(turn), _clear("failure")]
    if name == "PostModelRequest":
        return _failure(event["error"]) if event.get("error") and not is_subagents else []
    arguments = event["tool_input"]
    subject = arguments.get("command") or json.dumps(arguments, ensure_ascii=False, sort_keys=True)
    call = f"{turn}/{_digest(subject)}"
    if name == "PostToolUse":
        return [_clear(call)]
    if name == "PermissionRequest":
        kind, text = "permission", f"approve {event['tool_name']}: {subject}"
    else:
        kind, text = "question", " ".join(map(_question, arguments["questions"]))
    return [{"state": "blocked", "id": call, "during": "blocked", "kind": kind, "msg": text}]


def _failure(error: str) -> list[dict[str, str]]:
    kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, error)), "")
    cause = {"kind": kind, "msg": error}
    final = {"state": "error", "id": "failure/final", "during": "error", **cause}
    waiting = {"state": "blocked", "id": "failure/waiting", "during": "working", **cause}
    return [final, waiting] if kind == "rate-limit" else [final]


def _question(question: dict[str, Any]) -> str:
    labels = " / ".join(option["label"] for option in question.get("options") or ())
    return f"{question['question']} ({labels})"


def _clear(record: str) -> dict[str, str]:
    return {"state": "clear", "id": record}


def _digest(value: object) -> str:
    return f"{zlib.crc32(json.dumps(value).encode()):x}"
