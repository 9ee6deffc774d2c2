"""Commands about a fleet file: apply, scale and its schema."""

import itertools
import json
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from cotal import commands, paths
from cotal.commands import ROLLOUT_TIMEOUT_S
from cotal.models.fleet import (
    MAX_AGENTS,
    Action,
    Applied,
    ApplyInput,
    Fleet,
    ScaleInput,
)
from cotal.models.streams import StreamChange
from cotal_cli import agent_names, stdin
from cotal_cli.commands.setup import stop_time
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, argument, option, warn
from cotal_cli.launch_flags import warn_if_home_is_open
from cotal_cli.progress import showing_readiness, warn_if_interrupted

Prune = Annotated[
    bool, option("--prune", "Remove this fleet file's agents that it no longer lists.")
]

_SIGNS = {
    Action.CREATE: "+",
    Action.REPLACE: "~",
    Action.UPDATE: "~",
    Action.STOP: "-",
    Action.REMOVE: "-",
    Action.KEEP: "?",
    Action.UNCHANGED: "=",
}


def load(cli: Invocation, file: Path) -> Fleet:
    from cotal.manifest import load  # Only these commands pay for importing the YAML parser.

    if not file.is_absolute() and (link := paths.moved_link()):
        warn(
            f"this shell is still in {Path.cwd()}, though {link} now leads elsewhere; "
            f"to apply the release that is there, run `cd {link}` first"
        )
    with stdin.interruptible():
        return load.load(file, cli.client.search_path)


async def apply(
    cli: Invocation,
    file: Annotated[Path, option("--file -f FILE", "The fleet file, or - for stdin.")],
    dry_run: Annotated[bool, option("--dry-run", "Only print what would change.")] = False,
    prune: Prune = False,
    adopt: Annotated[
        bool, option("--adopt", "Take over agents that `spawn` or another file made.")
    ] = False,
) -> None:
    """Start, update and stop agents to match a fleet file.

    It prints what will change, then waits until the agents are ready, by default for up to an hour.

    Examples:
      cotal apply -f fleet.yaml --dry-run
      cotal apply -f fleet.yaml --prune
    """
    applied = await apply_and_report(
        cli, ApplyInput(fleet=load(cli, file), dry_run=dry_run, prune=prune, adopt=adopt)
    )
    cli.show(applied.document(), lambda: None)


async def apply_and_report(cli: Invocation, request: ApplyInput) -> Applied:
    """Apply a fleet. Without --json, print the changes before it and the outcome after it."""
    groups = [group for group in request.fleet.groups if group.aliases]
    stops = {group.name: stop_time.Stop(group.launch.grace_ms, group.after) for group in groups}
    stop_time.warn_if_too_long(cli, stops)
    for group in groups:
        warn_if_home_is_open(group.name, vars(group.launch))
    send = partial(cli.client.apply, request.fleet, prune=request.prune, adopt=request.adopt)
    if request.dry_run or not cli.as_json:
        planned = await send(dry_run=True, timeout_s=cli.timeout_s)
        if not cli.as_json:
            _print_changes(planned)
        if request.dry_run:
            return planned
    applied = await _roll_out(cli, send)
    if not cli.as_json:
        named = [
            c for c in applied.changes if c.action not in (Action.STOP, Action.REMOVE, Action.KEEP)
        ]
        stopped = sum(change.stopped for change in named)
        print(f"{len(named) - stopped} ready" + (f", {stopped} stopped" if stopped else ""))
    return applied


async def scale(
    cli: Invocation,
    name: Annotated[
        str,
        argument(
            "NAME",
            "An agent that has `replicas` in its fleet file.",
            autocompletion=agent_names.complete,
        ),
    ],
    replicas: Annotated[int, argument("N", "How many replicas should run.", min=0, max=MAX_AGENTS)],
) -> None:
    """Change how many replicas of an agent run.

    The next `cotal apply` restores the number in the fleet file.

    Example:
      cotal scale worker 4
    """
    request = ScaleInput(name=name, replicas=replicas)
    scaled = await _roll_out(cli, partial(cli.client.call, commands.SCALE, request))
    cli.show(scaled.document(), lambda: _print_changes(scaled))


async def schema(cli: Invocation) -> None:
    """Print the JSON Schema of a fleet file, for editors."""
    from cotal.manifest.format import json_schema

    print(json.dumps(json_schema(), indent=2))


async def _roll_out(cli: Invocation, send: Callable[..., Awaitable[Applied]]) -> Applied:
    timeout_s = cli.given_timeout_s or ROLLOUT_TIMEOUT_S
    with warn_if_interrupted(), showing_readiness() as show:
        return await send(timeout_s=timeout_s, on_progress=show)


def _stream_row(change: StreamChange) -> tuple[str, str, str]:
    action = Action(change.action)
    remark = "; ".join(filter(None, (", ".join(change.fields), change.note)))
    if action is Action.KEEP:
        remark = f"not in the file; `cotal {change.kind} rm {change.name}` deletes it"
    return f"{_SIGNS[action]} {action}", f"{change.kind} {change.name}", remark


def _print_changes(applied: Applied) -> None:
    """Print the changes. Replicas with the same change share a line."""
    changes = applied.changes
    rows = [_stream_row(change) for change in applied.streams or ()]
    for _, alike in itertools.groupby(changes, lambda c: (c.group, c.action, c.fields, c.stopped)):
        first, *rest = alike
        names = ", ".join(change.name for change in (first, *rest))
        if len(rest) > 2:
            names = f"{first.name} ... {rest[-1].name} ({len(rest) + 1})"
        remarks = [
            ", ".join(first.fields),
            "it had failed" if first.action is Action.REPLACE and not first.fields else "",
            "stays stopped" if first.stopped and first.action is not Action.REMOVE else "",
            "not in the file; --prune removes it" if first.action is Action.KEEP else "",
        ]
        rows.append(
            (f"{_SIGNS[first.action]} {first.action}", names, "; ".join(filter(None, remarks)))
        )
    render.table(rows or [("nothing to change",)])
    sys.stdout.flush()
