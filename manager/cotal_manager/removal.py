"""Deleting folders that an agent has filled."""

import os
import subprocess
from pathlib import Path


def remove_trees(folders: list[Path]) -> None:
    """Remove the folders, however deep or read-only an agent has left its files."""
    commands = [["chmod", "-R", "u+rwX"]] * (os.geteuid() != 0) + [["rm", "-rf"]]
    for command in commands:
        subprocess.run([*command, "--", *folders], check=False, capture_output=True)
