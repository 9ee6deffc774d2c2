"""A build is named by its sources, wherever they are."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from cotal import __version__, build

PACKAGES = ("cotal", "cotal_keeper", "cotal_terminal", "cotal_manager", "cotal_cli")


@pytest.fixture
def copy(tmp_path: Path) -> Path:
    for package in PACKAGES:
        source = Path(find_spec(package).origin).parent
        shutil.copytree(source, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def build_in(folder: Path) -> str:
    code = "from cotal import build; print(build.installed())"
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return subprocess.check_output(
        [sys.executable, "-Pc", code], env=environment, text=True
    ).strip()


def test_the_same_sources_in_another_folder_are_the_same_build(copy: Path) -> None:
    (copy / "cotal" / ".#dangling.py").symlink_to("nowhere")
    assert build_in(copy) == build.installed()
    assert build.installed().startswith(f"{__version__}+")


def test_a_change_to_any_package_makes_another_build_without_importing_it(copy: Path) -> None:
    builds = {build_in(copy)}
    for package in PACKAGES:
        changed = "errors.py" if package == "cotal" else "__init__.py"
        (copy / package / changed).write_text("raise SystemExit(1)\n")
        builds.add(build_in(copy))
    assert len(builds) == len(PACKAGES) + 1
