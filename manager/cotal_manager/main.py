"""The `manager` command's entry point."""

import sys

from cotal import collector


def main() -> None:
    with collector.loading():
        from cotal import entry
        from cotal_manager.app import plain_run

    if run := plain_run.command(sys.argv[1:]):
        entry.run_function(lambda _: run(), "manager")
    with collector.loading():
        from cotal_manager.app import commands

    commands.main()
