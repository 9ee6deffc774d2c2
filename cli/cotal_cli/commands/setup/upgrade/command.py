"""`cotal upgrade`: moves this host's keeper, standby and manager to the caller's installation.

How it works. The command only asks and waits. The keeper and the manager each try the new code in a
child, and then replace their own program with it. The manager's check also runs before the keeper
is asked, so a release that either of them refuses moves nothing.

Why it is safe. The command keeps no state: it compares what runs with what is installed, so a
repeat does only what is left. No step needs the command once it has begun, so an interruption
leaves every process running. Two commands on one home take turns.
"""

from cotal.errors import CotalError
from cotal.successor import Installation
from cotal.text import printable
from cotal_cli.commands.setup.upgrade import keeper, systemd
from cotal_cli.commands.setup.upgrade.manager import ManagerUpgrade
from cotal_cli.commands.setup.upgrade.steps import Deadline, Move, Outcome, take_turn
from cotal_cli.invocation import Invocation


async def upgrade(cli: Invocation) -> None:
    """Move this host to the installed release, and end no agent.

    Install the release first, and run its `cotal`. The manager, the keeper (the agents' parent
    process) and the keeper's standby then run its code. If that code cannot take over, the old code
    goes on, and the command exits 1. It is safe to repeat, and starts nothing that is not running.

    Example:
      cotal upgrade
    """
    cli.require_home("upgrade")
    cli.home.identity()  # This refuses a home that is a copy, or is in a newer format.
    wanted, deadline = Installation.own(), Deadline(cli.timeout_s)
    systemd.refuse_other_installation(cli.home)
    moves = [Move("keeper", Outcome.ABSENT), Move("manager", Outcome.ABSENT)]
    if cli.home.run.is_dir():
        async with take_turn(cli.home, deadline) as turn:
            moves = await _move_all(cli, wanted, deadline, turn)
    document = {"build": wanted.build, "components": [move.document() for move in moves]}
    cli.show(document, lambda: _print(moves))


async def _move_all(
    cli: Invocation, wanted: Installation, deadline: Deadline, turn: int
) -> list[Move]:
    manager = ManagerUpgrade(cli, wanted, deadline, turn)
    await manager.check()
    moves = await keeper.move(cli.home, wanted, deadline)
    try:
        return [*moves, await manager.move()]
    except CotalError as error:
        if moves[0].outcome is Outcome.MOVED:
            error.message += f" (the keeper has moved to {wanted.build})"
        raise


def _print(moves: list[Move]) -> None:
    for move in moves:
        print(*map(printable, move.lines()), sep="\n")
