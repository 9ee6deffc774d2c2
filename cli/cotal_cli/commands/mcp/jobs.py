"""The tools about jobs."""

import base64
import contextlib
import time
from typing import Annotated

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models.jobs import Place, Run, Stage
from cotal_cli.commands.mcp.toolkit import (
    MAX_OUTPUT_CHARACTERS,
    Effect,
    Toolkit,
    Wait,
    about,
    end_of,
    line,
    tool,
)
from cotal_cli.display.plain import PlainTextDecoder

_READING_S = 4
_CANCELLING_S = 2

RunId = Annotated[str, about("The job's id, which starts with `run-`.")]


class JobTools(Toolkit):
    @tool(Effect.STEERS, commands.RUN, commands.FOLLOW, commands.CANCEL)
    async def run_job(
        self,
        command: Annotated[str, about("A shell command.")],
        queue: Annotated[str, about("An agent must name one of the queues that it has.")] = "",
        cwd: Annotated[str, about("The folder to run in.")] = ".",
        wait_s: Wait = 30,
    ) -> str:
        """Run a command once, when its queue has room, and return its outcome and the end of its
        output. Use it for heavy work that agents must take turns at, such as a test suite."""
        run = await self.client.run(command, queue=queue or None, cwd=cwd, timeout_s=self.timeout_s)
        try:
            return await self.show_job(run.id, wait_s)
        except CotalError as error:
            what = f"{run.id} was submitted, but {error.message}"
            raise CotalError(error.code, what, "do not submit it again; call `show_job`") from None
        except anyio.get_cancelled_exc_class():
            # As with Ctrl-C in `cotal run`. The model has not learnt the id, so nobody else would.
            with anyio.move_on_after(_CANCELLING_S, shield=True), contextlib.suppress(CotalError):
                await self.client.cancel(run.id)
            raise

    @tool(Effect.LOOKS, commands.FOLLOW)
    async def show_job(self, job: RunId, wait_s: Wait = 0) -> str:
        """Show a job's state or outcome, and the end of its output."""
        if wait_s:
            try:
                await self.client.gate(job, timeout_s=wait_s)
            except CotalError as error:
                if error.code != Code.TIMEOUT:
                    raise
        run = (await self.client.follow(job, timeout_s=self.timeout_s)).run
        shard = next((one for one in run.shards if one.outcome == run.outcome), run.shards[0])
        output = await self._output(run, shard.index)
        hint = "\nIt carries on; `show_job` can wait for it." * (run.state is not Stage.FINISHED)
        return f"{_summary(run)}\n{line(shard, only='name code signal detail')}{hint}\n{output}"

    @tool(Effect.STEERS, commands.CANCEL)
    async def cancel_job(self, job: RunId) -> str:
        """Cancel a job that is waiting or running."""
        return _summary(await self.client.cancel(job, timeout_s=self.timeout_s))

    async def _output(self, run: Run, index: int) -> str:
        """Return the end of a shard's output. It can be read only from its start."""
        decoder, text, place = PlainTextDecoder(), "", Place(index=index)
        deadline = time.monotonic() + _READING_S
        while time.monotonic() < deadline:
            news = await self.client.follow(run.id, [place], timeout_s=self.timeout_s)
            piece = next(iter(news.output), None)
            if piece is None:
                return end_of(text)
            text = text[-MAX_OUTPUT_CHARACTERS - 1 :] + decoder.feed(base64.b64decode(piece.base64))
            if piece.problem:
                text += f"\n[{piece.problem}]\n"
            if piece.cursor in (None, place.cursor):
                return end_of(text)
            place = Place(index=index, cursor=piece.cursor)
        return f"{end_of(text)}\n[there is more output than could be read in time]"


def _summary(run: Run) -> str:
    return line(run, only="id state outcome queue ahead ranMs")
