"""`cotal host invite`, `invitations` and `uninvite`."""

from typing import Annotated

from cotal.models.hosts import (
    DEFAULT_INVITATION_TTL_MS,
    MAX_INVITATION_TTL_MS,
    Invitation,
    Invitations,
)
from cotal.text import format_duration, printable
from cotal_cli import secret_file
from cotal_cli.display import phrases, render
from cotal_cli.invocation import Invocation, argument, duration, invalid_flag, option, warn

_OF_AN_EARLIER_RELEASE = (
    "a manager of an earlier release has answered, so this file holds the fleet's signing keys. "
    "It never expires and cannot be withdrawn: copy it privately, and delete it once it is used. "
    "For invitations that expire, run `cotal upgrade` on each host"
)


async def invite(
    cli: Invocation,
    name: Annotated[str, argument("NAME", "A name for the new host.")],
    out: secret_file.Out,
    ttl: Annotated[
        str | None, option("--ttl DURATION", "How long it works, up to 7d.  [default: 1h]")
    ] = None,
    force: secret_file.Force = False,
) -> None:
    """Write the file that another machine needs to join the fleet.

    It works once, and replaces any earlier invitation for NAME. Whoever uses it first joins, so
    copy it privately. On the other machine, run `cotal up --join FILE`.
    """
    ttl_ms = None if ttl is None else _ttl_ms(ttl)
    with secret_file.reserved(out, force=force) as write:
        invited = await cli.client.invite(name, ttl_ms=ttl_ms, timeout_s=cli.timeout_s)
        write(invited.text)
    secret_file.warn_if_only_local(invited)
    lines = [printable(f"on {name}: manager run --join {out}")]
    if invited.expires_at is None:
        warn(_OF_AN_EARLIER_RELEASE)
    else:
        lasts = format_duration((ttl_ms or DEFAULT_INVITATION_TTL_MS) / 1000)
        lines.append(f"It works once, within {lasts}. Whoever uses it joins, so copy it privately.")
    if invited.replaced is not None:
        warn(f"the earlier invitation of {name} is withdrawn")
        _warn_if_redeemed(invited.replaced)
    document = {"host": name, "file": str(out), "holdsKeys": invited.expires_at is None}
    document |= {key: value for key, value in invited.document().items() if key != "text"}
    cli.show(document, lambda: print(*lines, sep="\n"))


def _ttl_ms(text: str) -> int:
    ttl_s = duration("--ttl", text, MAX_INVITATION_TTL_MS / 1000)
    if ttl_s < 1:
        raise invalid_flag("--ttl", "must be at least 1s")
    return round(ttl_s * 1000)


async def invitations(cli: Invocation) -> None:
    """List the invitations that can still be used.

    One is `redeemed` if a home has fetched the fleet's keys with it, but has not finished joining.
    """
    found = await cli.client.list_invitations(timeout_s=cli.timeout_s)
    rows = [
        (
            each.host,
            "redeemed" if each.redeemed_at else "pending",
            phrases.ago(each.issued_at),
            phrases.due(each.expires_at),
        )
        for each in found
    ]
    header = ("HOST", "STATE", "ISSUED", "EXPIRES")
    cli.show(Invitations(invitations=found).document(), lambda: render.table([header, *rows]))


async def uninvite(
    cli: Invocation,
    name: Annotated[str, argument("NAME", "The host's name, as in `cotal host invitations`.")],
) -> None:
    """Withdraw an invitation, so that its file no longer works."""
    withdrawn = await cli.client.withdraw_invitation(name, timeout_s=cli.timeout_s)
    _warn_if_redeemed(withdrawn)
    cli.show(withdrawn.document(), lambda: print(f"{name}: invitation withdrawn"))


def _warn_if_redeemed(invitation: Invitation) -> None:
    if invitation.redeemed_at is not None:
        warn(
            f"a home redeemed it {phrases.ago(invitation.redeemed_at)}, and may hold the fleet's "
            "keys; if that home is not yours, only making a new fleet shuts it out"
        )
