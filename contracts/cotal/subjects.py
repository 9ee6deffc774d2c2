"""Subjects and headers on the broker, and which subjects a spec may grant."""

from cotal.text import quoted

SERVICE_NAME = "cotal-manager"
INBOX_ROOT = "_INBOX"
ANY_INBOX = f"{INBOX_ROOT}.>"
MAX_GRANT_BYTES = 255

PIN_HEADER = "Cotal-Pin"
"""Request: the output digest that the caller understands."""
TIMEOUT_HEADER = "Cotal-Timeout"
"""Request: the seconds that the manager may spend on it."""
PULSE_HEADER = "Cotal-Pulse"
"""Request: asks for a message with this header every `PULSE_S` until the answer."""
PULSE_S = 1.0
PARTS_HEADER = "Cotal-Parts"
"""Request: the caller can take a reply that is too long for one message in parts."""
PART_HEADER = "Cotal-Part"
"""Reply: which part this is, of how many, such as `2/9`."""
NEXT_HEADER = "Cotal-Next"
"""On each part but the last. The caller sends it back to the part's reply subject, for the next."""
WARNING_HEADER = "Cotal-Warning"
"""On a reply: the command has worked, but there is something to know. It is a JSON string."""
FORWARDED_HEADER = "Cotal-Forwarded"
"""Request: another manager has passed it on, so it is not passed on again."""
REQUESTER_HEADER = "Cotal-Requester"
"""Request: whom the history names, unless the caller's credential has a name."""
RESTARTS_HEADER = "Cotal-Restarts"
"""An agent's request: which of its lifecycle's processes asks. That one may since have died."""

DISCOVERY = f"$SRV.PING.{SERVICE_NAME}"

_ROOT = "cotal"


def command(space: str, instance: str, name: str) -> str:
    """Where one instance serves an operator's command, in the control account."""
    return f"{_ROOT}.{space}.manager.{instance}.{name}"


def agent_commands(space: str, alias: str, uid: str, name: str = ">") -> str:
    """What one lifecycle may publish to call as itself, in the agents' account."""
    return f"{_ROOT}.{space}.agent.{alias}.{uid}.{name}"


def history(space: str, instance: str) -> str:
    """Where one instance delivers its outbox, in the control account."""
    return f"{_ROOT}.{space}.history.{instance}"


def inbox(owner: str) -> str:
    return f"{INBOX_ROOT}.{owner}"


def check_grant(subject: str) -> str:
    """Refuse a malformed subject, and any that could match one of the reserved trees."""
    tokens = subject.split(".")
    if not subject.isprintable() or " " in subject or not all(tokens):
        problem = "is not a subject: use non-empty words joined by dots, without spaces"
    elif len(subject.encode()) > MAX_GRANT_BYTES:
        problem = f"is longer than {MAX_GRANT_BYTES} bytes"
    elif ">" in tokens[:-1] or any(len(t) > 1 and ("*" in t or ">" in t) for t in tokens):
        problem = "misplaces a wildcard: '*' stands for one whole word, '>' for the last ones"
    elif tokens[0] in ("*", ">"):
        problem = "would reach other agents' inboxes: start it with a plain word"
    elif tokens[0] == INBOX_ROOT:
        problem = "would reach other agents' inboxes; an agent's own is always granted"
    elif tokens[0] == _ROOT:
        problem = f"would reach other agents' commands: '{_ROOT}.' is reserved"
    elif subject.startswith("$"):
        problem = "is a system subject"
    else:
        return subject
    raise ValueError(f"{quoted(subject)} {problem}")
