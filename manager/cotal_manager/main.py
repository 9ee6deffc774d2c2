"""The `manager` command's entry point."""

from cotal import collector


def main() -> None:
    with collector.loading():
        from cotal_manager import program

    program.main()
