"""Fills in the unit templates beside this file, quoting paths so that systemd expands nothing."""

import json
from dataclasses import dataclass
from importlib import resources
from string import Template

from cotal.errors import Code, CotalError
from cotal.home import Component
from cotal.text import quoted
from cotal_cli.commands.setup.units import HOME_KEY


@dataclass(frozen=True)
class UnitParameters:
    prefix: str
    home: str
    python: str
    account: str | None
    """The user that system units run as, or None for a user's own units."""
    server: str | None
    """A `NAME=value` by which the broker finds its program."""
    systemd_version: int = 0


def render(parameters: UnitParameters, component: Component) -> str:
    template = resources.files(__package__).joinpath(f"{component}.service.in").read_text("utf-8")
    filled = Template(template).substitute(
        prefix=parameters.prefix,
        home=_quote(parameters.home),
        mark=HOME_KEY + json.dumps(parameters.home, ensure_ascii=False),
        manager=f"{_program(parameters.python)} -P -m cotal_manager",
        python=_program(parameters.python),
        account=f"User={parameters.account}" if parameters.account else "\0",
        server=f"Environment={_quote(parameters.server)}" if parameters.server else "\0",
        subgroup="DelegateSubgroup=keeper" if parameters.systemd_version >= 254 else "\0",
        target="multi-user.target" if parameters.account else "default.target",
    )
    notice = "# `cotal service install` rewrites this file. Change it with `systemctl edit`.\n"
    # NUL stands for a line that does not apply.
    return notice + filled.replace("\0\n", "")


def _program(path: str) -> str:
    """Quote a program for `ExecStart`. A leading colon stops systemd from expanding `$`."""
    if set(path) & set("\"'\\"):
        # systemd refuses these in a program's path however they are escaped, but not in arguments.
        return f""":/bin/sh -c 'exec "$@"' sh {_quote(path)}"""
    return _quote(f":{path}")


def _quote(text: str) -> str:
    if not text.isprintable():
        raise CotalError(
            Code.INVALID_INPUT,
            f"{quoted(text)} has a character that is unprintable or not UTF-8",
            "a unit cannot hold it: use another path",
        )
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
