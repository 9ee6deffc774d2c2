"""`cotal up` and `cotal down`. They find and stop processes by locks and signals, not by NATS."""

import asyncio
import contextlib
import itertools
import json
import select
import signal
import time
from pathlib import Path
from typing import IO, Annotated, cast

from cotal import commands, files, head_start
from cotal.access import identity_of
from cotal.detach import last_words
from cotal.errors import Code, CotalError, ExitCode
from cotal.home import Component, Home
from cotal.models.agents import State
from cotal.models.fleet import ApplyInput
from cotal.models.messages import Empty
from cotal.models.status import Status
from cotal.text import printable, quoted
from cotal_cli import offline, stdin
from cotal_cli.commands.apply import fleet
from cotal_cli.commands.setup import logout, units
from cotal_cli.commands.setup.upgrade.steps import Deadline, take_turn
from cotal_cli.invocation import Invocation, option, warn
from cotal_cli.progress import warn_if_interrupted
from cotal_keeper import client as keeper
from cotal_keeper.holder import holder_of

_POLL_S = 0.05
_MAX_NAMED = 20
_BROKER_GRACE_S = 5


async def up(
    cli: Invocation,
    file: Annotated[
        Path | None, option("--file -f FILE", "Apply this fleet file once the manager is ready.")
    ] = None,
    prune: fleet.Prune = False,
) -> None:
    """Start the manager in the background, and wait until it is ready.

    It is safe to repeat. It also takes the options of `manager run`, such as --listen and --join,
    and logs to manager.log in the home. On a home that has systemd units, it starts nothing and
    only waits.

    Examples:
      cotal up
      cotal up -f fleet.yaml
    """
    cli.require_home("up")
    if prune and file is None:
        raise CotalError(Code.INVALID_INPUT, "--prune needs a fleet file", "give one with -f")
    if cli.passed_on and not cli.passed_on[0].startswith("-"):
        what = f"`up` takes only options, and got {quoted(cli.passed_on[0])}"
        raise CotalError(Code.INVALID_INPUT, what, "give a fleet file with -f")
    # The file is read first, so that an invalid one starts nothing.
    request = None if file is None else ApplyInput(fleet=fleet.load(cli, file), prune=prune)
    unapplied = "" if file is None else f"; {file} was not applied"
    with warn_if_interrupted(f"the manager goes on starting, and `cotal down` stops it{unapplied}"):
        started, status = await ensure_serving(cli)
    what = "serving" if started else "already serving"
    text = f"{what} {cli.home.root} (manager pid {status.pid})"
    document = {"started": started, **status.document()}
    if not cli.as_json:
        print(printable(text))
    if request is not None:
        document |= (await fleet.apply_and_report(cli, request)).document()
    cli.show(document, lambda: None)


async def ensure_serving(cli: Invocation) -> tuple[bool, Status]:
    """Start the manager if needed, and wait until it serves.

    Return whether this call started it, and its status.
    """
    deadline, started = time.monotonic() + cli.timeout_s, False
    # If options were given, a manager is started even when one runs, because it validates them.
    if cli.passed_on or not _is_running(cli.home, "manager"):
        started = _start_manager(cli, deadline)
    head_start.dismiss()
    while (status := await _status_if_serving(cli, deadline)) is None:
        if not _is_running(cli.home, "manager"):
            if started:
                raise _manager_died(cli.home, "")
            # The manager that was running at first has exited since.
            started = _start_manager(cli, deadline)
        await asyncio.sleep(_POLL_S)
    if started and (ends_at_logout := logout.warning()):
        warn(ends_at_logout)
    if cli.passed_on and not started:
        warn("the running manager keeps its settings; to change them, run `cotal down` first")
    if started:
        _warn_if_name_is_ignored(cli)
    return started, status


def _warn_if_name_is_ignored(cli: Invocation) -> None:
    words = [part for word in cli.passed_on for part in word.split("=", 1)]
    asked = dict(itertools.pairwise(words)).get("--host-name")
    if asked is not None and asked != (name := identity_of(cli.home).host):
        warn(f"this host keeps its name, {name}: --host-name is only for a new home")


