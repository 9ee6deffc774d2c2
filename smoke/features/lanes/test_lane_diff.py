"""`cotal lane diff`."""

import json

import pytest

from smoke.rig import hosts
from smoke.rig.repos import GIT, Repo, commit, configure_git, script_at
from smoke.rig.site import BIN
from smoke.rig.terminal import Terminal

AWKWARD = (
    r"printf 'a\0b\377' > binary; printf 'caf\351\r\n\n' > latin; printf x > $(printf 'odd\351');"
    r"printf '\tone\033]52;c;eA==\007\302\233two\n' > $(printf 'esc\033[2J'); git mv long moved;"
    f"echo 'latin -diff' > .gitattributes; chmod +x readme; {commit('plain')}"
)


def diff(repo, name, *paths, **options):
    return repo.site.run(repo.site.client.diff_lane(name, paths, **options))


def paths(found):
    return [file.path for file in found.files]


def test_the_patch_gives_the_tree_that_lands_whatever_the_users_settings(site):
    driver = script_at(site.folder / "driver", f"#!/bin/sh\ntouch {site.flag('driven')}\n")
    site.flag("attributes").write_text("* diff=mine\n")
    settings = "diff.noprefix=true", "color.ui=always", "diff.context=0", "diff.renames=false"
    drivers = f"diff.external={driver}", f"diff.mine.textconv={driver}", "diff.mine.binary=true"
    configure_git(site, *settings, *drivers, f"core.attributesFile={site.flag('attributes')}")
    repo = Repo(site.start())
    repo.push("trunk", f"seq 100 > long; seq 9 > shared; {commit('start')}")
    repo.work("x", f"sed -i s/5/five/ shared; {AWKWARD}; echo draft > draft")
    repo.push("trunk", f"sed -i s/3/three/ shared; {commit('meanwhile')}")

    applying = f"{BIN}/cotal lane diff x 2> ../warned | git apply --index; git write-tree"
    patched = repo.sh(applying)
    assert "uncommitted changes (draft)" in site.flag("warned").read_text()
    assert not site.flag("driven").exists()

    terminal = Terminal.cotal(site, "lane", "diff", "x", rows=100)
    terminal.sees("uncommitted changes")
    shown = terminal.text()
    assert r"one\x1b]52;c;eA==\x07\x9btwo" in shown and r"+caf\xe9\r" in shown
    assert "Binary files /dev/null and b/binary differ" in shown and "meanwhile" not in shown
    stat = [line.split() for line in repo.lane("diff", "x", "--stat").splitlines()]
    assert ["binary", "binary"] in stat and ["long", "=>", "moved", "+0", "-0"] in stat
    assert [r"esc\x1b[2J", "+1", "-0"] in stat

    before = diff(repo, "x")
    repo.land("x")
    assert repo.sh("git rev-parse trunk^{tree}", repo.path) == patched
    assert diff(repo, "x") == before


def test_the_diff_leaves_out_an_earlier_lanes_work_and_says_what_conflicts(fleet):
    repo = Repo(fleet)
    repo.work("first", commit("a"))
    repo.work("second", commit("readme", "second"), after=["first"])
    found = diff(repo, "second")
    assert (paths(found), found.after, found.conflict) == (["readme"], ["first"], None)
    repo.push("trunk", f"echo theirs > readme; {commit('b')}")
    found = diff(repo, "second")
    assert (paths(found), found.conflict) == (["readme"], "the merge conflicts in readme")
    assert "-x\n+second\n" in found.patch
    assert (
        "no committed changes in those paths" in fleet.cotal("lane", "diff", "second", "c").stderr
    )


@pytest.mark.slow
def test_the_diff_shows_what_an_earlier_lane_has_withdrawn(fleet):
    repo = Repo(fleet)
    first = repo.work("first", commit("secret"))
    repo.work("second", commit("b"), after=["first"])
    repo.sh(f"git mv secret public; {GIT} commit -q --amend -m a", first["checkout"])
    repo.wait("first")
    repo.land("first")
    assert paths(diff(repo, "second")) == ["b", "secret"]


@pytest.mark.slow
def test_any_host_shows_a_diff_and_one_that_is_too_large_is_refused_whole(sites):
    a, b = hosts.fleet_of(sites, "a", "b", lease="10s")
    repo = Repo(a)
    repo.add("x", f"seq 900000 > huge; seq 400000 > large; {commit('small')}", "--on", "b")
    repo.wait("x")
    refused = a.cotal("lane", "diff", "x", code=None)
    assert refused.returncode and not refused.stdout
    assert "limit of 4 MiB" in refused.stderr and "--stat" in refused.stderr
    assert "3 files changed, +1300001 -0" in repo.lane("diff", "x", "--stat")
    document = json.loads(a.cotal("lane", "diff", "x", "large", "--json").stdout)
    assert document["files"] == [{"path": "large", "added": 400000, "deleted": 0}]
    assert document["patch"].endswith("\n+400000\n")
    assert "no committed changes" in repo.lane("diff", "x", "--", "--output=*")
    assert "from the top of the repository" in repo.lane("diff", "x", "../small", code=2)
    assert "no lane is named y" in repo.lane("diff", "y", code=1)

    repo.begin("waits", "sleep 3600")
    repo.begin("later", "true", after=["waits"])
    assert "is waiting, so it has no work to show" in repo.lane("diff", "later", code=1)
    b.kill_manager()
    assert "b is silent" in repo.lane("diff", "x", code=3)
