"""`cotal creds ...`."""

from typing import Annotated

from cotal.models.hosts import Operators, Role
from cotal.text import MAX_DURATION_S, printable
from cotal_cli import secret_file
from cotal_cli.display import phrases, render
from cotal_cli.invocation import Invocation, argument, duration, invalid_flag, option

HolderName = Annotated[str, argument("NAME", "The name of the credential's holder.")]


async def issue(
    cli: Invocation,
    name: HolderName,
    role: Annotated[
        Role, option("--role", "An admin can change the fleet; read-only can only look.")
    ],
    out: secret_file.Out,
    ttl: Annotated[str, option("--ttl DURATION", "How long the credential is valid.")] = "90d",
    force: secret_file.Force = False,
) -> None:
    """Write a credential file for using the fleet from elsewhere.

    The file holds the fleet's address too, so `cotal --creds FILE ps` needs nothing else.
    """
    ttl_s = duration("--ttl", ttl, MAX_DURATION_S)
    if ttl_s < 1:
        raise invalid_flag("--ttl", "must be at least 1s")
    with secret_file.reserved(out, force=force) as write:
        issued = await cli.client.issue_creds(
            name, role, ttl_ms=round(ttl_s * 1000), timeout_s=cli.timeout_s
        )
        write(issued.text)
    secret_file.warn_if_only_local(issued)
    text = printable(f"{name}: {role}, for {ttl}; use it with `cotal --creds {out} ps`")
    cli.show(
        {"name": name, "role": role, "file": str(out), "urls": issued.urls}, lambda: print(text)
    )


async def list_(cli: Invocation) -> None:
    """List the credentials that have not expired."""
    found = await cli.client.list_creds(timeout_s=cli.timeout_s)
    rows = [
        (
            o.name,
            o.role,
            "revoked" if o.revoked else "valid",
            phrases.ago(o.issued_at),
            phrases.due(o.expires_at),
        )
        for o in found
    ]
    header = ("NAME", "ROLE", "STATE", "ISSUED", "EXPIRES")
    cli.show(Operators(operators=found).document(), lambda: render.table([header, *rows]))


async def revoke(cli: Invocation, name: HolderName) -> None:
    """Revoke a credential, and close its connections.

    It returns once every NATS server refuses the credential.
    """
    revoked = await cli.client.revoke_creds(name, timeout_s=cli.timeout_s)
    cli.show(revoked.document(), lambda: print(f"{name}: revoked"))
