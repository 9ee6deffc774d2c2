"""Sends the workers a job four times a second."""

import asyncio
import itertools

from nats.errors import Error

import cotal


async def main() -> None:
    nats = await cotal.agent.connect()
    for number in itertools.count(1):
        try:
            reply = await nats.request("jobs.square", str(number).encode(), timeout=2)
            print(f"job {number} answered: {reply.data.decode()}")
        except Error as error:
            print(f"job {number} failed: {error}")
        await asyncio.sleep(0.25)


asyncio.run(main())
