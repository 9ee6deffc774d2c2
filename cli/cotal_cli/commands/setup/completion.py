"""`cotal completion`."""

from enum import StrEnum
from typing import Annotated

from typer._completion_shared import get_completion_script

from cotal_cli.invocation import Invocation, argument


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


async def completion(
    cli: Invocation, shell: Annotated[Shell, argument("SHELL", "Your shell: bash, zsh or fish.")]
) -> None:
    """Print a script that completes commands and names in a shell.

    Example:
      eval "$(cotal completion bash)"
    """
    script = get_completion_script(prog_name="cotal", complete_var="_COTAL_COMPLETE", shell=shell)
    cli.show({"script": script}, lambda: print(script))
