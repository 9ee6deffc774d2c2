"""Turn an agent's limits into the kernel's settings, and the kernel's counters into words."""

from collections.abc import Collection, Mapping

from cotal.text import format_size
from cotal_keeper.delegation import CONTROLLERS
from cotal_keeper.protocol import CgroupSupport, Limits, ProcessExit

_MIB = 1024 * 1024
_LEAST_MARGIN_BYTES = 64 * _MIB
_CPU_PERIOD_US = 100_000
_KILLED_IN_A_SHELL = 137
_COMMANDS_MEMORY_BYTES, _COMMANDS_CORES, _COMMANDS_PROCESSES = 1024 * _MIB, 1, 256


def kernel_limit_bytes(ceiling_bytes: int) -> int:
    """Return where the kernel kills. The margin leaves room for the graceful stop."""
    return ceiling_bytes + max(ceiling_bytes // 4, _LEAST_MARGIN_BYTES)


def for_commands(limits: Limits | None, controllers: Collection[str]) -> Limits | None:
    """Return the limits of an agent's probe or cleanup command, or None if the agent has none.

    They are the agent's own, but never so tight that an ordinary shell line could not succeed.
    A host that has lost its cgroups must still be able to clean up after the agent.
    """
    if limits is None or limits == Limits():
        return None
    cores = limits.cores if "cpu" in controllers else None
    processes = limits.processes if "pids" in controllers else None
    return Limits(
        limits.memory_bytes and max(limits.memory_bytes, _COMMANDS_MEMORY_BYTES),
        cores and max(cores, _COMMANDS_CORES),
        processes and max(processes, _COMMANDS_PROCESSES),
    )


def settings(limits: Limits) -> dict[str, str]:
    """Return the text for each file of a cgroup. A file's name begins with its controller's."""
    ceiling = limits.memory_bytes
    quota_us = limits.cores and round(limits.cores * _CPU_PERIOD_US)
    return {
        "cpu.max": f"{quota_us or 'max'} {_CPU_PERIOD_US}",
        "pids.max": str(limits.processes or "max"),
        # Without this, the kernel would kill one process, and leave the others to run on.
        "memory.oom.group": "1" if ceiling else "0",
        # The limit is on memory alone, so a tree could otherwise go on to fill the swap.
        "memory.swap.max": "0" if ceiling else "max",
        "memory.max": str(kernel_limit_bytes(ceiling) if ceiling else "max"),
    }


def unenforceable(limits: Limits, support: CgroupSupport) -> str | None:
    """Return why a keeper cannot enforce the limits, or None. Memory can always be sampled."""
    for key, limit, controller in (
        ("maxCpu", limits.cores, "cpu"),
        ("maxProcesses", limits.processes, "pids"),
    ):
        if limit is not None and controller not in support.controllers:
            return f"`{key}` needs a cgroup, but {support.problem or _lacking([controller])}"
    return None


def describe(support: CgroupSupport) -> str:
    """Say what a host enforces or, if that is not everything, why not."""
    if support.problem is not None:
        return support.problem
    if missing := [name for name in CONTROLLERS if name not in support.controllers]:
        return _lacking(missing)
    return "the kernel enforces maxMemory, maxCpu and maxProcesses"


def _lacking(controllers: Collection[str]) -> str:
    return (
        f"systemd has not delegated {' or '.join(controllers)}; for a user's units, give "
        "user@.service `Delegate=cpu memory pids`, and restart it"
    )


def memory_kill(limits: Limits, events: Mapping[str, int], ended: ProcessExit) -> str | None:
    """Return how the kernel has killed a tree for memory, by its `memory.events`, if it has."""
    if not events.get("oom_kill"):
        return None
    if limits.memory_bytes is None:
        # The kernel has killed single processes, which the first may have outlived by days.
        if ended.signal != "SIGKILL" and ended.code != _KILLED_IN_A_SHELL:
            return None
    elif events.get("oom"):
        at, ceiling = map(
            format_size, (kernel_limit_bytes(limits.memory_bytes), limits.memory_bytes)
        )
        return f"the kernel killed it at {at}, over its ceiling of {ceiling}"
    return "the kernel killed it, because its host or its unit was out of memory"
