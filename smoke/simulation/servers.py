"""Stand-ins for the servers that enforce revocations. The real `AccountServers` asks them."""

import json
import math
from datetime import UTC, datetime
from types import SimpleNamespace

import anyio

from cotal_manager.bus import Unreachable
from cotal_manager.trust import jwts
from cotal_manager.trust.servers import Account, AccountServers
from smoke.simulation.clocks import Clock
from smoke.simulation.faults import TIMEOUT_S, Outage

_MANAGER = "the manager's own user"


class Server:
    def __init__(self):
        self.refused = {}
        """By actor: the timestamp of its revocation."""
        self.connected = set()
        self.once_refused = set()
        """A push that arrives late undoes newer ones, until the next recheck."""
        self.silence = Outage()
        """Meanwhile it hears no push and answers no manager, but it still serves agents."""
        self.clock = Clock()

    def connect(self, actor):
        if actor not in self.refused:
            self.connected.add(actor)

    def enforce(self, actors, *, drops):
        self.refused = dict(actors)
        self.once_refused |= self.refused.keys()
        if drops:
            self.connected -= self.refused.keys()

    def account_info(self):
        times = {actor: datetime.fromtimestamp(at, UTC) for actor, at in self.refused.items()}
        return {"revoked_user": {actor: time.isoformat() for actor, time in times.items()}}

    def connections(self):
        users = [_MANAGER, *self.connected]
        listed = [{"authorized_user": user, "start": "2030-01-01T00:00:00Z"} for user in users]
        return {"connections": listed, "total": len(listed)}


class _SystemLink:
    def __init__(self, broker, wire, patience_s):
        self._broker, self._wire, self._patience_s = broker, wire, patience_s
        self.least_lead_s = math.inf

    async def connection(self):
        pass

    async def request(self, subject, data):
        await self._wire.call(lambda: self._broker.push(json.loads(data)))

    async def gather(self, subject, data, enough):
        for reply in await self._wire.call(lambda: self._replies(subject)):
            if enough(SimpleNamespace(data=json.dumps(reply))):
                return
        await anyio.sleep(self._patience_s)
        raise Unreachable("no answer")

    def _replies(self, subject):
        servers = {name: s for name, s in self._broker.servers.items() if not s.silence}
        answer = Server.connections
        if subject.endswith(".INFO"):
            answer = Server.account_info
            self.least_lead_s = min((s.clock.lead_s for s in servers.values()), default=math.inf)
        return [
            {"server": {"name": name, "time": s.clock.now().isoformat()}, "data": answer(s)}
            for name, s in servers.items()
        ]


def _jwt(actors, issued_at):
    return json.dumps(jwts.timestamps(actors))


class MemoryRoster(AccountServers):
    def __init__(self, broker, wire, patience_s=TIMEOUT_S):
        self._link = link = _SystemLink(broker, wire, patience_s)
        account = Account("A", _jwt, link, _MANAGER)
        super().__init__(broker.servers, link, account, strict=False)
        self.least_lead_s = math.inf
        """How far the slowest clock of the last survey was ahead of the true time."""

    async def survey(self, excused=()):
        survey = await super().survey(excused)
        self.least_lead_s = self._link.least_lead_s
        return survey
