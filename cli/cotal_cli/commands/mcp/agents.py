"""The tools about agents: what a peer may know of them, and what an operator may do to them."""

from typing import Annotated, Literal

from pydantic import Field

from cotal import commands, log_lines
from cotal.caller import checked
from cotal.errors import Code, CotalError
from cotal.launching import LaunchOptions
from cotal.models.messages import LogChunk, LogsInput
from cotal.text import MAX_PROGRESS_CHARACTERS
from cotal_cli.commands.agents import log_text
from cotal_cli.commands.mcp.toolkit import (
    MAX_LISTED,
    Effect,
    Toolkit,
    Wait,
    about,
    end_of,
    line,
    listing,
    tool,
)

_SUMMARY = "name host state ready restarts lastExit note progress conditions activity"
_PARTIAL = "\nSome host did not answer, so this is incomplete."

Containing = Annotated[str, about("List only those whose line has this text.")]


class PeerTools(Toolkit):
    @tool(Effect.LOOKS, commands.WHO)
    async def who(self, containing: Containing = "") -> str:
        """List the fleet's agents, with what each is for and can do, and whether it is idle,
        working or blocked."""
        roster = await self.client.who(timeout_s=self.timeout_s)
        found = _filtered([line(agent) for agent in roster.agents], containing)
        return f'You are "{roster.you}".\n{found}' + _PARTIAL * (not roster.complete)

    @tool(Effect.RECORDS, commands.PROGRESS)
    async def report_progress(
        self, text: Annotated[str, about("One short line, such as `3 of 10 files ported`.")]
    ) -> str:
        """Say what you are doing. People see your latest report in the list of agents."""
        request = checked(commands.PROGRESS, text=text[:MAX_PROGRESS_CHARACTERS])
        await self.client.call(commands.PROGRESS, request, timeout_s=self.timeout_s)
        return "Reported."


