"""What a lane runs beside its agent is held as tightly as the agent is."""

from cotal.models.launch import Launch, Restart


def beside(agent: Launch, command: list[str], cwd: str) -> Launch:
    """Return a launch with the agent's variables, sandbox and limits, and none of its rights."""
    return Launch(
        command=command,
        cwd=cwd,
        env=agent.env,
        env_files=agent.env_files,
        expand_env=agent.expand_env,
        inherited_path=agent.inherited_path,
        restart=Restart.NEVER,
        sandbox=agent.sandbox,
        writable=agent.writable,
        readable=agent.readable,
        max_cpu=agent.max_cpu,
        max_processes=agent.max_processes,
        max_memory_bytes=agent.max_memory_bytes if agent.sandbox else None,
    )
