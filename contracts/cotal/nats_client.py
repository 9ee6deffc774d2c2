"""nats-py's client, with the correction that every connection of Cotal needs."""

from nats.aio.client import DEFAULT_FLUSH_TIMEOUT
from nats.aio.client import Client as Nats


class FlushingClient(Nats):
    """A NATS client whose `flush` returns only when the server has all that was sent before it."""

    async def flush(self, timeout: int = DEFAULT_FLUSH_TIMEOUT) -> None:
        """Ping twice: nats-py's ping overtakes what it has queued, so one proves no arrival.

        A drain would otherwise forget a subscription while the server still sends to it.
        """
        for _ in range(2):
            await super().flush(timeout)
