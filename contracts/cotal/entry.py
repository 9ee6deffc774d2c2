"""Run a CLI so that it fails with a message and the documented exit code, never a traceback."""

import contextlib
import errno
import io
import json
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from cotal import __version__
from cotal.errors import Code, CotalError
from cotal.text import printable

if TYPE_CHECKING:
    import inspect

    import typer

_INTERRUPTED = 130

_LIKELY_SLIPS = {
    **dict.fromkeys(("spawn", "run", "exec"), "put `--` before the command to run"),
    **dict.fromkeys(
        ("send", "prompt", "input"), "put TEXT in quotes, and after `--` if it begins with a dash"
    ),
    "apply": "give the fleet file with -f",
    "status": "run `cotal ps NAME` to see an agent",
    "inbox": "give `--of NAME` to see an agent's mail",
}


def run(app: "typer.Typer", program: str) -> NoReturn:
    run_function(lambda arguments: _run_app(app, program, arguments), program)


def run_function(function: Callable[[list[str]], int | None], program: str) -> NoReturn:
    """Call `function` with the arguments, and exit with the code that it returns."""
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] or ["--help"]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if own == ["--version"]:
        print(f"{program} {__version__}")
        sys.exit()
    try:
        code = function(arguments)
        sys.stdout.flush()
        sys.exit(code)
    except CotalError as error:
        failure = error
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except OSError as error:
        if error.errno == errno.EPIPE:
            _exit(1)  # The reader has left. Typer says no word of that either.
        failure = _os_failure(error)
    _report(failure, as_json="--json" in own)
    _exit(failure.exit_code)


def _report(failure: CotalError, *, as_json: bool) -> None:
    if as_json:
        with contextlib.suppress(OSError):  # Standard output may be the very thing that failed.
            print(json.dumps(failure.document()), flush=True)
            return
    for line in failure.message.split("\n"):
        print(f"error: {printable(line)}", file=sys.stderr)
    print(f"  next: {printable(failure.remedy)}", file=sys.stderr)


def _run_app(app: "typer.Typer", program: str, arguments: list[str]) -> int | None:
    import typer

    try:
        code: int | None = app(arguments, prog_name=program, standalone_mode=False)
        return code
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        usage = f"see `{context.command_path if context else program} --help`"
        if (
            context
            and context.info_name in _LIKELY_SLIPS
            and program == "cotal"
            and "--" not in arguments
        ):
            usage = f"{_LIKELY_SLIPS[context.info_name]}, or {usage}"
        raise CotalError(Code.INVALID_INPUT, error.format_message(), usage) from None


def _exit(code: int) -> NoReturn:
    """Exit, and drop any output that cannot be written."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


def with_parameters(
    function: Callable[..., None], parameters: list["inspect.Parameter"]
) -> Callable[..., None]:
    """Give `function` a computed signature, from which Typer reads the command's options."""
    import inspect

    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def _os_failure(error: OSError) -> CotalError:
    where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    remedy = "check the path, its permissions and the free space"
    return CotalError(Code.FAILED, f"{where}{error.strerror or error}", remedy)
