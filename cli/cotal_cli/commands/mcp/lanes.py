"""The tools about lanes."""

import os
from typing import Annotated

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.launching import LaunchOptions
from cotal_cli.commands.mcp.toolkit import Effect, Toolkit, Wait, about, line, listing, tool

_SUMMARY = "name state verdict blocker question attempt attempts branch base commit landed checks"


class OwnLaneTools(Toolkit):
    @tool(Effect.LOOKS, commands.LIST_LANES, commands.AWAIT_LANE)
    async def show_lane(self, wait_s: Wait = 0) -> str:
        """Show your lane: its branch, its checks and their verdict, and what holds it up."""
        name = os.environ["COTAL_LANE"]
        if wait_s:
            try:
                await self.client.await_lane(name, timeout_s=wait_s)
            except CotalError as error:
                if error.code != Code.TIMEOUT:
                    raise
        lanes = await self.client.list_lanes(timeout_s=self.timeout_s)
        own = (line(lane, only=f"{_SUMMARY} task") for lane in lanes if lane.name == name)
        return next(own, "Your lane has been removed.")

    @tool(Effect.STEERS, commands.SIGNAL_LANE)
    async def check_lane(self) -> str:
        """Have your lane's checks run on your last commit. If the lane gave you your work as a
        prompt, you need not: commit, end your turn, and any failure comes back to you."""
        return line(await self.client.signal_lane(timeout_s=self.timeout_s), only=_SUMMARY)


class LaneTools(Toolkit):
    @tool(Effect.LOOKS, commands.LIST_LANES)
    async def list_lanes(self) -> str:
        """List the lanes. A lane is an agent with its own git branch, and checks to pass."""
        lanes = await self.client.list_lanes(timeout_s=self.timeout_s)
        lines = (line(lane, only=_SUMMARY) for lane in lanes)
        return listing(lines, if_empty="There are no lanes.", if_cut="see `cotal lane board`")

    @tool(Effect.STEERS, commands.ADD_LANE)
    async def add_lane(
        self,
        name: str,
        repo: Annotated[str, about("The git repository's path or URL.")],
        connector: Annotated[str, about("A coding tool: claude, codex, gemini or opencode.")],
        brief: Annotated[str, about("Full instructions, for a reader with no context.")],
        checks: Annotated[tuple[str, ...], about("Shell commands that must pass.")] = (),
        args: Annotated[tuple[str, ...], about("Arguments for the coding tool.")] = (),
        trust_folder: Annotated[bool, about("Skip the tool's question about trust.")] = False,
    ) -> str:
        """Start a coding agent on a branch of its own. Its work is checked, and is merged only by
        `land_lane`."""
        options = LaunchOptions(connector=connector, trust_folder=trust_folder or None)
        lane = await self.client.add_lane(
            name, repo, args, brief=brief, checks=checks, timeout_s=self.timeout_s, **options
        )
        return line(lane, only=_SUMMARY)

    @tool(Effect.STEERS, commands.LAND_LANE)
    async def land_lane(self, name: str) -> str:
        """Merge a lane whose checks have passed into its base branch, and push that."""
        return line(await self.client.land_lane(name, timeout_s=self.timeout_s), only=_SUMMARY)
