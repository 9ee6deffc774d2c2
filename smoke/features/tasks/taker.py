"""An agent with `takesTasks`, whose turns the test plays."""

import re

from smoke.features.prompts.puppet import Puppet
from smoke.rig.peers import Peer


class Taker(Puppet):
    """It begins idle. The test acts for it through `peer`."""

    def __init__(self, site, name="a", **options):
        super().__init__(site, name, **{"takes_tasks": True} | options)
        self.peer = Peer.of(site, name)
        self.turns = 0
        self.reports("idle")

    def begin_turn(self):
        """Wait for the next prompt, and return it."""
        self.turns += 1
        self.await_enter(self.turns)
        self.reports("working")
        return self.got().split("\r")[self.turns - 1]

    def give_back(self):
        name = re.search(r"task-\w+", self.begin_turn())[0]
        self.peer.do("release", name)
        self.reports("idle")
        return name

    def prompts(self):
        return self.all_keys().count("\r")
