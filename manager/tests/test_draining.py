"""Draining each kind of connection, against a server that is slow at one step."""

import asyncio
from pathlib import Path

import anyio
import pytest

from cotal import agent
from cotal.access import AGENT_VARIABLES, Access
from cotal.caller import dial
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


def mint():
    return jwts.user_creds(Key(KeyKind.ACCOUNT), Key(KeyKind.USER), "t", 60, [">"], [">"], None)


async def of_the_manager(url, tasks):
    link = Link("t", Route([url]), mint, 5)
    tasks.start_soon(link.run)
    return (await link.connection()).nats


async def of_a_tap(url, _):
    return await dial(Access([url], "main", None, mint(), Path("t.creds")), 5)


async def of_an_agent(url, _):
    return await agent.connect(timeout_s=5)


@pytest.mark.parametrize("connect", [of_the_manager, of_a_tap, of_an_agent])
def test_a_connection_that_is_drained_drops_no_message(connect, monkeypatch, tmp_path):
    (creds := tmp_path / "t.creds").write_text(mint().render())

    async def received_while_draining():
        received = []

        async def receive(message):
            received.append(message.data)

        server = await asyncio.start_server(late_to_unsubscribe, "127.0.0.1", 0)
        url = f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        values = ("main", "a", "0" * 32, "_INBOX.a", url, str(creds))
        for name, value in zip(AGENT_VARIABLES, values, strict=True):
            monkeypatch.setenv(name, value)
        async with server, anyio.create_task_group() as tasks:
            nats = await connect(url, tasks)
            await nats.subscribe("work", cb=receive)
            await nats.drain()
            tasks.cancel_scope.cancel()
        return received

    assert asyncio.run(received_while_draining()) == [b"last"]
