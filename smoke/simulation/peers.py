"""A stand-in for the way from one manager to another."""

import anyio

from cotal.commands import DRIVE, MAX_TIMEOUT_S
from cotal.errors import CotalError
from cotal_manager.hosts.peers import _DRIVE_S, SILENCE_S


class Reply:
    def __init__(self):
        self.sent, self.output, self.error = anyio.Event(), None, None


class MemoryPeers:
    def __init__(self, hosts, me, wire, view):
        self._hosts, self._me, self._wire, self._view = hosts, me, wire, view
        self._granted_on_seeing = {}

    def noting_views(self, drive):
        """Wrap `Peers.drive`, since another task may send the grant that this one has chosen."""

        async def noting(instance, request):
            if request.grant is not None:
                self._granted_on_seeing[request.alias] = self._view()
            await drive(instance, request)

        return noting

    async def call(self, instance, command, request, pin):
        host, reply, line = self._hosts[instance], Reply(), self._me.network
        connection = line.connection
        is_grant = command is DRIVE and request.grant is not None
        granted = [request, *(request.others or ())] if is_grant else []
        views = {each.alias: self._granted_on_seeing[each.alias] for each in granted}

        def deliver():
            if not host.network.cut:
                host.granted_on_seeing.update(views)
                timeout_s = _DRIVE_S if command is DRIVE else MAX_TIMEOUT_S
                return host.manager.accept(command, request, timeout_s, reply)
            return None

        manager = await self._wire.call(deliver)
        while True:
            # A manager at work sends pulses, for as long as it runs and can be heard.
            with anyio.move_on_after(SILENCE_S):
                await reply.sent.wait()
            await line.wait_until_thawed()
            if line.cut or host.network.cut or host.network.frozen or line.connection != connection:
                raise TimeoutError
            if reply.error is not None:
                raise CotalError.from_document(reply.error.document())
            if reply.sent.is_set():
                return reply.output
            if manager is None or manager.ended.is_set():
                raise TimeoutError
