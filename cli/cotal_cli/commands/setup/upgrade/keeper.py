"""Moving the keeper and its standby."""

from cotal import files
from cotal.detach import last_words
from cotal.home import Home
from cotal.successor import Installation
from cotal_cli import offline
from cotal_cli.commands.setup import units
from cotal_cli.commands.setup.upgrade.steps import Deadline, Move, Outcome, is_running, options_of
from cotal_cli.commands.setup.upgrade.systemd import cotal_command
from cotal_keeper import client


async def move(home: Home, wanted: Installation, deadline: Deadline) -> list[Move]:
    before = await _hello(home, deadline)
    if before is None:
        return [Move("keeper", Outcome.ABSENT)]
    return [_kept(home, before)]


async def _hello(home: Home, deadline: Deadline) -> client.Hello | None:
    """Wait for the keeper's answer. Return None once there is no keeper."""
    while is_running(home, "keeper"):
        try:
            return client.hello(home, min(deadline.left_s, offline.PROBE_TIMEOUT_S))
        except (TimeoutError, ConnectionError, FileNotFoundError):
            said = last_words(home.own_log("keeper"))
            await deadline.pause(f"the keeper to answer (its log ends with: {said})")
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
