"""Run one command in a sandbox of its own, for a caller that has threads and so must not fork.

The caller runs the program that `wrapped` returns. That exits as the command does, and whatever
ends it ends the sandbox too. Only the keeper has cgroups, so the command's limits are sampled.
"""

import json
import os
import select
import sys
from dataclasses import replace

from cotal.text import format_size
from cotal_keeper import libc, limits, procfs, usage
from cotal_keeper.protocol import Limits, ProcessConfig, Refused
from cotal_keeper.sandbox import entry, holder

REFUSED = 125
"""With this exit code, the command has not run, and the last line of standard error says why."""

_CONFIG = "COTAL_ONCE"
_PREFIX = "COTAL_ONCE_"


def wrapped(program: ProcessConfig, *, is_trial: bool = False) -> ProcessConfig:
    """Return what to run for a sandboxed program. A trial only checks that it could start."""
    # The wrapper is not confined, so the agent's directory and variables must not touch it.
    env = {_PREFIX + name: value for name, value in program.env.items()}
    frame = replace(program, argv=[], env={}, tty=False, sockets=None).frame()
    env[_CONFIG] = json.dumps(frame | {"is_trial": is_trial})
    env |= {name: os.environ[name] for name in ("HOME", "PYTHONPATH") if name in os.environ}
    return ProcessConfig([sys.executable, "-P", "-m", __name__, *program.argv], "/", env)


def main() -> int:
    frame = json.loads(os.environ[_CONFIG])
    env = {k.removeprefix(_PREFIX): v for k, v in os.environ.items() if k.startswith(_PREFIX)}
    program = ProcessConfig.parse(frame | {"argv": sys.argv[1:], "env": env})
    mark = procfs.mark_for(0, os.urandom(16).hex())
    libc.become_subreaper()
    try:
        sandbox = holder.start(program, mark, None, lasts=False)
        start = entry.Start((0, 1, 2), mark, is_trial=frame["is_trial"])
        pid = entry.spawn(sandbox, program, start)
    except Refused as refusal:
        print(refusal, file=sys.stderr)
        return REFUSED
    if excess := _watch(pid, start.mark, limits.for_commands(program.limits, ["pids"])):
        holder.end(sandbox)
        print(f"it was killed for {excess}", file=sys.stderr)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    holder.end(sandbox)
    os.wait()  # Bubblewrap exits once nothing is left inside.
    return status if status >= 0 else 128 - status


def _watch(pid: int, mark: int, most: Limits | None) -> str | None:
    """Return how the command has passed a limit, or None if it has none or has ended."""
    ended = libc.pidfd_open(pid)
    while most and not select.select([ended], [], [], usage.CHECKED_EVERY_S)[0]:
        tree = usage.measure({mark: None}).get(mark, usage.TreeUsage())
        if most.processes and len(tree.resident) > most.processes:
            return f"having more than {most.processes} processes"
        if most.memory_bytes and tree.memory_bytes() > most.memory_bytes:
            return f"using more than {format_size(most.memory_bytes)} of memory"
    return None


if __name__ == "__main__":
    sys.exit(main())
