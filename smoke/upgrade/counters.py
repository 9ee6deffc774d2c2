"""Two agents that count, on pipes and on a terminal, to show that an upgrade loses nothing."""

from smoke.rig.ladder import COUNTER
from smoke.rig.processes import until


class Counters:
    def __init__(self, site):
        self._site = site
        self._agents = {
            "piped": site.spawn("piped", ["sh", "-c", COUNTER]),
            "terminal": site.spawn("terminal", ["sh", "-c", COUNTER], tty=True),
        }

    def check(self):
        """Check that both are the same processes, still count, and have lost no number."""
        for name, before in self._agents.items():
            same = {key: before[key] for key in ("pid", "lifecycleUid")}
            agent = self._site.await_agent(name, state="running", restarts=0, **same)
            assert self._site.accepts(self._site.creds(agent))
            count = len(self._numbers(name))
            until(lambda name=name, count=count: len(self._numbers(name)) > count)
            numbers = self._numbers(name)
            assert numbers == [str(number + 1) for number in range(len(numbers))]
        until(lambda: str(len(self._numbers("terminal"))) in self._site.screen("terminal").split())

    def _numbers(self, name):
        return self._site.output(name).split()[:-1]


def outcomes(answer):
    return {component["name"]: component["outcome"] for component in answer["components"]}
