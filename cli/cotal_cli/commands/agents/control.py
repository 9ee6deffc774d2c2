"""Commands that list, stop, start and hold agents that exist already."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from cotal import commands
from cotal.errors import Code, CotalError, ExitCode
from cotal.models import messages
from cotal.models.agents import Agent, State
from cotal_cli import offline, progress
from cotal_cli.agent_names import AgentName, AgentNames, OptionalAgentNames
from cotal_cli.display import phrases, render
from cotal_cli.invocation import Invocation, argument, option, warn

Every = Annotated[bool, option("--all", "Do this to every agent.")]
Lifecycle = Annotated[
    str | None,
    option("--lifecycle UID", "Refuse unless `ps --json` still gives this lifecycleUid for it."),
]

_MEASURED_FIELDS = ("connected", "connected_at", "usage")
_RECENT_EVENTS = 10
_HISTORY_TIMEOUT_S = 2.0


async def stop(
    cli: Invocation,
    names: OptionalAgentNames = None,
    every: Every = False,
    lifecycle: Lifecycle = None,
) -> ExitCode:
    """Stop agents, and keep them stopped until `cotal start`.

    Each gets its stop signal, and SIGKILL after its grace period. Its credential is then revoked
    and its cleanup command runs. --all also cancels every job. Exits 4 if a NATS server has yet to
    confirm a revocation. `cotal ps` lists stopped agents only with --all.

    Example:
      cotal stop web worker
    """
    return _exit_code(await _change(cli, commands.STOP, names, every, lifecycle))


async def start(cli: Invocation, names: OptionalAgentNames = None, every: Every = False) -> None:
    """Start agents that are stopped, have exited or have failed.

    Example:
      cotal start web
    """
    if any("." in name or "/" in name for name in names or ()):  # As pm2's `start` takes a file.
        raise CotalError(
            Code.INVALID_INPUT,
            "`start` takes the names of agents that exist already, and no file",
            "run `cotal spawn NAME -- COMMAND` for a program, or `cotal apply -f FILE` for a fleet",
        )
    await _change(cli, commands.START, names, every)


async def restart(
    cli: Invocation,
    names: OptionalAgentNames = None,
    every: Every = False,
    at_once: Annotated[
        bool, option("--at-once", "Restart all of a set's replicas together, instead of rolling.")
    ] = False,
    new_session: Annotated[
        bool, option("--new-session", "Begin a new session, even with --keep-session.")
    ] = False,
    lifecycle: Lifecycle = None,
) -> None:
    """Stop agents and start them again.

    A replica set rolls: each replica must be ready again before the next goes, and a failure halts
    the roll. Each agent comes back with a new credential. --all and a replica set's name leave
    stopped agents as they are.

    Examples:
      cotal restart web
      cotal restart web --at-once
    """
    async with progress.reporting_blockers(cli, names or []):
        with progress.showing_readiness() as show, _suggesting_all(names):
            agents = await cli.client.restart(
                *names or (),
                all=every,
                at_once=at_once,
                new_session=new_session,
                lifecycle=lifecycle,
                timeout_s=cli.given_timeout_s,
                on_progress=show,
            )
    cli.show(messages.Agents(agents=agents).document(), lambda: render.outcome(agents))


async def rm(cli: Invocation, names: AgentNames, lifecycle: Lifecycle = None) -> ExitCode:
    """Stop agents and remove them from the fleet.

    Exits 4 if a NATS server has yet to confirm that an agent's credential is revoked.

    Example:
      cotal rm web
    """
    async with progress.reporting_blockers(cli, names):
        removed = await cli.call(
            commands.RM, messages.RemoveInput(names=names, lifecycle=lifecycle)
        )
    lines = (f"{agent.name}: removed" for agent in removed.agents)
    cli.show(removed, lambda: print(*lines, sep="\n"))
    return _exit_code(removed)


async def signal(
    cli: Invocation,
    name: AgentName,
    signal: Annotated[str, argument("SIGNAL", "A name such as HUP or SIGUSR1, or a number.")],
    lifecycle: Lifecycle = None,
) -> None:
    """Send a signal to an agent's main process.

    A replica set's name stands for its replicas that run. If the signal ends the process, that
    counts as a crash.

    Example:
      cotal signal nginx HUP
    """
    if name.isupper():  # supervisorctl takes them the other way round.
        remedy = f"run `cotal signal {signal} {name}`"
        raise CotalError(Code.INVALID_INPUT, "the agent's name comes before the signal", remedy)
    request = messages.SignalInput(name=name, signal=signal, lifecycle=lifecycle)
    names = await cli.resolve([name])
    if names != [name]:
        if lifecycle is not None:
            raise CotalError(Code.INVALID_INPUT, f"{name} is not one agent", "name one of them")
        listing = await cli.client.ps(*names, timeout_s=cli.timeout_s)
        names = [a.name for a in listing.agents if a.pid or a.state is State.UNKNOWN] or names
    requests = [request.model_copy(update={"name": each}) for each in names]
    agents = await cli.call_each(commands.SIGNAL, requests)
    lines = (f"{agent.name}: sent {request.signal}" for agent in agents)
    cli.show(_one_or_set(name, agents), lambda: print(*lines, sep="\n"))


def _exit_code(retired: messages.Agents) -> ExitCode:
    """Return the exit code of a stop or a removal, and warn of servers that have not confirmed."""
    if not retired.unconfirmed_servers:
        return ExitCode.DONE
    warn(phrases.unconfirmed(retired.unconfirmed_servers))
    return ExitCode.PARTIAL


@contextlib.contextmanager
def _suggesting_all(names: list[str] | None) -> Iterator[None]:
    """To supervisorctl and pm2, `all` means every program. Here it is a name like any other."""
    try:
        yield
    except CotalError as error:
        if error.code == Code.NOT_FOUND and names == ["all"]:
            raise CotalError(error.code, error.message, "for every agent, give --all") from None
        raise


async def _change(
    cli: Invocation,
    command: commands.Command[messages.Selection, messages.Agents],
    names: list[str] | None,
    every: bool,
    lifecycle: str | None = None,
) -> messages.Agents:
    request = messages.Selection(names=names or [], all=every, lifecycle=lifecycle)
    async with progress.reporting_blockers(cli, request.names):
        with _suggesting_all(names):
            result = await cli.call(command, request)
    cli.show(result, lambda: render.outcome(result.agents))
    return result


async def ps(
    cli: Invocation,
    names: OptionalAgentNames = None,
    every: Annotated[bool, option("--all -a", "Include stopped agents.")] = False,
    wide: Annotated[
        bool, option("--wide -w", "Add readiness, connection, activity, CPU and memory.")
    ] = False,
) -> ExitCode:
    """List agents with their state, uptime and restarts.

    Exits 4 if the list may be incomplete, as when a host does not answer.

    Example:
      cotal ps --all --wide
    """
    try:
        listing = await cli.client.ps(*names or (), all=every, wide=wide, timeout_s=cli.timeout_s)
        if not listing.complete:
            look = "hosts" if listing.host_count else "status --components"
            warn(f"the list may be incomplete: see `cotal {look}`")
    except CotalError as error:
        local = offline.agents(cli) if offline.manager_is_silent(error) else None
        if local is None:
            raise
        warn(f"{error.message}; listing only the agents on this host, as its keeper sees them")
        if names:
            local = [a for a in local if a.name in names or a.name.rpartition("-")[0] in names]
        listing = messages.Listing(complete=False, agents=local)
    cli.show(
        listing,
        lambda: render.agents(listing.agents, wide=wide, with_hosts=bool(listing.host_count)),
    )
    return ExitCode.DONE if listing.complete else ExitCode.PARTIAL


async def inspect(cli: Invocation, name: AgentName) -> None:
    """Show an agent's settings and state, and why it is stuck.

    Example:
      cotal inspect web
    """
    found = [
        await cli.call(commands.INSPECT, messages.Name(name=n)) for n in await cli.resolve([name])
    ]
    if any(agent.pid for agent in found):
        measured = (await cli.client.ps(name, wide=True, timeout_s=cli.timeout_s)).agents
        by_pid = {
            a.pid: {key: getattr(a, key) for key in _MEASURED_FIELDS} for a in measured if a.pid
        }
        found = [agent.model_copy(update=by_pid.get(agent.pid or 0)) for agent in found]
    with contextlib.suppress(CotalError):  # The agent is shown even if its history is not.
        limit = _RECENT_EVENTS * len(found)
        events = (await cli.client.history(name, limit=limit, timeout_s=_HISTORY_TIMEOUT_S)).events
        for position, agent in enumerate(found):
            own = [event for event in events if event.alias in (agent.name, None)]
            found[position] = agent.model_copy(update={"events": own[-_RECENT_EVENTS:]})
    cli.show(_one_or_set(name, found), lambda: render.details(found))


async def hold(
    cli: Invocation,
    name: AgentName,
    reason: Annotated[
        str | None, option("--reason TEXT", "Why it is held. `cotal ps` shows this.")
    ] = None,
) -> None:
    """Protect an agent from being stopped, restarted or removed.

    A later `stop`, `restart` or `rm` exits 1, but is remembered, and goes ahead on `cotal release`.

    Example:
      cotal hold db --reason 'migration in progress'
    """
    requests = [messages.HoldInput(name=n, reason=reason) for n in await cli.resolve([name])]
    held = await cli.call_each(commands.HOLD, requests)
    cli.show(_one_or_set(name, held), lambda: render.outcome(held))


async def release(cli: Invocation, name: AgentName) -> None:
    """End a hold, and let a stop that it blocked go ahead.

    Example:
      cotal release db
    """
    requests = [messages.Name(name=n) for n in await cli.resolve([name])]
    released = await cli.call_each(commands.RELEASE, requests)
    cli.show(_one_or_set(name, released), lambda: render.outcome(released))


def _one_or_set(name: str, agents: Sequence[Agent]) -> dict[str, Any]:
    """Return one agent's JSON, or a list of agents if `name` is a replica set."""
    if [agent.name for agent in agents] == [name]:
        return agents[0].document()
    return {"agents": [agent.document() for agent in agents]}
