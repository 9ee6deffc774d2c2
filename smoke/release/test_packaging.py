"""The product outside the checkout, and a later release of it meeting this one."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from cotal import revisions
from smoke.rig.console import Console

# How the programs are installed is the subject here.
pytestmark = pytest.mark.installed

ROOT = Path(__file__).parents[2]


def run(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout


def test_a_built_wheel_runs_outside_the_checkout(site):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", site.folder, cwd=ROOT)
    (wheel,) = site.folder.glob("*.whl")
    prefix = site.folder / "venv"
    venv.create(prefix, symlinks=True)
    python = prefix / "bin/python"
    run(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    # The dependencies, but not the checkout: a folder added this way has its .pth files ignored.
    (next(prefix.glob("lib/*/site-packages")) / "deps.pth").write_text(
        sysconfig.get_path("purelib")
    )
    site.env.pop("PYTHONPATH", None)
    where = run(python, "-c", "import cotal; print(cotal.__file__)", cwd=site.folder, env=site.env)
    assert str(prefix) in where

    def cotal(*arguments):
        return run(prefix / "bin/cotal", *arguments, env=site.env, cwd=site.folder)

    site.start(command=[prefix / "bin/manager"])
    assert "running" in cotal("spawn", "a", "--", "sleep", "3600")
    console = Console(site, program=prefix / "bin/cotal")
    assert console.log_in().get("/static/console.js").status_code == 200
    assert "/agents/a" in console.log_in().get("/parts/fleet").text
    assert (
        json.loads(cotal("contract", "show", "status", "--json"))["revision"] == revisions.newest()
    )


@pytest.mark.slow
def test_a_pinned_caller_of_an_older_revision_is_still_answered(site):
    later = site.folder / "later"
    shutil.copytree(ROOT / "contracts/cotal", later / "cotal")
    model = later / "cotal/models/status.py"
    model.write_text(
        model.read_text().replace("    attempted:", "    novelty: int = 7\n    attempted:")
    )
    environment = site.env | {"PYTHONPATH": str(later)}
    added = run(sys.executable, "-m", "cotal.revisions", env=environment, cwd=site.folder)
    assert (
        added == f"added revision {revisions.newest() + 1}: hosts, peer-sweep, reconcile, status\n"
    )

    site.env, unchanged = environment, site.env
    site.start()
    site.env = unchanged
    subject = f"cotal.default.manager.{site.home.identity().instance}.status"
    unpinned = json.loads(site.run(site.connect().request(subject, timeout=20)).data)
    assert unpinned["staticReconciliation"]["lastSweep"]["novelty"] == 7
    pinned = site.json("status")["staticReconciliation"]["lastSweep"]
    assert "attempted" in pinned and "novelty" not in pinned
