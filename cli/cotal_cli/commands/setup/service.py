"""`cotal service install`. It only writes unit files, and changes neither the home nor systemd."""

import os
import pwd
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

from cotal import commands, files
from cotal.errors import Code, CotalError
from cotal.home import Component, Home
from cotal.models.messages import Name, PsInput
from cotal.text import is_alias, printable, quoted
from cotal_cli.commands.setup import ask_systemd, logout, stop_time, units
from cotal_cli.commands.setup.units import COMPONENTS, Units
from cotal_cli.invocation import Invocation, option, warn

_SBIN = "/usr/local/sbin:/usr/sbin:/sbin"


async def install(
    cli: Invocation,
    user: Annotated[
        bool, option("--user", "Write units for your user's systemd, not the system's.")
    ] = False,
    name: Annotated[
        str | None,
        option("--name NAME", "Name the units cotal-NAME-*, for a second home on this machine."),
    ] = None,
    run_as: Annotated[
        str | None,
        option("--run-as USER", "The user that system units run as.  [default: the home's owner]"),
    ] = None,
    folder: Annotated[
        Path | None, option("--dir DIR", "Write the units here, not into systemd's folder.")
    ] = None,
) -> None:
    """Write the systemd units, and print the commands to enable them.

    There is one unit each for the manager, the broker (its NATS server) and the keeper (the agents'
    parent process).
    """
    from cotal_cli.commands.setup.units.render import UnitParameters, render

    if name is not None and not is_alias(name):
        raise CotalError(
            Code.INVALID_INPUT,
            f"--name: {quoted(name)} is not a valid name",
            "use up to 63 of a-z, 0-9, - and _",
        )
    if user and run_as is not None:
        raise CotalError(
            Code.INVALID_INPUT, "--run-as is for system units", "leave out --run-as or --user"
        )
    home, prefix = cli.home, "cotal" if name is None else f"cotal-{name}"
    ours = Units(Path(os.path.abspath(folder or units.default_folder(user))), prefix, user)
    account = _account(home, user, run_as)
    server = _server_variable()
    runs_as = None if user else account.pw_name
    parameters = UnitParameters(
        prefix, str(home.root), sys.executable, runs_as, server, ask_systemd.version()
    )
    texts = {ours.path(component): render(parameters, component) for component in _components(home)}
    _check_no_conflict(home, ours)
    _write(ours.folder, texts)

    warnings, steps = _advice(home, ours, account)
    warnings += stop_time.warnings(ours, await _running_agents(cli))
    if server is None and "broker" in _components(home):
        warnings.append("found no nats-server: install it, or set nats_server in manager.toml")
    variables = units.configuration(user) / f"cotal/{prefix}.env"
    for warning in warnings:
        warn(warning)
    lines = [
        *(f"wrote {path}" for path in texts),
        f"the manager's variables, if any, go in {variables}",
        "next:",
        *(f"  {step}" for step in steps),
    ]
    document = {
        "units": list(map(str, texts)),
        "environmentFile": str(variables),
        "warnings": warnings,
        "next": steps,
    }
    cli.show(document, lambda: print(*map(printable, lines), sep="\n"))


async def _running_agents(cli: Invocation) -> dict[str, stop_time.Stop]:
    """Return how the agents on this host stop, by fleet and group, if a manager can say."""
    if cli.remote or files.lock_holder(cli.home.lock("manager")) is None:
        return {}
    try:
        listed, here = await cli.call(commands.PS, PsInput()), cli.client.identity().host
        names = [Name(name=agent.name) for agent in listed.agents if agent.host == here]
        agents = await cli.call_each(commands.INSPECT, names)
    except CotalError:
        return {}
    return {
        f"{spec.fleet} {agent.group or agent.name}": stop_time.Stop(
            spec.grace_ms, [f"{spec.fleet} {other}" for other in spec.after or ()]
        )
        for agent in agents
        if (spec := agent.spec) is not None
    }


def _components(home: Home) -> list[Component]:
    identity = home.stored_identity()
    joined = identity is not None and identity.broker.server is None
    return [component for component in COMPONENTS if not (joined and component == "broker")]


