"""The `manager` command."""

import contextlib
import inspect
import json
import os
import resource
import sys
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

from cotal import entry, files
from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal.text import format_duration
from cotal_keeper.procfs import RLIMIT_LOCKS
from cotal_manager import claim, log, settings
from cotal_manager.daemon import Daemon
from cotal_manager.service import monitoring
from cotal_manager.trust import broker

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.callback()
def _root() -> None:
    """Keep a fleet of agents alive on this host. Operators use `cotal`."""


def run(
    home: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="[default: $COTAL_HOME, or $XDG_STATE_HOME/cotal]"),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the pid as JSON once it serves, or the error.")
    ] = False,
    detached: Annotated[bool, typer.Option("--detached", hidden=True)] = False,
    **flags: str | None,
) -> None:
    """Serve in the foreground until SIGTERM or SIGINT. An empty home is set up first.

    Each setting can also come from COTAL_<NAME> or from the home's manager.toml.
    """
    place = Home.locate(home)
    chosen = settings.load(place, {name: v for name, v in flags.items() if v is not None})
    # Every check that can refuse comes before the first change to the home.
    identity = place.identity()
    program = broker.find_server(chosen.nats_server)
    claim.await_vacancy(place)
    _check_broker_port(place, identity.port if identity else None, chosen.broker_port)
    http = (
        monitoring.listen(chosen.metrics_host, chosen.metrics_port) if chosen.metrics_port else None
    )
    claimed = claim.claim(place, chosen.broker_port, chosen.credential_ttl)
    _leave_agents_tree(place)
    log.configure(chosen.log_format)
    if detached:
        log.redirect(place.own_log("manager"))

    async def serve() -> None:
        await Daemon(place, chosen, claimed, program).run(
            http, _report if as_json else lambda: None
        )

    try:
        anyio.run(serve)
    except CotalError as error:
        if detached:
            log.log.error("exiting", error=error.message, remedy=error.remedy)
        raise


def _check_broker_port(home: Home, remembered: int | None, wanted: int | None) -> None:
    broker_runs = files.lock_holder(home.lock("broker")) is not None
    keeper_runs = files.lock_holder(home.lock("keeper")) is not None
    if wanted not in (None, remembered) and (broker_runs or keeper_runs):
        raise CotalError(
            Code.CONFLICT,
            f"this home's agents have been given port {remembered}, not {wanted}",
            "run `cotal down --with-agents` first; they come back with the new address",
        )
    if not broker_runs and (port := wanted or remembered):
        broker.check_port(port)


def _leave_agents_tree(home: Home) -> None:
    """Started by one of this home's own agents, the manager must not be ended along with it."""
    if Path(os.environ.get("NATS_CREDS", "")).parent == home.creds:
        _, hard = resource.getrlimit(RLIMIT_LOCKS)
        resource.setrlimit(RLIMIT_LOCKS, (hard, hard))


def _report() -> None:
    """The one document. `cotal up` leaves on reading it, so nothing more may go to its pipe."""
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps({"pid": os.getpid()}).encode() + b"\n")
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())


def _flag(name: str) -> inspect.Parameter:
    field = settings.Settings.model_fields[name]
    default: Any = field.default
    if isinstance(default, tuple):
        default = ",".join(map(format_duration, default))
    elif field.annotation is float:
        default = format_duration(default)
    text = f"{field.description}" + ("" if default is None else f"  [default: {default}]")
    annotation = Annotated[str | None, typer.Option(metavar="VALUE", help=text)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def main() -> None:
    # One flag for each setting, so that the two cannot drift apart.
    own = list(inspect.signature(run).parameters.values())[:-1]
    app.command("run")(
        entry.with_parameters(run, [*own, *map(_flag, settings.Settings.model_fields)])
    )
    entry.run(app, "manager")
