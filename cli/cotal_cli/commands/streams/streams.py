"""`cotal stream ...`."""

from typing import Annotated

from cotal.models.streams import Kind
from cotal_cli.commands.streams import shared
from cotal_cli.invocation import Invocation, argument


async def ls(cli: Invocation) -> None:
    """List the streams, with how full each is and who uses it."""
    await shared.show(cli, Kind.STREAM)


async def rm(
    cli: Invocation,
    name: Annotated[str, argument("NAME", "The stream's name.")],
    force: shared.Force = False,
) -> None:
    """Delete a stream, with all of its messages and consumers.

    No backup holds them. If a fleet file still declares it, the next `apply` makes an empty one.

    Example:
      cotal stream rm old --force
    """
    await shared.remove(cli, Kind.STREAM, name, force=force)
