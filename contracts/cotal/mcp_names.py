"""What `cotal mcp` and the connectors that hand it to coding tools must agree on."""

SERVER = "cotal"

PING = "ping"
"""This tool is not listed, and does nothing. A hook calls it to wait until the server is up."""

UNASKED_TOOLS = (
    "who", "report_progress",
    "send_message", "check_message", "read_inbox",
    "list_tasks", "show_task", "add_task", "claim_task", "finish_task", "review_task",
    "release_task",
    "show_job", "show_lane",
)  # fmt: skip
"""A connector lets its tool call these without a question. None starts or ends a process."""

COMMAND_TOOLS = ("run_job", "cancel_job", "check_lane")
"""These are an agent's other tools. They stay under the coding tool's own permission rules."""
