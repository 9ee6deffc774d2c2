"""Start a real tool as the agent `a`, and wait for what it reports."""

import json

from smoke.rig.coding.model import PATIENCE_S
from smoke.rig.processes import until


def call(function, **arguments):
    return f"CALL{{{{{function} {json.dumps(arguments)} }}}}"


def becomes(tool, state, other_than=None, name="a", **wanted):
    """Wait for this activity, and return it."""

    def matching():
        activity = tool.site.agent(name).get("activity", {})
        is_new = other_than is None or activity.get("id") != other_than["id"]
        return is_new and {"state": state, **wanted}.items() <= activity.items() and activity

    try:
        return until(matching, patience_s=PATIENCE_S)
    except AssertionError:
        found = f"{tool.site.agent(name).get('activity')}\n{tool.site.screen(name)}"
        raise AssertionError(f"it never became {state} {wanted}, but is {found}") from None


def session(tool, other_than=None):
    def current():
        found = tool.site.agent("a").get("sessionId")
        return found != other_than and found

    return until(current, "another session is reported", PATIENCE_S)


def start(tool, *flags, args=None, name="a"):
    folder = tool.spawn(name, "--trust-folder", *flags, args=args)
    becomes(tool, "idle", name=name)
    return folder