class FleetTools(Toolkit):
    @tool(Effect.LOOKS, commands.PS)
    async def list_agents(self, containing: Containing = "") -> str:
        """List all agents, with each one's state and activity, and the question that it is
        blocked on, if any."""
        found = await self.client.ps(all=True, timeout_s=self.timeout_s)
        lines = [line(agent, only=_SUMMARY) for agent in found.agents]
        return _filtered(lines, containing) + _PARTIAL * (not found.complete)

    @tool(Effect.LOOKS, commands.INSPECT)
    async def inspect_agent(self, name: str) -> str:
        """Show one agent in full: its command and settings, what holds it up, and the remedy."""
        return line(await self.client.inspect(name, timeout_s=self.timeout_s))

    @tool(Effect.LOOKS, commands.LOGS, commands.SCREEN)
    async def read_output(
        self,
        name: str,
        lines: Annotated[int, Field(ge=1, le=500)] = 50,
        screen: Annotated[bool, about("Show its terminal as it is now instead.")] = False,
    ) -> str:
        """Read the last lines that an agent has printed, as plain text."""
        if screen:
            shown = await self.client.screen(name, timeout_s=self.timeout_s)
            return end_of("\n".join(shown.lines).rstrip())

        async def read(request: LogsInput) -> LogChunk:
            return await self.client.call(commands.LOGS, request, timeout_s=self.timeout_s)

        first = log_lines.first_request(name, lines, None, timed=False)
        chunks = await log_text.chunks(read, read, first, lines, follow=False)
        data = b"".join([chunk.data() async for chunk in chunks if chunk])
        return end_of(data.decode(errors="replace")) or f"{name} has printed nothing."

    @tool(Effect.LOOKS, commands.HISTORY)
    async def read_history(
        self,
        name: Annotated[str, about("Only this agent's events.")] = "",
        limit: Annotated[int, Field(ge=1, le=MAX_LISTED)] = 20,
    ) -> str:
        """List the latest events, such as starts, crashes and questions, oldest first."""
        found = await self.client.history(name or None, limit=limit, timeout_s=self.timeout_s)
        lines = [line(event, without="id lifecycleUid run pid") for event in found.events]
        return "\n".join(lines) or "There are no events."

    @tool(Effect.STEERS, commands.SPAWN)
    async def spawn_agent(
        self,
        name: str,
        cwd: Annotated[str, about("The folder to run in, on the agent's host.")],
        command: Annotated[
            tuple[str, ...], about("The program and its arguments, or a connector's arguments.")
        ] = (),
        connector: Annotated[str, about("A coding tool: claude, codex, gemini or opencode.")] = "",
        prompt: Annotated[str, about("The coding tool's first prompt.")] = "",
        description: Annotated[str, about("What the agent is for.")] = "",
        capabilities: Annotated[tuple[str, ...], about("These decide its tasks.")] = (),
        may_message: Annotated[tuple[str, ...], about("The names that it may write to.")] = (),
        takes_tasks: Annotated[bool, about("Prompt it when there is a task for it.")] = False,
        trust_folder: Annotated[bool, about("Skip the tool's question about trust.")] = False,
    ) -> str:
        """Start a new agent, which is kept running until it is stopped."""
        options = LaunchOptions(
            cwd=cwd,
            connector=connector or None,
            prompt=prompt or None,
            description=description or None,
            capabilities=list(capabilities) or None,
            may_message=list(may_message) or None,
            takes_tasks=takes_tasks or None,
            trust_folder=trust_folder or None,
        )
        agent = await self.client.spawn(name, command, timeout_s=self.timeout_s, **options)
        return line(agent, only=_SUMMARY)

    @tool(Effect.STEERS, commands.START, commands.STOP, commands.RESTART)
    async def control_agent(self, name: str, action: Literal["start", "stop", "restart"]) -> str:
        """Start, stop or restart an agent or a replica set. Stopping ends its processes, and
        keeps its definition."""
        client, timeout_s = self.client, self.timeout_s
        if action == "restart":
            agents = await client.restart(name, timeout_s=timeout_s)
        else:
            act = client.start if action == "start" else client.stop
            agents = await act(name, timeout_s=timeout_s)
        return _filtered([line(agent, only=_SUMMARY) for agent in agents], "")

    @tool(Effect.STEERS, commands.PROMPT)
    async def prompt_agent(self, name: str, text: str) -> str:
        """Type a prompt into an idle coding agent, in the user's name, and return once its turn
        has begun. For one that is busy, use `send_message`."""
        await self.client.prompt(name, text, timeout_s=self.timeout_s)
        return f"{name} has begun the turn. `wait_for_agent` waits for its end."

    @tool(Effect.LOOKS, commands.AWAIT_ACTIVITY, commands.INSPECT)
    async def wait_for_agent(self, name: str, wait_s: Wait = 30) -> str:
        """Wait until a coding agent is no longer working, and show its state in any case."""
        try:
            agent = await self.client.wait(
                name, "idle", "blocked", "error", timeout_s=max(wait_s, 1)
            )
        except CotalError as error:
            if error.code != Code.TIMEOUT:
                raise
            agent = await self.client.inspect(name, timeout_s=self.timeout_s)
        return line(agent, only=_SUMMARY)

    @tool(Effect.STEERS, commands.ANSWER)
    async def answer_question(
        self,
        name: str,
        question: Annotated[str, about("The `id` of the agent's activity, as you saw it.")],
        choice: Literal["allow", "deny"],
    ) -> str:
        """Answer the permission question that a coding agent is blocked on. Allow only what the
        user wants allowed."""
        await self.client.answer(name, choice, question=question, timeout_s=self.timeout_s)
        return f"{name} has taken the answer."


def _filtered(lines: list[str], text: str) -> str:
    found = (each for each in lines if text.casefold() in each.casefold())
    return listing(found, if_empty="No agent matches.", if_cut="narrow it with `containing`")
