"""Runs the console until a signal ends it."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from cotal.caller import NotSent
from cotal_cli.commands.web import listener, tokens
from cotal_cli.commands.web.action_log import ActionLog
from cotal_cli.commands.web.guard import Guard
from cotal_cli.commands.web.pages import Pages
from cotal_cli.commands.web.reader import FleetReader
from cotal_cli.commands.web.usage import UsageSamples
from cotal_cli.invocation import Invocation, warn

_MAX_CONNECTIONS = 500


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would raise the signal again at its end, and so skip what follows."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self.handle_exit, number, None)
        yield


async def serve(cli: Invocation, place: listener.Place, token_file: Path | None) -> None:
    listening = listener.open_at(place)
    try:
        await cli.client.connect(cli.timeout_s)
    except NotSent as error:
        warn(f"{error.message}; the console shows the fleet once it answers")
    secrets = tokens.load(token_file)
    reader, samples = FleetReader(cli.client), UsageSamples()
    actions = ActionLog(cli.client, on_change=reader.forget)
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    app = Starlette(routes=[*Pages(reader, samples, actions).routes(), *actions.routes(), static])
    tls = listening.tls
    config = uvicorn.Config(
        Guard(GZipMiddleware(app, compresslevel=4), listening.origin, secrets),
        ws="none",
        lifespan="off",
        log_level="error",
        access_log=False,  # A login's line would have the token.
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=20,
        ssl_context_factory=None if tls is None else lambda *_: tls,
    )
    sampling = asyncio.create_task(samples.keep_sampling(reader), name="sampling usage")
    server = _Server(config)
    with server.capture_signals():
        _announce(cli, listening.origin, secrets, token_file)
        await server.serve([listening.socket])
    sampling.cancel()
    for label in actions.abandon():
        warn(f"the outcome of this is unknown: {label}")


def _announce(cli: Invocation, origin: str, secrets: tokens.Secrets, path: Path | None) -> None:
    url = f"{origin}/?token={quote(secrets.token, safe='')}"
    is_a_log = path is not None and not sys.stdout.isatty()
    text = f"{origin}/?token=TOKEN, with the token in {path}" if is_a_log else url
    cli.show({"url": url}, lambda: print(text))
    sys.stdout.flush()
