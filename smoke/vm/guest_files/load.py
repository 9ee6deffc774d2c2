"""`load.py PREFIX`: runs in the guest, keeps the manager busy, and notes what it acknowledges.

Each job, and each agent that must run only once, notes its own start before it does anything else.
"""

import asyncio
import os
import sys

from cotal import commands
from cotal.client import Client
from cotal.home import Home
from cotal.models.jobs import RunInput
from cotal.models.launch import Launch, Restart
from cotal.models.tasks import AddInput

NOTES = "/dev/ttyS2"
ROUNDS = 30
TIMEOUT_S = 300
RUNS_ONCE = ["sh", "-c", f'echo "started $COTAL_NAME" > {NOTES}; sleep 2']

client, prefix = Client(Home.locate(), silence_s=TIMEOUT_S), sys.argv[1]
port = os.open(NOTES, os.O_WRONLY | os.O_NOCTTY)


def note(*words):
    os.write(port, f"{' '.join(words)}\n".encode())


async def agent(name):
    await client.spawn(name, ["sleep", "1d"], timeout_s=TIMEOUT_S)
    note("spawned", name)
    if not name.endswith("-0"):
        note("stopping", name)
        await client.stop(name, timeout_s=TIMEOUT_S)
        note("stopped", name)


async def one_shot(name):
    await client.spawn(name, RUNS_ONCE, restart=Restart.NEVER, timeout_s=TIMEOUT_S)
    note("spawned-once", name)


async def job(_):
    launch = Launch(command=RUNS_ONCE, cwd="/", restart=Restart.NEVER)
    request = RunInput(launch=launch, queue="q", shards=2)
    note("submitted", (await client.call(commands.RUN, request, timeout_s=TIMEOUT_S)).id)


async def task(name):
    await client.call(commands.ADD_TASK, AddInput(title=name), timeout_s=TIMEOUT_S)
    note("added", name)


async def repeat(operation):
    for number in range(ROUNDS):
        await operation(f"{prefix}-{operation.__name__.replace('_', '-')}-{number}")
        await asyncio.sleep(2)


async def main():
    await asyncio.gather(*map(repeat, (agent, one_shot, job, task)))


asyncio.run(main())
