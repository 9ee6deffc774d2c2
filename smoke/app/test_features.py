"""A feature is a folder and its lines in `app/features.py`. The manager works without them."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import cotal_manager
from cotal import commands

PACKAGE = Path(cotal_manager.__file__).parent
FEATURES = {init.parent.name for init in PACKAGE.glob("features/*/__init__.py")}


def use_copy(site):
    """Make the site's manager run from a copy of the package, and return that copy."""
    copy = shutil.copytree(PACKAGE, site.folder / "source" / PACKAGE.name)
    site.env["PYTHONPATH"] = str(copy.parent)
    site.manager_command = [sys.executable, "-P", "-m", "cotal_manager"]
    return copy


def start_without(site, features):
    copy = use_copy(site)
    for name in features:
        shutil.rmtree(copy / "features" / name)
    listing, named = copy / "app/features.py", re.compile(rf" +({'|'.join(features)})[.,]")
    lines = listing.read_text().splitlines(keepends=True)
    listing.write_text("".join(line for line in lines if not named.match(line)))
    site.start()


@pytest.mark.parametrize(
    "deleted",
    [
        ["jobs", "schedules", "tasks", "lanes", "prompts", "mail", "notifications"],
        sorted(FEATURES - {"agents"}),
    ],
    ids=["jobs-tasks-lanes", "all-but-agents"],
)
def test_a_manager_without_some_features_runs_an_agent(site, deleted):
    start_without(site, deleted)
    first = site.spawn("alpha")
    creds = site.creds(first)
    assert site.agent_pids("alpha") == [first["pid"]]
    assert not {each["name"] for each in site.call("status")["controllers"]} & set(deleted)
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
    start_without(reduced, ["jobs", "schedules", "tasks", "lanes"])
    refusal = reduced.refusal("restore", rows=full.call("backup")["rows"])
    assert refusal.code == "invalid-input"
    assert "spec.alpha" not in reduced.rows().names()


def test_the_manuals_example_of_a_new_feature_works(site):
    page = (Path(__file__).parents[2] / "docs/adding-a-feature.md").read_text()
    copy = use_copy(site)
    (copy / "features/endings").mkdir()
    (copy / "features/endings/__init__.py").write_text(page.split("```python")[1].split("```")[0])
    with (copy / "app/features.py").open("a") as listing:
        listing.write(
            "from cotal_manager.features import endings\nFEATURES += (endings.install,)\n"
        )
    site.start().spawn("web")
    site.cotal("stop", "web")
    assert site.rows().get("ending.web")["cause"] == "stopped"


def test_the_features_together_answer_each_command_of_the_contract_once(fleet):
    info = json.loads(fleet.run(fleet.connect().request("$SRV.INFO", timeout=10)).data)
    served = sorted(endpoint["name"] for endpoint in info["endpoints"])
    declared = {command.name for command in (*commands.ALL, *commands.BETWEEN_HOSTS)}
    assert served == sorted(declared - {commands.REDEEM.name})