def _start_manager(cli: Invocation, deadline: float) -> bool:
    """Start a manager and return True, or return False if another one has the home."""
    installed = units.find(cli.home)
    if installed:
        _check_started_by_systemd(cli, installed)
        return False
    manager = head_start.start_manager(cli.home, cli.passed_on)
    # The manager writes one line or exits. Once it has the home, its stderr goes to the log.
    report = cast(IO[bytes], manager.stdout)
    if not _readable_by(report.fileno(), deadline):
        said = last_words(cli.home.own_log("manager"))
        raise _not_serving(cli.home, f"the manager to be ready (its log ends with: {said})")
    line = report.readline()
    if not line:
        raise _manager_died(cli.home, manager.communicate()[1].decode(errors="replace"))
    error = json.loads(line).get("error")
    if error is None:
        return True
    manager.wait()
    if error["code"] == Code.ALREADY_RUNNING and _is_running(cli.home, "manager"):
        return False
    raise CotalError.from_document({"error": error})


def _check_started_by_systemd(cli: Invocation, installed: units.Units) -> None:
    """Refuse settings, and refuse if the units' manager is not running.

    A manager started from here would be in the caller's session, and its lock would keep the units
    from starting.
    """
    if cli.passed_on:
        raise CotalError(
            Code.REFUSED,
            f"{cli.home.root} has systemd units, so `cotal up` takes no settings",
            f"put them in {cli.home.settings_file}, "
            f"and run `{installed.systemctl('restart', 'manager')}`",
        )
    if not _is_running(cli.home, "manager"):
        raise CotalError(
            Code.REFUSED,
            f"{cli.home.root} has systemd units in {installed.folder}, and its manager is down",
            f"run `{installed.systemctl('start', *installed.components())}`",
        )


async def _status_if_serving(cli: Invocation, deadline: float) -> Status | None:
    try:
        left_s = max(0.1, deadline - time.monotonic())
        status = await cli.client.call(commands.STATUS, Empty(), timeout_s=left_s)
        why = status.not_serving or (
            status.keeper_problem and f"no keeper: {status.keeper_problem}"
        )
        if not why:
            return status
    except CotalError as error:
        if not offline.manager_is_silent(error):
            raise
        why = error.message
    if time.monotonic() > deadline:
        raise _not_serving(cli.home, f"the manager to be ready ({why})")
    return None


def _timed_out(what: str, remedy: str) -> CotalError:
    return CotalError(Code.TIMEOUT, f"timed out waiting for {what}", remedy)


def _not_serving(home: Home, what: str) -> CotalError:
    return _timed_out(what, f"see `cotal status --components` and {home.own_log('manager')}")


def _manager_died(home: Home, stderr: str) -> CotalError:
    last_line = stderr.strip().rpartition("\n")[2] or last_words(home.own_log("manager"))
    return CotalError(
        Code.FAILED, f"the manager exited: {last_line}", f"see {home.own_log('manager')}"
    )


async def down(
    cli: Invocation,
    with_agents: Annotated[
        bool, option("--with-agents", "Stop the agents too. The next `cotal up` brings them back.")
    ] = False,
) -> ExitCode:
    """Stop the manager, but leave the agents running.

    This host's broker (its NATS server) stops too.

    Examples:
      cotal down
      cotal down --with-agents
    """
    cli.require_home("down")
    home, deadline = cli.home, time.monotonic() + cli.timeout_s
    # The manager stops first, because it would start the other two again.
    order: list[Component] = (
        ["manager", "keeper", "broker"] if with_agents else ["manager", "broker"]
    )
    _refuse_if_systemd_runs(home, order)
    if home.run.is_dir():
        # An upgrade that is under way could start a manager after this command has found none.
        async with take_turn(home, Deadline(cli.timeout_s)):
            pass
    stopped = []
    others = _other_hosts(home) if _is_running(home, "broker") else ""
    if others:
        warn(f"this home's broker also serves {others}")
    for component in order:
        unfinished = f"the {component} is still stopping, so repeat this command to finish"
        with warn_if_interrupted(unfinished), stdin.interruptible():
            if component == "keeper":
                was_running = _terminate_keeper(home, deadline)
            else:
                was_running = _terminate(home, component, deadline)
        if was_running:
            stopped.append(component)
    if "broker" in stopped:
        with contextlib.suppress(OSError):
            home.broker_stopped.touch(0o600)  # The next manager learns when agents were cut off.
    local = (
        offline.agents(cli)
        if _is_running(home, "keeper") or keeper.may_have_left_strays(home)
        else []
    )
    remain = [a for a in local or () if a.state in (State.RUNNING, State.BACKOFF, State.STOPPING)]
    document = {
        "stopped": stopped,
        "complete": local is not None,
        "agents": [agent.document() for agent in remain],
    }
    names = ", ".join(a.name for a in remain[:_MAX_NAMED]) + (", ..." * (len(remain) > _MAX_NAMED))
    rest = "no agents remain"
    if local is None:
        rest = "no keeper answers, so agents may remain; `cotal down --with-agents` ends them"
    elif remain:
        rest = f"still running: {names}\n`cotal down --with-agents` ends them"
    did = f"stopped: {', '.join(stopped)}" if stopped else f"nothing to stop in {home.root}"
    cli.show(document, lambda: print(printable(did), rest, sep="\n"))
    return ExitCode.PARTIAL if local is None else ExitCode.DONE


