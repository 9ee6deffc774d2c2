"""`cotal completion`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer._completion_shared import get_completion_script

from cotal_cli.invocation import Invocation


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


async def completion(cli: Invocation, shell: Annotated[Shell, typer.Argument()]) -> None:
    """Print the script that completes commands and names: eval "$(cotal completion bash)"."""
    script = get_completion_script(prog_name="cotal", complete_var="_COTAL_COMPLETE", shell=shell)
    cli.show({"script": script}, lambda: print(script))
