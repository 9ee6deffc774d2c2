"""Squares numbers. The queue group gives each job to one replica."""

import asyncio

import cotal


async def main() -> None:
    bus = await cotal.agent.connect()
    jobs = await bus.subscribe("jobs.square", queue="workers")
    await bus.ready()
    print("waiting for jobs")
    async for job in jobs.messages:
        await job.respond(f"{int(job.data) ** 2}, from {bus.name}".encode())
        await bus.progress(f"squared {int(job.data)}")


asyncio.run(main())
