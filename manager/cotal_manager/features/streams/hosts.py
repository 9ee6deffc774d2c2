"""What the fleet's hosts must be like before agents may have buckets and streams."""

import shutil
from dataclasses import dataclass

from cotal import commands, revisions
from cotal.errors import Code, CotalError
from cotal.models.messages import Empty
from cotal.models.streams import DiskRoom
from cotal_manager.feature import Core
from cotal_manager.store.rows import HostEntry


@dataclass
class BrokerHosts:
    core: Core

    @property
    def run_the_broker(self) -> bool:
        """False if the fleet is on somebody else's deployment."""
        hosts = self.core.ports.directory.registry.last.hosts.values()
        return any(host.server for host in hosts)

    async def check_fit(self) -> None:
        """Raise if no manager can see the broker's disks, or if one would turn JetStream off."""
        await self.core.ports.directory.refresh()
        if not self.run_the_broker:
            what = (
                "buckets and streams need the fleet's own broker: on an existing deployment, "
                "no manager can keep them from filling its disks"
            )
            raise CotalError(Code.REFUSED, what, "use an account of your own on that deployment")
        for name, host in self._present().items():
            is_older = host.revision < revisions.newest()
            if is_older and commands.DISK_ROOM.name not in revisions.load(host.revision):
                what = f"{name} runs a release that would turn buckets and streams off"
                remedy = "run `cotal upgrade` there, or remove that host"
                raise CotalError(Code.REFUSED, what, remedy)

    async def own_room(self, request: Empty) -> DiskRoom:
        return DiskRoom(free_bytes=shutil.disk_usage(self.core.home.broker).free)

    async def free_bytes(self) -> dict[str, int]:
        """Return the free space of each host that runs a server. Each holds a copy of all."""
        free, peers = {}, self.core.reconciler.peers
        for name, host in self._present().items():
            if host.instance == self.core.identity.instance and host.server:
                free[name] = (await self.own_room(Empty())).free_bytes
            elif host.server:
                room = await peers.call(host.instance, commands.DISK_ROOM, Empty())
                free[name] = room.free_bytes
        return free

    def _present(self) -> dict[str, HostEntry]:
        hosts = self.core.ports.directory.registry.last.hosts
        return {name: host for name, host in sorted(hosts.items()) if not host.removed}
