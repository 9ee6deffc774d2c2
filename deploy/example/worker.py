"""Squares numbers. The queue group gives each job to one replica."""

import asyncio
import os

import bus


async def main() -> None:
    nats = await bus.connect()
    jobs = await nats.subscribe("jobs.square", queue="workers")
    await nats.flush()
    print("waiting for jobs")
    async for job in jobs.messages:
        await job.respond(f"{int(job.data) ** 2}, from {os.environ['COTAL_NAME']}".encode())


asyncio.run(main())
