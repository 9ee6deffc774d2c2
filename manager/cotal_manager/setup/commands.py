"""`manager cluster` and `manager external`. They write invitations, and touch no home."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import anyio
import typer

from cotal.errors import Code, CotalError
from cotal.home import Network
from cotal.text import check_alias, printable, quoted, read_text
from cotal_manager import log
from cotal_manager.setup.exposure import is_loopback
from cotal_manager.setup.invitation import KEYS_WARNING, InvitationWithKeys, write_secret
from cotal_manager.setup.own_broker import DEBIANS_SERVER, USUAL_PORT
from cotal_manager.trust.keys import KeyKind

_Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
_NoTls = Annotated[bool, typer.Option("--no-tls", help="Allow plain text between machines.")]
_URL = re.compile(r"(nats|tls)://(\[[0-9a-fA-F:]+\]|[\w.-]+)(:[0-9]{1,5})?")


def cluster(
    nodes: Annotated[
        list[str],
        typer.Argument(metavar="NAME=HOST[:PORT[:ROUTE_PORT]]...", help="The 3 or 5 hosts."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write each NAME.join.")],
    no_tls: _NoTls = False,
    as_json: _Json = False,
) -> None:
    """Write invitations for a new cluster of 3 or 5 hosts.

    Each host runs one NATS server. Clients connect to PORT, 4222 by default, and the other servers
    to ROUTE_PORT, by default 2000 above it. Debian's nats-server package starts a server of its own
    on 4222, so turn that off on each host, or give another PORT.

    Unlike those of `cotal host invite`, these files hold the fleet's keys, and never expire.
    """
    from cotal_manager.setup.cluster import invitations  # It imports the TLS library.

    made = invitations(nodes, waive_tls=no_tls)
    _write({out / f"{each.host}.join": each for each in made}, as_json)
    if exposed := ", ".join(each.host for each in made if each.port == USUAL_PORT):
        print(
            f"warning: {DEBIANS_SERVER} on {exposed}, if they have it. "
            "Or write the invitations anew, with NAME=HOST:PORT",
            file=sys.stderr,
        )


def external(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name of the first host.")],
    url: Annotated[
        list[str],
        typer.Option("--url", metavar="URL", help="tls://HOST:PORT. Repeat it for each server."),
    ],
    operator_key: Annotated[
        Path, typer.Option(metavar="FILE", help="A signing seed of the NATS operator.")
    ],
    system_key: Annotated[Path, typer.Option(metavar="FILE", help="A seed of the system account.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the invitation.")],
    system_account: Annotated[
        str | None,
        typer.Option(metavar="KEY", help="The system account, if --system-key is a signing key."),
    ] = None,
    ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Trust this CA instead of the system's.")
    ] = None,
    replicas: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=5, help="How many servers keep a copy of the data."),
    ] = 1,
    no_tls: _NoTls = False,
    as_json: _Json = False,
) -> None:
    """Write an invitation for a new fleet on your own NATS servers.

    The servers must be in operator (JWT) mode. The fleet adds two accounts of its own to them.

    Unlike those of `cotal host invite`, this file holds the fleet's keys, and never expires.
    """
    from cotal_manager.setup import external

    try:
        check_alias(name)
        for each in url:
            if (found := _URL.fullmatch(each)) is None:
                shown = quoted(each.rpartition("@")[2])  # Without any password.
                raise ValueError(f"{shown} is not nats://HOST:PORT or tls://HOST:PORT")
            if found[1] == "nats" and not (no_tls or is_loopback(found[2].strip("[]"))):
                raise ValueError(
                    f"{each} is in plain text, and not on loopback; use tls://, or --no-tls"
                )
    except ValueError as error:
        raise CotalError(Code.INVALID_INPUT, str(error), "see `manager external --help`") from None
    _check_new([out])
    keys = (
        external.read_key(operator_key, KeyKind.OPERATOR),
        external.read_key(system_key, KeyKind.ACCOUNT),
    )
    authority = read_text(ca, 256 * 1024) if ca else None
    log.configure("text")
    network = Network(url, [], replicas, system_account)
    _write({out: anyio.run(external.invitation, name, network, authority, *keys)}, as_json)


def _check_new(paths: list[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        what = f"{path} exists, and may hold a fleet's keys"
        raise CotalError(Code.CONFLICT, what, "name another")


def _write(invitations: dict[Path, InvitationWithKeys], as_json: bool) -> None:
    _check_new(list(invitations))
    for path, invitation in invitations.items():
        write_secret(path, invitation.render())
    if as_json:
        print(json.dumps({"invitations": list(map(str, invitations)), "holdsKeys": True}))
        return
    for path, invitation in invitations.items():
        print(printable(f"on {invitation.host}: manager run --join {path}"))
    print(f"{'Each' if len(invitations) > 1 else 'The'} file {KEYS_WARNING}")
