"""Run hooks, which Claude Code and Codex configure in the same form."""

import json
import os
import subprocess


def run(configured, event, session, **fields):
    payload = {"hook_event_name": event, "session_id": session, "cwd": os.getcwd(), **fields}
    payload["transcript_path"] = f"/transcripts/{session}.jsonl"
    for group in configured.get(event, []):
        for hook in (hook for hook in group["hooks"] if "command" in hook):
            subprocess.run(
                hook["command"], shell=True, input=json.dumps(payload), text=True, check=True
            )
