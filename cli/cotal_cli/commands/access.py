"""`cotal creds ...`."""

from typing import Annotated

import typer

from cotal.models.hosts import Operators, Role
from cotal.text import MAX_DURATION_S, printable
from cotal_cli import secret_file
from cotal_cli.display import render, words
from cotal_cli.invocation import Invocation, duration, invalid_flag

Name = Annotated[str, typer.Argument(metavar="NAME")]


async def issue(
    cli: Invocation,
    name: Name,
    role: Annotated[Role, typer.Option(help="A read-only operator can only look.")],
    out: secret_file.Out,
    ttl: Annotated[str, typer.Option(metavar="D", help="How long it lasts.")] = "90d",
    force: secret_file.Force = False,
) -> None:
    """Write a credential that reaches the fleet by itself: cotal --creds FILE ps."""
    if (ttl_s := duration("--ttl", ttl, MAX_DURATION_S)) < 1:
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
            words.when(o.issued_at),
            words.due(o.expires_at),
        )
        for o in found
    ]
    header = ("NAME", "ROLE", "STATE", "ISSUED", "EXPIRES")
    cli.show(Operators(operators=found).document(), lambda: render.table([header, *rows]))


async def revoke(cli: Invocation, name: Name) -> None:
    """Return once every server refuses the credential, and has dropped its connections."""
    revoked = await cli.client.revoke_creds(name, timeout_s=cli.timeout_s)
    cli.show(revoked.document(), lambda: print(f"{name}: revoked"))
