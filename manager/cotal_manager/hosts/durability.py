"""Putting acknowledged writes on the disk of the host that runs the fleet's only server.

A cluster's copies stand in for the disk, and somebody else's server is not ours to sync.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models.messages import Empty
from cotal_manager.hosts.directory import Directory
from cotal_manager.hosts.peers import Wire


class Durability:
    def __init__(
        self,
        servers: Sequence[str],
        flush: Callable[[], Awaitable[None]],
        directory: Directory,
        wire: Wire,
    ) -> None:
        """`flush` syncs the files of this home's own server."""
        self._only_server = servers[0] if len(servers) == 1 else None
        self._flush = flush
        self._directory = directory
        self._wire = wire
        self._failure: CotalError | None = None

    async def sync(self) -> None:
        """Raise if the sync fails. If nobody is there to make it, `unsynced` says so."""
        if self._only_server is None:
            return
        try:
            if (instance := self._brokers_instance()) is None:
                await self._flush()
            elif self._directory.census.peers[instance].live:
                await self._wire.call(instance, commands.SYNC, Empty(), None)
        except TimeoutError:
            self._directory.note_unanswered(instance or "")
        except OSError as error:
            self._failure = _not_durable(f"the broker's files cannot be synced: {error.strerror}")
            raise self._failure from None
        except CotalError as error:
            if error.code == Code.STOPPING:
                self._directory.note_unanswered(instance or "")
                return
            is_typed = error.reason == Reason.NOT_DURABLE
            raise error if is_typed else _not_durable(error.message) from None
        else:
            self._failure = None

    def problems(self) -> Iterator[CotalError]:
        if self._failure is not None:
            yield self._failure
        if unsynced := self.unsynced():
            yield unsynced

    def unsynced(self) -> CotalError | None:
        """Return why writes are not synced now, if the manager on the broker's host is away."""
        instance = self._brokers_instance()
        if instance is None or (peer := self._directory.census.peers[instance]).live:
            return None
        what = (
            f"no manager answers on {peer.name}, which runs the broker, "
            "so a power cut there may lose the last two minutes of changes"
        )
        return CotalError(Code.FAILED, what, f"run `cotal up` on {peer.name}", Reason.NOT_DURABLE)

    def _brokers_instance(self) -> str | None:
        """None unless another host runs the only server."""
        peers, server = self._directory.census.peers, self._only_server
        return next((i for i, peer in peers.items() if server and peer.server == server), None)


def _not_durable(why: str) -> CotalError:
    return CotalError(
        Code.UNREACHABLE,
        f"the change was made, but a power cut may undo it: {why}",
        "check the disk of the broker's host, then repeat the command",
        Reason.NOT_DURABLE,
    )
