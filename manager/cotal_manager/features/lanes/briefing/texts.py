"""What a lane says to its coding tool."""

import re
from collections.abc import Sequence
from pathlib import Path

from cotal.models.lanes import Check
from cotal_manager.features.lanes.rows import LaneRow
from cotal_manager.features.prompts.quoting import plain, shortened, without_paths

MAX_BRIEF_BYTES = 32 * 1024
MAX_OUTPUT_BYTES = 8 * 1024
"""All failed checks share this. With the brief, it leaves a prompt well below its limit."""

_MAX_LINE = 200


def prompt(lane: LaneRow, brief_file: Path, text: str, *, briefed: bool) -> str:
    """Return the whole prompt. A session that has not had the brief gets that first."""
    if briefed:
        return f"{text}\n\nYour brief is also in the file {plain(str(brief_file))}"
    brief = plain((lane.spec.brief or "").replace("\r\n", "\n").replace("\r", "\n"))
    if shortened(brief, MAX_BRIEF_BYTES) != brief:
        brief = f"It is in the file {plain(str(brief_file))}. Read all of that first."
    checks = "".join(f"\n- {_abridged(check)}" for check in lane.spec.checks)
    parts = (
        "You are working unattended, in a git checkout of your own. Commit all of your work before "
        "you end your turn. Your commits are pushed for you.",
        checks and f"These commands must then succeed on your last commit:{checks}",
        f"This is your brief:\n\n{brief}",
        text and f"An earlier session has begun this work, in the same checkout. {text}",
    )
    return "\n\n".join(filter(None, parts))


def carry_on(fault: str | None) -> str:
    reminder = f" Before that turn, {plain(fault)}." if fault else ""
    return f"The last turn was cut short.{reminder} Carry on with the work, and commit it."


def not_committed(fault: str) -> str:
    return (
        f"The work cannot be checked: {plain(fault)}. Only commits count. Finish the work and "
        "commit it. Delete any file that is no part of it, or have git ignore that file."
    )


def checks_failed(outputs: Sequence[tuple[Check, bytes]]) -> str:
    parts = ["The last commit has failed its checks. Fix the cause, and commit again."]
    for check, output in outputs:
        ending = _ending(plain(output.decode(errors="replace")), MAX_OUTPUT_BYTES // len(outputs))
        ending = without_paths(ending)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,20}", ending))])
        printed = f"Its output:\n{fence}\n{ending}\n{fence}" if ending else "It printed nothing."
        parts.append(f"{failure(check)}. {printed}")
    return "\n\n".join(parts)


def failure(check: Check) -> str:
    return f"`{_abridged(check.command)}` failed ({check.detail})"


def one_line(text: str) -> str:
    return _abridged(" ".join(plain(text).split()))


def _abridged(text: str) -> str:
    text = plain(text)
    return text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}..."


def _ending(text: str, most_bytes: int) -> str:
    text = text.strip("\n")
    ending = shortened(text, most_bytes, keep_end=True)
    return text if ending == text else f"[The beginning is left out.]\n{ending}"
