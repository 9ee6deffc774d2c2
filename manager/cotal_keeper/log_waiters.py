"""Hold each `await-output` request until its alias's log has more, or its time is up."""

from functools import partial

from cotal.home import Home
from cotal_keeper import logs
from cotal_keeper.loop import Loop
from cotal_keeper.request import Request

_MAX_WAIT_S = 30


class LogWaiters:
    def __init__(self, home: Home, loop: Loop) -> None:
        self._home = home
        self._loop = loop
        self._waiting: dict[str, set[Request]] = {}

    def add(self, request: Request) -> None:
        alias, wait_s = request.alias, min(float(request.frame["wait_s"]), _MAX_WAIT_S)
        if logs.read(self._home.agent_log(alias), request.frame["cursor"], limit=0).remaining_bytes:
            request.answer()
            return
        if alias not in self._waiting:
            self._loop.after(wait_s, partial(self.wake, alias))
        self._waiting.setdefault(alias, set()).add(request)

    def wake(self, alias: str) -> None:
        for request in self._waiting.pop(alias, ()):
            request.answer()
