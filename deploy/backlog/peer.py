"""Takes the next task, for ever. If it dies, the manager gives its task back."""

import asyncio
import math
from pathlib import Path

import cotal


async def main() -> None:
    async with cotal.agent.connect() as bus:
        await bus.ready()
        while task := await bus.client.claim_task(wait_s=math.inf):
            await bus.progress(task.title)
            await asyncio.sleep(1)  # Stands for the work.
            for path in task.scopes:
                await asyncio.to_thread(Path(path).write_text, f"{task.title}, by {bus.name}\n")
            try:
                await bus.client.finish_task(task.id, review=task.review_of is None)
                print(f"finished {task.title}")
            except cotal.CotalError as error:  # An operator has cancelled it, say.
                print(error.message)


asyncio.run(main())
