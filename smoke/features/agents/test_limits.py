"""A host without cgroups. Those with them are tested in the guest, by smoke/vm/test_limits.py."""

import subprocess
import sys


def test_a_host_without_cgroups_is_not_chosen_and_says_why(fleet):
    for command in (
        ["spawn", "a", "--max-cpu", "1"],
        ["spawn", "a", "--max-processes", "9"],
        ["run", "--max-processes", "9"],
    ):
        said = fleet.cotal(*command, "--", "touch", fleet.folder / "ran", code=None)
        assert said.returncode != 0 and "needs a cgroup, but" in said.stderr
    assert fleet.json("ps", "--all")["agents"] == []
    assert not (fleet.folder / "ran").exists()
    rows = [row.split() for row in fleet.cotal("host", "doctor").stdout.splitlines()]
    assert ["sampled", "-", "limits"] in [row[1:4] for row in rows]


def test_an_earlier_keeper_is_not_handed_limits_that_it_would_ignore(site):
    earlier = "import cotal_keeper.protocol as p; p.CgroupSupport.frame = lambda _: None; "
    earlier += "import runpy; runpy.run_module('cotal_keeper', run_name='__main__')"
    site.start("--start-keeper", "false", adopted=False)
    subprocess.Popen([sys.executable, "-c", earlier, site.home.root])
    assert site.spawn("a")["state"] == "running"
    refusal = site.refusal("spawn", name="b", launch=site.launch(max_cpu=1))
    assert "earlier release; run `cotal upgrade`" in refusal.message
