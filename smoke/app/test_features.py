"""A feature is a folder and its lines in `app/features.py`. The manager works without them."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import cotal_manager

PACKAGE = Path(cotal_manager.__file__).parent
FEATURES = {init.parent.name for init in PACKAGE.glob("features/*/__init__.py")}


def start_without(site, features):
    """Start a manager from a copy of the package in which these features are deleted."""
    copy = shutil.copytree(PACKAGE, site.folder / "source" / PACKAGE.name)
    for name in features:
        shutil.rmtree(copy / "features" / name)
    listing, named = copy / "app/features.py", re.compile(rf" +({'|'.join(features)})[.,]")
    lines = listing.read_text().splitlines(keepends=True)
    listing.write_text("".join(line for line in lines if not named.match(line)))
    site.env["PYTHONPATH"] = str(copy.parent)
    site.start(command=[sys.executable, "-P", "-m", "cotal_manager"])


@pytest.mark.parametrize(
    "deleted",
    [["jobs", "tasks", "lanes"], sorted(FEATURES - {"agents"})],
    ids=["jobs-tasks-lanes", "all-but-agents"],
)
def test_a_manager_without_some_features_runs_an_agent(site, deleted):
    start_without(site, deleted)
    first = site.spawn("alpha")
    creds = site.creds(first)
    assert site.agent_pids("alpha") == {first["pid"]}
    assert site.call("status")["controllers"] == []
    assert "board.claims" not in site.rows().names()

    site.cotal("restart", "alpha")
    assert site.agent("alpha")["lifecycleUid"] != first["lifecycleUid"]
    assert not site.accepts(creds)
    site.cotal("stop", "--all")
    assert not site.agent_pids("alpha")


def test_a_backup_with_the_rows_of_a_missing_feature_is_refused_whole(sites):
    full, reduced = sites("full").start(), sites("reduced")
    full.spawn("alpha")
    full.cotal("task", "add", "Port the parser")
    start_without(reduced, ["jobs", "tasks", "lanes"])
    refusal = reduced.refusal("restore", rows=full.call("backup")["rows"])
    assert refusal.code == "invalid-input"
    assert "spec.alpha" not in reduced.rows().names()
