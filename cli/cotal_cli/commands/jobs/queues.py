"""`cotal queue ...`."""

from typing import Annotated

from cotal.models.jobs import DEFAULT_MAX_WAITING, Queue
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, argument, option

QueueName = Annotated[str, argument("NAME", "The queue's name.")]


async def set_(
    cli: Invocation,
    name: QueueName,
    limit: Annotated[
        int, option("--limit N", "How many jobs may run at once, on all hosts together.")
    ],
    max_waiting: Annotated[
        int, option("--max-waiting N", "How many runs may wait. Further ones are refused.")
    ] = DEFAULT_MAX_WAITING,
    per_shard: Annotated[
        bool, option("--per-shard", "Apply the limit to each shard index separately.")
    ] = False,
) -> None:
    """Create a queue, or change its limits.

    Lowering the limit stops no job that is running.
    """
    found = await cli.client.set_queue(
        name, limit, max_waiting=max_waiting, per_shard=per_shard, timeout_s=cli.timeout_s
    )
    cli.show(found.document(), lambda: _table([found]))


async def ls(cli: Invocation) -> None:
    """List the queues, with how many jobs run and wait in each."""
    found = await cli.client.list_queues(timeout_s=cli.timeout_s)
    cli.show({"queues": [queue.document() for queue in found]}, lambda: _table(found))


def _table(queues: list[Queue]) -> None:
    rows = [
        (
            queue.name,
            str(queue.running),
            f"{queue.limit}{' per shard' * queue.per_shard}",
            str(queue.waiting),
            str(queue.max_waiting),
        )
        for queue in queues
    ]
    render.table([("NAME", "RUNNING", "LIMIT", "WAITING", "MAX WAITING"), *rows])


async def show(cli: Invocation, name: QueueName) -> None:
    """Show a queue's running and waiting jobs, and why any is stuck."""
    found = await cli.client.show_queue(name, timeout_s=cli.timeout_s)

    def as_text() -> None:
        _table([found])
        places = [
            (p.name, p.state, p.host or "-", "; ".join(filter(None, (p.blocker, p.remedy))))
            for p in found.places
        ]
        line = [(w.run, "waiting", "-", _shards(w.shards)) for w in found.line]
        if places or line:
            print()
            render.table([("JOB", "STATE", "HOST", "NOTE"), *places, *line], 1)

    cli.show(found.document(), as_text)


def _shards(indexes: list[int]) -> str:
    return "" if indexes == [0] else f"shards {', '.join(map(str, indexes))}"


async def rm(cli: Invocation, name: QueueName) -> None:
    """Remove a queue that has no unfinished runs."""
    await cli.client.remove_queue(name, timeout_s=cli.timeout_s)
    cli.show({"name": name, "outcome": "removed"}, lambda: print(f"{name}: removed"))
