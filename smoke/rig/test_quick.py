"""Which tests `--quick` leaves out, and that it says so."""

import os
import subprocess
import sys

import pytest

from smoke.rig.tools import ROOT

ROWS = """
import pytest

def test_short(): pass
@pytest.mark.slow
def test_long(): pass
@pytest.mark.slow_except(row=2)
@pytest.mark.parametrize("row", [1, 2])
def test_row(row): pass
"""
QUICK, SLOW = {"test_short", "test_row[2]"}, {"test_long", "test_row[1]"}


def run_pytest(folder, source, arguments):
    (folder / "test_rows.py").write_text(source)
    plugin = ["-o", f"pythonpath={ROOT}", "-p", "smoke.rig.quick"]
    argv = [sys.executable, "-m", "pytest", "-rp", *plugin, *arguments.split()]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", QUICK | SLOW),
        ("--quick test_rows.py", QUICK),
        ("--quick -m slow", SLOW),
        ("--quick -k long", {"test_long"}),
        ("--quick test_rows.py::test_row[1]", {"test_row[1]"}),
    ],
)
def test_a_slow_test_is_left_out_only_of_a_quick_run_that_names_none(tmp_path, arguments, expected):
    printed = run_pytest(tmp_path, ROWS, arguments).stdout
    passed = {line.split("::")[1] for line in printed.splitlines() if line.startswith("PASSED")}
    assert passed == expected
    assert ("Slow tests were left out" in printed) == (expected == QUICK)


def test_a_quick_case_that_does_not_exist_is_an_error(tmp_path):
    done = run_pytest(tmp_path, ROWS.replace("row=2", "row=3"), "--quick")
    assert done.returncode != 0
    assert "no case of test_row has {'row': 3}" in done.stdout
