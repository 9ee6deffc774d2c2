"""The client's methods that show and wait for agents' activity."""

import time
from collections.abc import Callable

from cotal import commands, waiting
from cotal.caller import Caller, checked
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S
from cotal.errors import Code, CotalError, is_passing
from cotal.models.activity import ENDED
from cotal.models.agents import ActivityState, Agent, State
from cotal.models.roster import Roster
from cotal.text import format_duration, format_exit, printable

_AGAIN_S = 0.25
_GLANCE_S = 2.0
_MAX_UNSERVED = 3
"""A host that answers `inspect` this often, and never `await-activity`, lacks that command."""


class Activities(Caller):
    async def who(self, *, timeout_s: float = DEFAULT_TIMEOUT_S) -> Roster:
        """List every agent's name, description and activity. An agent may call this too."""
        return await self._send(commands.WHO, timeout_s)

    async def wait(
        self,
        name: str,
        *until: ActivityState | str,
        timeout_s: float = MAX_TIMEOUT_S,
        on_waiting: Callable[[Agent], None] = lambda agent: None,
    ) -> Agent:
        """Wait until the agent's activity is one of `until`, also through restarts and outages.

        An agent that has yet to get its first prompt does not count as idle.
        Raise `refused` as soon as the agent has ended for good. `on_waiting` is given the agent
        every few seconds meanwhile.
        """
        request = checked(commands.AWAIT_ACTIVITY, name=name, until=list(dict.fromkeys(until)))
        deadline = time.monotonic() + timeout_s
        detail = await self._send(commands.INSPECT, min(timeout_s, DEFAULT_TIMEOUT_S), name=name)
        agent: Agent = detail
        may_be_due = detail.spec is not None and detail.spec.prompt is not None
        unserved = 0
        while may_be_due or not request.is_met_by(agent):
            if agent.state in ENDED:
                what = f"{name} has ended, and will not be {' or '.join(request.until)}: it is "
                raise CotalError(Code.REFUSED, what + _doing(agent), f"see `cotal inspect {name}`")
            if (left_s := deadline - time.monotonic()) <= 0:
                what = f"after {format_duration(timeout_s)}, {name} is still {_doing(agent)}"
                raise CotalError(Code.TIMEOUT, what, f"see `cotal screen {name}`")
            try:
                agent = await self.call(commands.AWAIT_ACTIVITY, request, timeout_s=left_s)
            except CotalError as error:
                if not is_passing(error):
                    raise
                if error.code != Code.TIMEOUT and left_s <= _AGAIN_S:
                    raise
                is_unserved = error.code == Code.UNREACHABLE and await self._is_running(name)
                unserved = unserved + 1 if is_unserved else 0
                if unserved == _MAX_UNSERVED:
                    what = f"the manager of {name} is of an earlier release, without activity"
                    raise CotalError(Code.REFUSED, what, "run `cotal upgrade` there") from None
                await waiting.sleep(_AGAIN_S)
            else:
                may_be_due, unserved = False, 0
                on_waiting(agent)
        return agent

    async def _is_running(self, name: str) -> bool:
        """Return True if the agent's own host answers, and says so."""
        try:
            agent: Agent = await self._send(commands.INSPECT, _GLANCE_S, name=name)
        except CotalError:
            return False
        return agent.state is State.RUNNING


def _doing(agent: Agent) -> str:
    activity, last_exit = agent.activity, agent.last_exit
    if agent.state is not State.RUNNING:
        how = last_exit and format_exit(last_exit.code, last_exit.signal)
        return f"{agent.state} ({how})" if how else agent.state
    if activity is None:
        note = f" ({agent.note})" if agent.note else ""
        return printable(f"running, and has reported no activity{note}")
    if activity.prompt_due:
        return printable(f"waiting for its first prompt ({agent.note or 'it is being typed'})")
    return printable(f"{activity.state}: {activity.detail}" if activity.detail else activity.state)
