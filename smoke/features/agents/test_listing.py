"""`ps` keeps each running agent's description, and must still show every change at once."""

import sys

from smoke.rig.processes import kill

# This manager logs each description that it makes.
COUNTING = """
from cotal_manager.features.agents import views
from cotal_manager.log import log
from cotal_manager.main import main

def counted(seen, *rest, describe=views.agent):
    log.info("described", alias=seen.alias)
    return describe(seen, *rest)

views.agent = counted
main()
"""


def listed(site):
    return {agent["name"]: agent for agent in site.call("ps")["agents"]}


def test_a_listing_describes_anew_exactly_the_agents_that_have_changed(site):
    site.start(command=[sys.executable, "-c", COUNTING])
    for name in ("held", "killed", "same"):
        site.spawn(name)
    before = listed(site)
    descriptions = len(site.events("described", alias="same"))
    assert listed(site) == before

    site.call("hold", name="held")
    kill(before["killed"]["pid"])
    restarted = site.await_agent("killed", state="running", restarts=1)

    after = listed(site)
    assert (after["held"].get("note"), after["killed"]["pid"]) == ("held", restarted["pid"])
    assert after["same"] == before["same"]
    assert len(site.events("described", alias="same")) == descriptions
