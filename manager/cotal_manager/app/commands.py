"""The commands of `manager`.

This imports the daemon too, because `cotal upgrade` imports this to see that a release can load.
"""

import contextlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import anyio
import typer

from cotal import build, entry, files
from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal.text import format_duration
from cotal_keeper import client as keeper
from cotal_manager import log, settings
from cotal_manager.app import (
    daemon,  # noqa: F401
    start,
    start_check,
)
from cotal_manager.app import migrate as migration
from cotal_manager.home_lock import setting_up
from cotal_manager.setup import commands as setup_commands
from cotal_manager.setup import own_broker, take_home
from cotal_manager.setup.home_setup import HomeSetup
from cotal_manager.trust import broker, server_program
from cotal_manager.trust.keys import Keyring

_HomeOption = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="The folder for this host's settings, keys and logs.  "
        "[default: $COTAL_HOME, or $XDG_STATE_HOME/cotal]",
    ),
]
_JsonOption = Annotated[bool, typer.Option("--json", help="Print an error as JSON.")]

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _root() -> None:
    """Keep this host's agents running.

    For everyday work, use `cotal`. `cotal up` starts this program for you. `manager --version`
    shows the version.
    """


def run(
    home: _HomeOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the pid once ready, or the error, as JSON.")
    ] = False,
    detached: Annotated[bool, typer.Option("--detached", hidden=True)] = False,
    check: Annotated[bool, typer.Option("--check", hidden=True)] = False,
    **flags: str | None,
) -> None:
    """Run the manager in the foreground, until SIGTERM or Ctrl-C.

    An empty home is set up first. Agents keep running when the manager stops. Each setting can also
    come from the variable COTAL_<NAME>, or from manager.toml in the home.
    """
    if check:
        place = Home.locate(home)
        chosen = start.load_settings(place, flags)
        log.configure(chosen.log_format)
        _check_beside_manager(place, chosen)
        print(json.dumps({"build": build.running()}))
    else:
        start.run(home, flags, as_json=as_json, detached=detached)


def _check_beside_manager(home: Home, chosen: settings.Settings) -> None:
    """Raise if `run` would fail to start, were the running manager to make way for it."""
    home_setup = HomeSetup(home, chosen)
    start.choose_program(home, chosen, home_setup)
    start.check_broker(home, chosen, home_setup)
    start_check.check(home, chosen, home_setup)
    if port := chosen.metrics_port:
        start.listen(chosen.metrics_host, 0 if start_check.manager_listens_on(home, port) else port)


def run_broker(home: _HomeOption = None, as_json: _JsonOption = False, **flags: str | None) -> None:
    """Run this host's NATS server in the foreground.

    Use this under a service manager such as systemd, with the setting start_broker off.
    """
    place = Home.locate(home)
    chosen = start.load_settings(place, flags)
    home_setup = HomeSetup(place, chosen)
    if not home_setup.runs_broker:
        what = f"{place.root} uses another host's broker"
        raise CotalError(Code.REFUSED, what, "disable this unit")
    program = own_broker.choose_program(place, home_setup.expected, chosen)
    take_home.refuse_if_running(place, "broker")
    own_broker.check_ports(place, home_setup.expected, chosen.broker_port, chosen.listen)
    take_home.make_private(place)
    with setting_up(place):
        lock = take_home.take_lock(place, "broker")
        identity = take_home.record_identity(place, "broker", chosen.broker_port, home_setup)
    start.leave_agents_tree(place)
    server_program.remember(place, program, server_program.check(place, program))
    broker.LocalBroker(place, identity, Keyring.open(place), program).become(lock)


def run_keeper(home: _HomeOption = None, as_json: _JsonOption = False) -> None:
    """Run the agents' parent process in the foreground.

    Use this under a service manager such as systemd, with the setting start_keeper off. SIGTERM
    stops every agent, giving each its grace period, and then the keeper itself.
    """
    place = Home.locate(home)
    stored = place.identity()
    if not _keeper_is_of_this_unit(place):
        take_home.refuse_if_running(place, "keeper")
    take_home.make_private(place)
    # A running keeper pins the port, so a new one is recorded first. It never picks one itself.
    # Bad settings are for the other two to report: agents need a keeper regardless.
    with contextlib.suppress(CotalError), setting_up(place):
        if stored is not None:
            chosen = start.load_settings(place, {})
            take_home.record_identity(place, "keeper", chosen.broker_port, HomeSetup(place, chosen))
    start.leave_agents_tree(place)
    os.execv(sys.executable, keeper.command(place, "cotal_keeper.foreground"))


def _keeper_is_of_this_unit(home: Home) -> bool:
    """True if systemd has restarted this command, and the keeper that it started still runs."""
    unit, pid = os.environ.get("COTAL_UNIT"), files.lock_holder(home.lock("keeper"))
    with contextlib.suppress(OSError):
        variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return os.fsencode(f"COTAL_UNIT={unit}") in variables
    return False


def migrate(
    home: _HomeOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Update the fleet's stored data for this release.

    Every manager does this by itself when it starts.
    """
    place = Home.locate(home)
    chosen = start.load_settings(place, {})
    log.configure(chosen.log_format)
    anyio.run(partial(migration.run, place, chosen, dry_run=dry_run, as_json=as_json))


def _flag(name: str) -> inspect.Parameter:
    field = settings.Settings.model_fields[name]
    text = f"{field.description}"
    if field.default is not None:
        text += f"  [default: {_as_typed(name, field.default)}]"
    annotation = Annotated[str | None, typer.Option(metavar="VALUE", help=text)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _as_typed(name: str, default: Any) -> str:
    """Return a setting's default as a user would type it."""
    if isinstance(default, tuple):
        return ",".join(map(format_duration, default))
    if name == "history_size":
        return f"{default >> 20}M"
    is_number = settings.Settings.model_fields[name].annotation is float
    if name == "journal_interval" or (is_number and name != "time_scale"):
        return format_duration(default)
    return str(default).lower()


def _with_flags(command: Callable[..., None], names: Iterable[str]) -> Callable[..., None]:
    own = list(inspect.signature(command).parameters.values())[:-1]
    return entry.with_parameters(command, [*own, *map(_flag, names)])


def main() -> None:
    # One flag for each setting, so that the two cannot drift apart.
    app.command("run")(_with_flags(run, settings.Settings.model_fields))
    app.command("broker")(_with_flags(run_broker, ("broker_port", "nats_server")))
    app.command("keeper")(run_keeper)
    app.command("cluster")(setup_commands.cluster)
    app.command("external")(setup_commands.external)
    app.command("migrate")(migrate)
    entry.run(app, "manager")
