"""Fills in the settings that name other agents, once every agent has its name."""

from dataclasses import replace

from cotal.models.fleet import MAX_AFTER
from cotal_cli.commands.apply.importers.result import ImportedAgent, ImportResult


def resolve(agents: dict[str, ImportedAgent], result: ImportResult) -> dict[str, ImportedAgent]:
    aliases: dict[str, dict[str, None]] = {}
    for alias, agent in agents.items():
        aliases.setdefault(agent.program, {})[alias] = None

    def resolved(agent: ImportedAgent) -> ImportedAgent:
        if agent.restarts is not None:
            agent = replace(agent, command=[*agent.command, *aliases[agent.restarts]])
        after: dict[str, None] = {}
        for program in agent.after:
            after |= aliases[program]
            if len(after) > MAX_AFTER:
                why = f"it waits only for the first {MAX_AFTER} agents, which is all that fit"
                result.note(agent.location, f"{agent.name}.after", why)
                break
        return replace(agent, after=list(after)[:MAX_AFTER])

    return {alias: resolved(agent) for alias, agent in agents.items()}
