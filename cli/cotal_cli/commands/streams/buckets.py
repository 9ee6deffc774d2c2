"""`cotal bucket ...`."""

from typing import Annotated

from cotal.models.streams import Kind
from cotal_cli.commands.streams import shared
from cotal_cli.invocation import Invocation, argument


async def ls(cli: Invocation) -> None:
    """List the buckets, with how full each is and who uses it."""
    await shared.show(cli, Kind.BUCKET)


async def rm(
    cli: Invocation,
    name: Annotated[str, argument("NAME", "The bucket's name.")],
    force: shared.Force = False,
) -> None:
    """Delete a bucket, with all of its keys.

    No backup holds them. If a fleet file still declares it, the next `apply` makes an empty one.

    Example:
      cotal bucket rm old --force
    """
    await shared.remove(cli, Kind.BUCKET, name, force=force)
