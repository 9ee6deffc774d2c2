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
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", {"test_short", "test_long"}),
        ("--quick test_rows.py", {"test_short"}),
        ("--quick -k long", {"test_long"}),
        ("--quick -m slow", {"test_long"}),
        ("--quick test_rows.py::test_long", {"test_long"}),
    ],
)
def test_a_slow_test_is_left_out_only_of_a_quick_run_that_names_none(tmp_path, arguments, expected):
    (tmp_path / "test_rows.py").write_text(ROWS)
    plugin = ["-o", f"pythonpath={ROOT}", "-p", "smoke.rig.quick"]
    argv = [sys.executable, "-m", "pytest", "-rp", *plugin, *arguments.split()]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    printed = subprocess.check_output(argv, cwd=tmp_path, env=env, text=True)
    passed = {line.split("::")[1] for line in printed.splitlines() if line.startswith("PASSED")}
    assert passed == expected
    assert ("Slow tests were left out" in printed) == ("test_long" not in expected)
