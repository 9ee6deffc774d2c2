"""The order of what a link sends, against a server that is slow at one step."""

import asyncio

import anyio

from cotal_manager.bus import Link, Route
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind


async def late_to_unsubscribe(reader, writer):
    """It delivers one message just before it takes in an unsubscription, as a busy one may."""
    writer.write(b'INFO {"nonce": "n", "auth_required": true, "max_payload": 1024}\r\n')
    async for line in reader:
        verb, *arguments = line.split()
        if verb == b"PING":
            writer.write(b"PONG\r\n")
        elif verb == b"UNSUB":
            await asyncio.sleep(0.05)
            writer.write(b"MSG work %s 4\r\nlast\r\n" % arguments[0])
    writer.close()


def test_a_connection_that_is_replaced_drops_no_request():
    def mint():
        return jwts.user_creds(Key(KeyKind.ACCOUNT), Key(KeyKind.USER), "t", 60, [">"], [">"], None)

    async def received_while_draining():
        received = []

        async def receive(message):
            received.append(message.data)

        server = await asyncio.start_server(late_to_unsubscribe, "127.0.0.1", 0)
        link = Link("t", Route([f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"]), mint, 5)
        async with server, anyio.create_task_group() as tasks:
            tasks.start_soon(link.run)
            nats = (await link.connection()).nats
            await nats.subscribe("work", cb=receive)
            await nats.drain()
            tasks.cancel_scope.cancel()
        return received

    assert asyncio.run(received_while_draining()) == [b"last"]