def _account(home: Home, user: bool, run_as: str | None) -> pwd.struct_passwd:
    """Return the user that the units run as, after checking that the home suits that user."""
    owner = home.root.stat().st_uid if home.root.exists() else None
    if owner is not None and not home.root.is_dir():
        raise CotalError(
            Code.INVALID_INPUT, f"the home {home.root} is not a directory", "name a directory"
        )
    uid = os.geteuid() if user or owner is None else owner
    try:
        account = pwd.getpwuid(uid) if run_as is None else pwd.getpwnam(run_as)
    except (KeyError, ValueError):
        raise CotalError(
            Code.INVALID_INPUT,
            f"there is no user {uid if run_as is None else quoted(run_as)}",
            "create one with `useradd --system --create-home`, or name another with --run-as",
        ) from None
    if owner not in (None, account.pw_uid):
        raise CotalError(
            Code.INVALID_INPUT,
            f"{home.root} does not belong to {account.pw_name}",
            "name a home of that user's with --home",
        )
    # Under sudo, the default home is in root's directory.
    if owner is None and account.pw_uid != uid and home.root.is_relative_to(Path.home()):
        raise CotalError(
            Code.INVALID_INPUT,
            f"{home.root} is in your own directory, not in one for {account.pw_name}",
            "name another home, such as --home /var/lib/cotal",
        )
    if not re.fullmatch(r"[\w.@$-]+", account.pw_name):
        raise CotalError(
            Code.INVALID_INPUT,
            f"a unit cannot name the user {quoted(account.pw_name)}",
            "name another with --run-as",
        )
    return account


def _server_variable() -> str | None:
    """Return the `NAME=value` by which a unit finds nats-server, or None if there is none.

    A unit needs it because it gets neither this shell's PATH nor its other variables.
    """
    named = os.environ.get("COTAL_NATS_SERVER")
    search_path = f"{os.environ.get('PATH', os.defpath)}:{_SBIN}"
    found = shutil.which(named or "nats-server", path=search_path)
    if found is None:
        return None
    # PATH is preferred, because COTAL_NATS_SERVER would override manager.toml.
    path = os.path.abspath(found)
    return f"COTAL_NATS_SERVER={path}" if named else f"PATH={os.path.dirname(path)}"


def _check_no_conflict(home: Home, ours: Units) -> None:
    for path in map(ours.path, COMPONENTS):
        other = units.home_of(path)
        if os.path.lexists(path) and other != str(home.root):
            whose = f"serves another home, {other}" if other else "was not written by this command"
            raise CotalError(
                Code.CONFLICT, f"{path} {whose}", "choose other names with --name, or remove it"
            )
    present = units.find(home)
    if present is not None and (present.prefix, present.user) != (ours.prefix, ours.user):
        raise CotalError(
            Code.CONFLICT,
            f"{home.root} already has units, such as {present.path('manager')}",
            "repeat the --name and --user that wrote them, or disable and remove them first",
        )


def _write(folder: Path, texts: dict[Path, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            files.replace(path, text.encode(), durable=True)
            # `cotal up` runs as the home's owner, and must be able to read the unit.
            path.chmod(0o644)
    except PermissionError:
        raise CotalError(
            Code.FAILED, f"may not write into {folder}", "use sudo, --user or --dir"
        ) from None


def _advice(home: Home, ours: Units, account: pwd.struct_passwd) -> tuple[list[str], list[str]]:
    """Return the warnings to show, and the commands that the user should run next."""
    warnings, steps = [], []
    who, where = shlex.quote(account.pw_name), shlex.quote(str(home.root))
    if ours.user and not logout.lingers(account.pw_name):
        warnings.append(f"lingering is off for {who}: agents end at logout, and wait for a login")
        steps.append(f"loginctl enable-linger {who}")
    if not ours.user and account.pw_uid == 0:
        warnings.append("every agent will run as root; --run-as names another user")
    if not ours.user and not home.root.exists():
        steps.append(f"sudo install -d -m 700 -o {who} {where}")
    held = (part for part in COMPONENTS if files.lock_holder(home.lock(part)) is not None)
    if not all(ours.runs(home, component) for component in held):
        warnings.append("this home is running outside systemd; moving it restarts its agents once")
        steps.append(f"cotal down --with-agents --home {where}")
    usual = units.default_folder(ours.user)
    if ours.folder != usual:
        copy = ["install", "-D", "-m", "644", "-t", usual, *map(ours.path, _components(home))]
        steps.append(("" if ours.user else "sudo ") + shlex.join(map(str, copy)))
    steps += [ours.systemctl("daemon-reload"), ours.systemctl("enable --now", *_components(home))]
    return warnings, steps
