"""A home that has been given another fleet's keys/."""

import shutil
import subprocess

import pytest

from smoke.rig import hosts
from smoke.rig.deployment import deployment
from smoke.rig.processes import kill, until
from smoke.rig.snapshots import files_of, refusal_of


@pytest.fixture(params=["today", "release"])
def homes(request, sites, release):
    """Return a function that makes homes whose first manager is today's, or the last release's."""

    def make(name):
        site = sites(name)
        if request.param == "release":
            site.manager_command = release.manager
        return site

    return make


def stop(site):
    until(lambda: site.events("serving"))
    site.manager.terminate()
    site.manager.wait(30)
    if site.pid("broker") is not None:
        kill(site.pid("broker"))


def assert_refused_until_its_keys_are_back(site, stranger, commands):
    site.spawn("stopped", on=site.home.identity().host)
    site.call("stop", names=["stopped"])
    stop(site)
    site.env.pop("COTAL_JOIN", None)
    own = site.home.keys.rename(site.flag("own-keys"))
    shutil.copytree(stranger.home.keys, site.home.keys)
    before = files_of(site)
    for command in commands:
        error = refusal_of(site, command)
        assert f"{site.home.keys} holds another fleet's keys" in error["message"], command
    assert files_of(site) == before

    shutil.rmtree(site.home.keys)
    own.rename(site.home.keys)
    site.cotal("up")
    assert site.agent("stopped")["state"] == "stopped"
    assert "wiped" not in site.cotal("status").stdout


@pytest.mark.slow
def test_a_home_with_its_own_broker_refuses_them(homes):
    site, stranger = hosts.start_together([homes("a"), homes("stranger")])
    assert_refused_until_its_keys_are_back(site, stranger, ["run", "broker", "migrate"])


@pytest.mark.slow
def test_a_joined_home_refuses_them(homes):
    founder, stranger = hosts.start_together([homes("a"), homes("stranger")])
    site = hosts.invite(founder, homes("b")).start()
    assert_refused_until_its_keys_are_back(site, stranger, ["run", "migrate"])


@pytest.mark.slow
def test_a_node_of_a_cluster_refuses_them(homes):
    site, stranger = hosts.cluster(homes, broker_timeout="2s")[0], homes("stranger").start()
    assert_refused_until_its_keys_are_back(site, stranger, ["run", "broker", "migrate"])


@pytest.mark.slow
def test_a_home_refuses_them_even_if_its_broker_serves_both_fleets(homes):
    site, stranger = homes("a"), homes("stranger")
    argv = deployment(site)
    for each in (site, stranger):
        subprocess.run(argv, cwd=site.folder, check=True)
        each.start("--join", "a.join")
        site.flag("a.join").unlink()
    assert_refused_until_its_keys_are_back(site, stranger, ["run", "migrate"])
    assert stranger.call("status").get("hostCount", 1) == 1


def test_a_joined_home_that_has_lost_its_keys_takes_only_its_own_fleets(sites):
    founder, stranger = hosts.start_together([sites("a"), sites("stranger")])
    site = hosts.invite(founder, sites("b")).start()
    site.flag("strange.join").write_text(stranger.call("invite", name="b")["text"])
    stop(site)
    shutil.rmtree(site.home.keys)
    assert "another fleet" in refusal_of(site, "run", "--join", "strange.join")["message"]
    assert "redeemedAt" not in stranger.call("list-invitations")["invitations"][0]
    assert "copy keys/seeds.json" in refusal_of(site, "run")["remedy"]
    shutil.copy(founder.home.seeds_file, site.home.seeds_file)
    site.start()
