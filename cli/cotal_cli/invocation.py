"""What every command shares: its common options, its client, and the way to declare its own."""

import json
import os
import sys
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from cotal import waiting
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, RESOLVE, Command, In, Out
from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal.models.base import Wire, invalid_input
from cotal.models.library import ValidationError
from cotal.models.messages import Names
from cotal.text import format_duration, parse_duration, printable

if TYPE_CHECKING:
    from cotal.client import Client

Function = Callable[..., Coroutine[Any, Any, int | None]]
"""A command takes an `Invocation` first, and may return an exit code. Its docstring is its help."""

_Command = TypeVar("_Command", bound=Callable[..., Any])

_FOR_AGENTS: set[Callable[..., Any]] = set()


class Option:
    def __init__(self, flags: list[str], placeholder: str | None, help: str) -> None:
        self.flags = flags
        self.placeholder = placeholder
        self.help = help


class Argument:
    def __init__(self, placeholder: str, help: str, settings: dict[str, Any]) -> None:
        self.placeholder = placeholder
        self.help = help
        self.settings = settings
        """These are passed on to Typer."""


def option(usage: str, help: str) -> Option:
    """Declare an option. `usage` has its flags, then any placeholder, as in "--lines -n N"."""
    flags = [word for word in usage.split() if word.startswith("-")]
    placeholder = usage.split()[len(flags) :]
    return Option(flags, "".join(placeholder) or None, help)


def argument(placeholder: str, help: str, **settings: Any) -> Argument:
    return Argument(placeholder, help, settings)


COMMON_OPTIONS = {
    "home": Annotated[
        str | None,
        option(
            "--home DIR",
            "This host's state directory.  [default: $COTAL_HOME, or $XDG_STATE_HOME/cotal]",
        ),
    ],
    "creds": Annotated[
        str | None,
        option(
            "--creds FILE",
            "Connect with this credential file instead of a home.  [default: $COTAL_CREDS]",
        ),
    ],
    "as_json": Annotated[bool, option("--json", "Print the result as one JSON document.")],
    "timeout": Annotated[
        str | None,
        option(
            "--timeout SECONDS",
            "Stop waiting after this long, and exit 3.  [default: 60, but longer "
            "for commands that wait for a rollout, a job, a lane, a turn or mail]",
        ),
    ],
}


class Invocation(NamedTuple):
    """One run of a command: the common options that it was given, and a client for the manager."""

    home: Home
    as_json: bool
    given_timeout_s: float | None
    client: "Client"
    passed_on: list[str]
    """The options that `up` or `restore` did not know, which are for `manager run`."""

    @property
    def timeout_s(self) -> float:
        return self.given_timeout_s or DEFAULT_TIMEOUT_S

    @property
    def remote(self) -> bool:
        """True if a credential is used, so this machine's home says nothing about the fleet."""
        return self.client.creds_file is not None

    def require_home(self, command: str) -> None:
        if self.remote:
            what = f"`{command}` works on one host's home directory, so it cannot use a credential"
            raise CotalError(Code.INVALID_INPUT, what, "run it on that host, or give --home")

    def require_terminal(self, command: str, remedy: str) -> None:
        if self.as_json or not (os.isatty(0) and os.isatty(1)):
            raise CotalError(
                Code.INVALID_INPUT, f"`{command}` needs a terminal, and cannot print JSON", remedy
            )

    def check_follow(self, follow: bool) -> None:
        if follow and self.as_json:
            what = "--json cannot be used with --follow, which never ends"
            raise CotalError(Code.INVALID_INPUT, what, "leave out --json or --follow")

    async def resolve(self, names: list[str]) -> list[str]:
        """Return the names, with each replica set replaced by its replicas."""
        return (await self.call(RESOLVE, Names(names=names))).names

    async def call(self, command: Command[In, Out], request: In) -> Out:
        return await self.client.call(command, request, timeout_s=self.timeout_s)

    async def call_each(self, command: Command[In, Out], requests: list[In]) -> list[Out]:
        """Send the requests concurrently. All of them finish before any failure is raised."""
        if len(requests) == 1:
            return [await self.call(command, requests[0])]
        import asyncio

        await waiting.event_loop()
        calls = [asyncio.ensure_future(self.call(command, request)) for request in requests]
        await asyncio.gather(*calls, return_exceptions=True)
        return [call.result() for call in calls]

    def show(self, document: Any, as_text: Callable[[], None]) -> None:
        """Print `document` if --json was given, and otherwise call `as_text`.

        A model is turned into its document only if that is printed.
        """
        if self.as_json:
            print(json.dumps(document.document() if isinstance(document, Wire) else document))
        else:
            as_text()


def as_agent(command: _Command) -> _Command:
    """Mark a command that uses the agent's own credential when it is run inside an agent.

    A home or a credential that the caller names takes precedence.
    """
    _FOR_AGENTS.add(command)
    return command


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def without_repeats(emit: Callable[[str], None]) -> Callable[[str], None]:
    """Wrap `emit`, so that a message is dropped if it equals the one before it."""
    last: str | None = None

    def emit_if_new(message: str) -> None:
        nonlocal last
        if message != last:
            emit(message)
        last = message

    return emit_if_new


def duration(flag: str, text: str, most_s: float) -> float:
    """Parse a flag's duration into seconds, or raise an error that names the flag."""
    try:
        seconds = parse_duration(text)
        if seconds > most_s:
            raise ValueError(f"the limit is {format_duration(most_s)}")
    except ValueError as error:
        raise invalid_flag(flag, str(error)) from None
    return seconds


def invalid_flag(flag: str, why: str) -> CotalError:
    return CotalError(Code.INVALID_INPUT, f"{flag}: {why}", "correct it and try again")


async def invoke(
    command: Function,
    client_class: type["Client"],
    options: dict[str, Any],
    passed_on: list[str],
    home: str | None = None,
    creds: str | None = None,
    as_json: bool = False,
    timeout: str | None = None,
) -> int | None:
    timeout_s = None if timeout is None else duration("--timeout", timeout, MAX_TIMEOUT_S)
    if timeout_s == 0:
        raise CotalError(
            Code.INVALID_INPUT, "--timeout: must be above 0", "give a number of seconds, such as 30"
        )
    named = home or creds or any(map(os.environ.get, ("COTAL_HOME", "COTAL_CREDS")))
    is_agent = command in _FOR_AGENTS and "COTAL_LIFECYCLE_UID" in os.environ and not named
    async with client_class.of_agent() if is_agent else client_class(home, creds=creds) as client:
        client.on_warning = warn
        try:
            return await command(
                Invocation(client.home, as_json, timeout_s, client, passed_on), **options
            )
        except ValidationError as error:
            raise invalid_input(error) from None
