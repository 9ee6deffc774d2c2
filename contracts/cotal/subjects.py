"""Subjects and headers on the broker, and which subjects a spec may grant."""

from cotal.text import quoted

SERVICE_NAME = "cotal-manager"
INBOX_ROOT = "_INBOX"
ANY_INBOX = f"{INBOX_ROOT}.>"
MAX_GRANT_BYTES = 255

PIN_HEADER = "Cotal-Pin"
"""On a request, this is the output digest that the caller understands."""
TIMEOUT_HEADER = "Cotal-Timeout"
"""On a request, this is the number of seconds that the manager may spend on it."""
PULSE_HEADER = "Cotal-Pulse"
"""On a request, this asks for a message with the same header every `PULSE_S` until the answer."""
PULSE_S = 1.0
PARTS_HEADER = "Cotal-Parts"
"""On a request, this says that the caller can take a long reply in parts."""
PART_HEADER = "Cotal-Part"
"""On a reply, this gives the part's number and the total, such as `2/9`."""
NEXT_HEADER = "Cotal-Next"
"""Each part but the last has this. The caller sends it to the part's reply subject for the next."""
WARNING_HEADER = "Cotal-Warning"
"""On a reply, this is a warning about a command that has worked, as a JSON string."""
FORWARDED_HEADER = "Cotal-Forwarded"
"""On a request, this says that a manager has forwarded it, so it is not forwarded again."""
REQUESTER_HEADER = "Cotal-Requester"
"""On a request, this is the name for the history, unless the caller's credential has one."""
RESTARTS_HEADER = "Cotal-Restarts"
"""On an agent's request, this is the sender's restart count, in case it has been replaced."""

DISCOVERY = f"$SRV.PING.{SERVICE_NAME}"

_ROOT = "cotal"


def command(space: str, instance: str, name: str) -> str:
    """Return the subject of an operator's command to one manager, in the control account."""
    return f"{_ROOT}.{space}.manager.{instance}.{name}"


def agent_commands(space: str, alias: str, uid: str, name: str = ">") -> str:
    """Return the subject on which one lifecycle calls as itself, in the agents' account."""
    return f"{_ROOT}.{space}.agent.{alias}.{uid}.{name}"


def invited_commands(space: str, actor: str, name: str) -> str:
    """Return the subject on which an invitation's credential calls, in the agents' account."""
    return f"{_ROOT}.{space}.invited.{actor}.{name}"


def history(space: str, instance: str) -> str:
    """Return the subject to which one manager delivers its outbox, in the control account."""
    return f"{_ROOT}.{space}.history.{instance}"


def history_has_grown(space: str) -> str:
    """Return the subject on which a manager says that the history has stored its delivery."""
    return f"{_ROOT}.{space}.history-has-grown"


def inbox(owner: str) -> str:
    return f"{INBOX_ROOT}.{owner}"


def check_subject(subject: str) -> str:
    """Refuse a malformed subject."""
    tokens = subject.split(".")
    if not subject.isprintable() or " " in subject or not all(tokens):
        problem = "is not a subject: use non-empty words joined by dots, without spaces"
    elif len(subject.encode()) > MAX_GRANT_BYTES:
        problem = f"is longer than {MAX_GRANT_BYTES} bytes"
    elif ">" in tokens[:-1] or any(len(t) > 1 and ("*" in t or ">" in t) for t in tokens):
        problem = "misplaces a wildcard: '*' stands for one whole word, '>' for the last ones"
    else:
        return subject
    raise ValueError(f"{quoted(subject)} {problem}")


def check_grant(subject: str) -> str:
    """Refuse a malformed subject, and any that could match one of the reserved trees."""
    tokens = check_subject(subject).split(".")
    if tokens[0] in ("*", ">"):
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
