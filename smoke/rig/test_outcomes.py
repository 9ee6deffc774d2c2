"""The harness itself: what counts as green, and that nothing outlives a test."""

import subprocess
import sys
from pathlib import Path

from smoke.rig.processes import alive

ROWS = """
import subprocess, pytest
from smoke.rig import processes
from smoke.rig.outcomes import NotMeasured

def test_passes(): assert 1 + 1 == 2
def test_skipped(): pytest.skip("later")
def test_expected_to_fail(): pytest.xfail("later")
def test_no_server(): raise NotMeasured("no server")
@pytest.mark.timeout(0.1)
def test_hangs(): subprocess.run(["sleep", "60"])
def test_fails_with_a_daemon_running():
    with processes.contained():
        subprocess.run("setsid env -i sleep 3600 >/dev/null 2>&1 & echo $! > pid", shell=True)
        assert False
"""


def test_only_a_passed_row_is_green_and_a_failed_one_leaves_no_process(tmp_path, reaper):
    (tmp_path / "test_rows.py").write_text(ROWS)
    root = Path(__file__).parents[2]
    argv = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-o",
        f"pythonpath={root}",
        "-p",
        "smoke.rig.outcomes",
    ]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "5 failed, 1 passed" in done.stdout) == (1, True), (
        done.stdout + done.stderr
    )
    assert [
        line for line in done.stdout.splitlines() if line.startswith(("PENDING", "NOT MEASURED"))
    ] == [
        "PENDING test_rows.py::test_skipped",
        "PENDING test_rows.py::test_expected_to_fail",
        "NOT MEASURED test_rows.py::test_no_server",
        "NOT MEASURED test_rows.py::test_hangs",
    ]
    assert not alive(int((tmp_path / "pid").read_text()))
