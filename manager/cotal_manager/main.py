"""The `manager` command's entry point."""

from cotal import collector


def main() -> None:
    with collector.loading():
        from cotal_manager.app import commands

    commands.main()
