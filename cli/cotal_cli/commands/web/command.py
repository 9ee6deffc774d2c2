"""The command itself, which imports the web server only when it runs."""

from pathlib import Path
from typing import Annotated

from cotal import collector
from cotal_cli.invocation import Invocation, option

DEFAULT_PORT = 8422


async def web(
    cli: Invocation,
    port: Annotated[
        int, option("--port N", f"The port, or 0 for any free one.  [default: {DEFAULT_PORT}]")
    ] = DEFAULT_PORT,
    listen: Annotated[
        str,
        option(
            "--listen IP",
            "The address to listen on. Beyond loopback it needs --tls-cert or --behind-proxy.  "
            "[default: 127.0.0.1]",
        ),
    ] = "127.0.0.1",
    url: Annotated[
        str | None,
        option("--url URL", "The address that browsers use, if it is not the one listened on."),
    ] = None,
    tls_cert: Annotated[
        Path | None, option("--tls-cert FILE", "Serve HTTPS with this certificate chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, option("--tls-key FILE", "The certificate's key, if it is in another file.")
    ] = None,
    behind_proxy: Annotated[
        bool,
        option("--behind-proxy", "Serve plain HTTP beyond loopback, for a proxy to encrypt."),
    ] = False,
    token_file: Annotated[
        Path | None,
        option(
            "--token-file FILE",
            "Keep the token in this file, so that logins outlast a restart. It is made if missing.",
        ),
    ] = None,
) -> None:
    """Serve a console for the browser and the phone.

    It prints an address that logs its holder in, with the rights of this command's credential.
    It runs until Ctrl-C or SIGTERM.

    Examples:
      cotal web
      cotal web --url https://fleet.example.com --token-file ~/.cotal-token
    """
    with collector.loading():
        from cotal_cli.commands.web import listener, server

    place = listener.Place(listen, port, url, tls_cert, tls_key, behind_proxy)
    await server.serve(cli, place, token_file)
