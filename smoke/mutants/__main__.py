"""`python -m smoke.mutants [NAME...]`: each mutant's check must pass without it, and fail by
assertion with it. A crash or a time-out of the check does not count as catching it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from smoke.mutants.catalogue import MUTANTS
from smoke.mutants.mutant import ROOT

_SOURCES = ("contracts", "manager", "cli")
_AT_ONCE = 3


def run_checks(checks, mutant=None):
    """Run the checks in a scratch copy. Return their kinds of failure, and pytest's output."""
    with tempfile.TemporaryDirectory(prefix="mutant-") as scratch:
        copy = Path(scratch, "copy")
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        (copy / ".cache").symlink_to(ROOT / ".cache")
        if mutant is not None:
            path = copy / mutant.file
            path.write_text(path.read_text().replace(mutant.old, mutant.new))
        report = Path(scratch, "report.xml")
        options = ["-q", f"--junitxml={report}", f"--basetemp={scratch}/tmp"]
        sources = os.pathsep.join(str(copy / name) for name in _SOURCES)
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *([] if mutant else ["-n", "4"]), *checks],
            cwd=copy,
            # Ahead of the installed checkout, for the tests and for every process that they start.
            env=os.environ | {"PYTHONPATH": sources, "PYTHONDONTWRITEBYTECODE": ""},
            capture_output=True,
            text=True,
        )
        found = (
            ElementTree.parse(report).findall(".//property[@name='outcome']")
            if report.exists()
            else []
        )
        kinds = {outcome.get("value") for outcome in found}
        return kinds or ({"error"} if done.returncode else set()), done.stdout + done.stderr


def judge(mutant):
    kinds, output = run_checks([mutant.check], mutant)
    if kinds == {"assertion"}:
        print(f"passed        {mutant.name}", flush=True)
        return True
    outcome = "not measured" if kinds == {"not measured"} else "failed"
    why = "its check did not fail by assertion" if kinds else "it survived"
    print(f"{outcome:13} {mutant.name}: {why}\n{output[-1500:]}", flush=True)
    return False


def main():
    known = {mutant.name: mutant for mutant in MUTANTS}
    if unknown := [name for name in sys.argv[1:] if name not in known]:
        sys.exit(f"no such mutant: {', '.join(unknown)}")
    chosen = [known[name] for name in sys.argv[1:] or known]
    kinds, output = run_checks(sorted({mutant.check for mutant in chosen}))
    if kinds:
        sys.exit(f"{output}\nthe baseline is not green, so no mutant was measured")
    print("the baseline is green", flush=True)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        caught = sum(pool.map(judge, chosen))
    print(f"{caught} passed, {len(chosen) - caught} failed")
    sys.exit(caught != len(chosen))


if __name__ == "__main__":
    main()
