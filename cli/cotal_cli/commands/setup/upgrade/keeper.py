"""Moving the keeper and its standby."""

import contextlib

from cotal import files
from cotal.detach import last_words
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home
from cotal.successor import TRY_AGAIN, Installation
from cotal_cli import offline
from cotal_cli.commands.setup import units
from cotal_cli.commands.setup.upgrade.steps import (
    Deadline,
    Move,
    Outcome,
    check_imports,
    is_running,
    options_of,
    runs,
)
from cotal_cli.commands.setup.upgrade.systemd import cotal_command
from cotal_keeper import client
from cotal_keeper.framing import BadFrame
from cotal_keeper.protocol import Refused

_MAX_REQUESTS = 3


async def move(home: Home, wanted: Installation, deadline: Deadline) -> list[Move]:
    before = await _hello(home, deadline)
    if before is None:
        return [Move("keeper", Outcome.ABSENT)]
    if before.build is None:
        check_imports("cotal_keeper.__main__", deadline)
        return [_kept(home, before)]
    if before.standby_pid is None:  # It is being replaced, which takes some milliseconds.
        await deadline.pause("the keeper's standby")
        before = await _hello(home, deadline) or before
    stale = [name for name, process in _pair(before).items() if not runs(wanted, *process)]
    after = await _move_both(home, wanted, deadline) if stale else before
    moves = []
    for name, (pid, build) in _pair(after).items():
        if name in stale:
            _, earlier = _pair(before)[name]
            moves.append(Move(name, Outcome.MOVED, pid, earlier or before.build, build))
        else:
            moves.append(Move(name, Outcome.CURRENT, pid, after=build))
    return moves


def _pair(hello: client.Hello) -> dict[str, tuple[int | None, str | None]]:
    """Return the pid and the build of the keeper, and of its standby."""
    return {"keeper": (hello.pid, hello.build), "standby": (hello.standby_pid, hello.standby_build)}


async def _move_both(home: Home, wanted: Installation, deadline: Deadline) -> client.Hello:
    # A keeper that is killed before it has moved, or crashes as it starts, comes back as old code.
    for _ in range(_MAX_REQUESTS):
        _ask(home, deadline)
        while True:
            await deadline.pause("the keeper and its standby to move")
            hello = await _hello(home, deadline)
            if hello is None:
                what = f"the keeper exited during the upgrade: {last_words(home.own_log('keeper'))}"
                raise CotalError(Code.FAILED, what, "see `cotal status --components`")
            if not runs(wanted, hello.pid, hello.build):
                break
            if runs(wanted, hello.standby_pid, hello.standby_build):
                return hello
    said = last_words(home.own_log("keeper"))
    what = f"the old keeper goes on, because {wanted.build} did not start; the log says: {said}"
    raise CotalError(Code.REFUSED, what, TRY_AGAIN, Reason.KEEPER_REFUSED)


def _ask(home: Home, deadline: Deadline) -> None:
    try:
        # Whether a request that got no answer has had its effect is seen in the next `hello`.
        with contextlib.suppress(TimeoutError, ConnectionError, FileNotFoundError):
            client.upgrade(home, deadline.left_s)
    except Refused as refusal:
        raise CotalError(
            Code.REFUSED, f"nothing was moved: {refusal}", TRY_AGAIN, Reason.KEEPER_REFUSED
        ) from None


async def _hello(home: Home, deadline: Deadline) -> client.Hello | None:
    """Wait for the keeper's answer. Return None once there is no keeper."""
    while is_running(home, "keeper"):
        try:
            return client.hello(home, min(deadline.left_s, offline.PROBE_TIMEOUT_S))
        except (TimeoutError, ConnectionError, FileNotFoundError):
            said = last_words(home.own_log("keeper"))
            await deadline.pause(f"the keeper to answer (its log ends with: {said})")
        except (BadFrame, Refused, client.Incompatible) as error:
            remedy = "see `cotal status --components`"
            raise CotalError(Code.FAILED, f"cannot ask the keeper: {error}", remedy) from None
    return None


def _kept(home: Home, hello: client.Hello) -> Move:
    agents = sum(seat.fate is None for seat in hello.seats)
    commands = _commands_to_replace(home, hello.pid)
    return Move("keeper", Outcome.KEPT, hello.pid, agents=agents, commands=commands)


def _commands_to_replace(home: Home, keeper: int) -> list[str]:
    installed = units.find(home)
    if installed is not None and installed.runs(home, "keeper"):
        return [installed.systemctl("restart", "keeper")]
    manager = files.lock_holder(home.lock("manager"))
    options = options_of(manager)
    if manager is not None and "--detached" not in options:
        # A manager in a terminal or a container stays there, and starts the next keeper.
        return [f"kill {keeper}"]
    # `cotal up` passes its settings on after the home.
    settings = options[options.index("--home") + 2 :] if "--home" in options else []
    return [cotal_command(home, "down", "--with-agents"), cotal_command(home, "up", *settings)]