def _other_hosts(home: Home) -> str:
    with contextlib.suppress(OSError, ValueError, KeyError, CotalError):
        hosts = json.loads((home.mirror / "registry.json").read_bytes())["hosts"]
        me = identity_of(home).host
        return ", ".join(name for name, host in hosts.items() if name != me and not host["removed"])
    return ""


def _refuse_if_systemd_runs(home: Home, order: list[Component]) -> None:
    """Refuse if a unit runs any of the components, because systemd would start it again.

    Components that were started by hand may be stopped even though the home has units.
    """
    installed = units.find(home)
    if installed is None:
        return
    under_systemd = [component for component in order if installed.runs(home, component)]
    if under_systemd:
        raise CotalError(
            Code.REFUSED,
            f"systemd runs {home.root}, and would start it again",
            f"run `{installed.systemctl('stop', *under_systemd)}`",
        )


def _terminate_keeper(home: Home, deadline: float) -> bool:
    """Stop the keeper, any keeper that replaces it, and the standby. Leave no agent."""
    was_running = _terminate_each_holder(home, deadline)
    if not keeper.may_have_left_strays(home):
        return was_running
    # Only a keeper can find what a killed one has left.
    child = keeper.start(home)
    while not _is_running(home, "keeper") and child.poll() is None:
        if time.monotonic() > deadline:
            raise _timed_out("a keeper to start", "repeat this command")
        time.sleep(0.01)
    _terminate_each_holder(home, deadline)
    if keeper.may_have_left_strays(home):
        raise CotalError(
            Code.FAILED,
            f"agents may remain, because no keeper can run: {last_words(home.own_log('keeper'))}",
            "correct that, or install a release that works, and repeat this command",
        )
    return True


def _terminate_each_holder(home: Home, deadline: float) -> bool:
    was_running = False
    while _terminate(home, "keeper", deadline):
        was_running = True
    return was_running


def _readable_by(fd: int, deadline: float) -> bool:
    with stdin.interruptible():
        return bool(select.select([fd], [], [], max(0, deadline - time.monotonic()))[0])


def _is_running(home: Home, component: Component) -> bool:
    return files.lock_holder(home.lock(component)) is not None


def _terminate(home: Home, component: Component, deadline: float) -> bool:
    """Stop a component and wait for it to exit. Return False if it was not running."""
    pid = files.lock_holder(home.lock(component))
    if pid is None:
        return False
    if pid == 0:
        raise CotalError(
            Code.REFUSED, f"the {component} runs in another pid namespace", "run this command there"
        )
    with holder_of(home.lock(component)) as holder:
        if holder is not None:
            holder.send(signal.SIGTERM, signal.SIGCONT)
            if component == "broker" and not holder.exits_within(_BROKER_GRACE_S):
                # After a full disk, nats-server 2.9 can hang on exit. Its store survives a kill.
                holder.send(signal.SIGKILL)
            if not holder.exits_within(deadline - time.monotonic()):
                raise _timed_out(
                    f"the {component} (pid {pid}) to exit",
                    "it is still stopping: repeat this command",
                )
    return True
