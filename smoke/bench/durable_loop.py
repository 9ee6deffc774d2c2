"""A program that only takes the steps which cotal promises for each agent, as fast as it can.

`python durable_loop.py SERVER COUNT PROGRAM...` starts a fleet, and stops it on SIGTERM. Like
cotal, it has a NATS server for its rows, and a second process that holds the agents. It has no
command, validation, engine or log. Its server checks no credential, so it revokes none.
"""

import json
import os
import signal
import socket
import subprocess
import sys

_AT_ONCE = 128
_ROW = {"launch": "x" * 500}


def hold(channel, program):
    """Be the keeper: give each agent a record, a log and a pipe. Answer each order with itself."""
    pids, names = {}, {}

    def spawn(name):
        _write(f"{name}.record", json.dumps(_ROW).encode())
        _, output = os.pipe()
        streams = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)]
        pid = os.posix_spawn(program[0], program, os.environ, file_actions=streams, setsid=True)
        pids[name], names[pid] = pid, name
        os.close(output)

    def replace(*_):
        name = names.pop(os.wait()[0])
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as children:
            assert len(children.read().split()) == len(names), "the old process left something"
        spawn(name)

    signal.signal(signal.SIGCHLD, replace)
    for order in channel.makefile("rb"):
        verb, name = order.decode().split()
        if verb == "start":
            _write(f"{name}.log", b"")
            spawn(name)
        else:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.kill(pids[name], signal.SIGTERM)
            os.waitpid(pids[name], 0)
            os.unlink(f"{name}.record")
        channel.sendall(order)


def _write(path, data):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    os.write(fd, data)
    os.close(fd)


def manage(channel, port, count):
    """Be the manager. Its libraries are loaded here, while the server starts."""
    import asyncio
    from base64 import b32encode, urlsafe_b64encode

    import nats
    from nacl.signing import SigningKey

    account, revisions, answers = SigningKey.generate(), {}, {}
    history = os.open("history", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    async def main():
        stopping = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
        client = await nats.connect(f"127.0.0.1:{port}", reconnect_time_wait=0.01)
        await client.jetstream().add_stream(name="s", subjects=["row.>"], max_msgs_per_subject=1)
        from_keeper, to_keeper = await asyncio.open_unix_connection(sock=channel)

        async def write(key, **row):
            expected = {"Nats-Expected-Last-Subject-Sequence": str(revisions.get(key, 0))}
            reply = await client.request(key, json.dumps(_ROW | row).encode(), 60, headers=expected)
            revisions[key] = json.loads(reply.data)["seq"]

        async def write_slot(name, phase):
            os.write(history, json.dumps({"alias": name, "phase": phase}).encode())
            await write(f"row.slot.{name}", phase=phase)

        async def ask(verb, name):
            order = f"{verb} {name}\n".encode()
            answers[order] = answer = asyncio.Future()
            to_keeper.write(order)
            await answer

        async def hear():
            async for order in from_keeper:
                answers.pop(order).set_result(None)

        async def start(name):
            await write(f"row.spec.{name}", desired="running")
            await write_slot(name, "provisioning")
            key = SigningKey.generate()
            claims = json.dumps(_ROW | {"sub": b32encode(bytes(key.verify_key)).decode()})
            jwt = account.sign(urlsafe_b64encode(claims.encode()))
            _write(f"{name}.creds", jwt + b32encode(bytes(key)))
            await ask("start", name)
            await write_slot(name, "active")

        async def stop(name):
            await write(f"row.spec.{name}", desired="stopped")
            await write_slot(name, "terminalizing")
            await ask("end", name)
            os.unlink(f"{name}.creds")
            await write_slot(name, "retired")

        async def for_all(act):
            names = iter(range(count))

            async def work():
                for name in names:
                    await act(name)

            await asyncio.gather(*(work() for _ in range(_AT_ONCE)))

        hearing = asyncio.create_task(hear())
        await for_all(start)
        await stopping.wait()
        await for_all(stop)
        hearing.cancel()

    asyncio.run(main())


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    options = ["-js", "-sd", "store", "-a", "127.0.0.1", "-p", str(free_port)]
    server = subprocess.Popen([sys.argv[1], *options])
    managers_end, keepers_end = socket.socketpair()
    if os.fork() == 0:
        managers_end.close()
        hold(keepers_end, sys.argv[3:])
    else:
        manage(managers_end, free_port, int(sys.argv[2]))
        server.kill()
    os._exit(0)
