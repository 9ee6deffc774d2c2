"""The light path sends a request once, whatever happens to its connection."""

import asyncio
import contextlib
import dataclasses
import socket
import threading

import pytest

from cotal import waiting
from cotal.access import Access
from cotal.caller import OutcomeUnknown
from cotal.client import Client
from smoke.rig.both_paths import agree, finish, start
from smoke.rig.processes import until


class Relay:
    """Stands between a command and the broker, and can cut the line as a request passes."""

    def __init__(self, site):
        self.sent = b""
        self.cut_after = None
        self._port = site.home.identity().port
        self._writers = []
        self._site = site
        server = site.run(asyncio.start_server(self._connection, "127.0.0.1", 0))
        site.servers.append(server)
        self.creds = site.flag("relayed.creds")
        self.creds.write_text(site.call("issue-creds", name="relayed", role="admin")["text"])
        urls = [f"nats://127.0.0.1:{server.sockets[0].getsockname()[1]}"]
        self.creds.write_text(dataclasses.replace(Access.of_file(self.creds), urls=urls).render())

    def requests(self, command):
        return self.sent.count(f".{command} _INBOX".encode())

    def cut(self):
        self._site.run(self._cut())

    async def _cut(self):
        while self._writers:
            writer = self._writers.pop()
            writer.close()
            with contextlib.suppress(OSError):
                await writer.wait_closed()

    async def _connection(self, reader, writer):
        from_broker, to_broker = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [to_broker, writer]
        await asyncio.gather(self._up(reader, to_broker), self._down(from_broker, writer))

    async def _up(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(65536):
                self.sent += data
                writer.write(data)
                if self.cut_after and f".{self.cut_after} _INBOX".encode() in data:
                    self.cut_after = None
                    await self._cut()

    async def _down(self, reader, writer):
        """Pass on a few bytes at a time, so that every operation arrives in pieces."""
        with contextlib.suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(7):
                writer.write(data)
                await writer.drain()


@pytest.fixture
def relay(fleet):
    return Relay(fleet)


def test_a_change_whose_answer_is_lost_is_not_sent_again(fleet, relay):
    seen = []
    for light in (True, False):
        relay.sent, relay.cut_after = b"", "add-task"
        seen.append(
            finish(start(fleet, ["task", "add", "Once", "--creds", relay.creds], light=light))
        )
        assert relay.requests("add-task") == 1
    assert "was lost, so the outcome of `add-task` is unknown" in agree(*seen).stderr
    until(lambda: len(fleet.call("list-tasks")["tasks"]) == 2)


def test_a_message_whose_answer_is_lost_is_repeated_under_its_key(fleet, relay):
    fleet.spawn("reader")
    relay.cut_after = "send"
    seen = finish(start(fleet, ["send", "reader", "hello", "--creds", relay.creds], light=True))
    assert (seen.code, relay.requests("send")) == (0, 2)
    assert fleet.call("peek-mail", name="reader")["waiting"] == 1


def test_what_was_sent_before_the_event_loop_took_over_is_not_sent_again(fleet, relay):
    async def add_two():
        async with Client(creds=relay.creds) as client:
            assert waiting.is_blocking()
            await client.add_task("Before")
            await waiting.event_loop()
            await asyncio.gather(client.add_task("After"), client.status())

    waiting.run(add_two())
    assert relay.requests("add-task") == 2 and relay.sent.count(b"CONNECT ") == 2


def test_a_connection_that_was_lost_between_requests_is_made_anew(fleet, relay):
    async def add_after_a_loss():
        async with Client(creds=relay.creds) as client:
            await client.status()
            relay.cut()
            with contextlib.suppress(OutcomeUnknown):
                await client.add_task("After")

    waiting.run(add_after_a_loss())
    assert [task["title"] for task in fleet.call("list-tasks")["tasks"]] == ["After"]


@contextlib.contextmanager
def server_that_says(*answers):
    """Yield the URL of a server that greets, and then gives one answer to each thing it hears."""
    heard = []

    def serve():
        with listener.accept()[0] as connection, contextlib.suppress(OSError):
            for answer in answers:
                connection.sendall(answer)
                heard.append(connection.recv(65536))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield f"nats://127.0.0.1:{listener.getsockname()[1]}", heard
        thread.join(60)


def test_a_long_wait_answers_the_servers_pings(fleet):
    access = Access.of_home(fleet.home)
    with server_that_says(b'INFO {"max_payload":4096}\r\n', b"PING\r\n", b"PONG\r\n") as (
        url,
        heard,
    ):
        fleet.flag("mock.creds").write_text(dataclasses.replace(access, urls=[url]).render())

        async def connect():
            async with Client(creds=fleet.flag("mock.creds")) as client:
                await client.connect()

        waiting.run(connect())
    assert heard[1] == b"PONG\r\n"


def test_another_program_on_the_brokers_port_is_not_reachable(fleet):
    access, seen = Access.of_home(fleet.home), []
    for light in (True, False):
        with server_that_says(b"HTTP/1.1 400 Bad Request\r\n") as (url, heard):
            fleet.flag("mock.creds").write_text(dataclasses.replace(access, urls=[url]).render())
            done = finish(start(fleet, ["ps", "--creds", "mock.creds"], light=light))
            seen.append(done._replace(stderr=done.stderr.replace(url, "URL")))
        assert heard == [b""]
    assert "URL is not reachable" in agree(*seen).stderr
