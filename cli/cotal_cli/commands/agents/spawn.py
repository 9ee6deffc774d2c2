"""`cotal spawn`."""

from typing import Annotated

from cotal.launching import LaunchOptions
from cotal.models.launch import Liveness, Restart, StopScope, TaskKind
from cotal_cli import launch_flags as flags
from cotal_cli.commands.setup import stop_time
from cotal_cli.display import render
from cotal_cli.invocation import Invocation, argument, option


async def spawn(
    cli: Invocation,
    name: Annotated[str, argument("NAME", "A name for the agent, made of a-z, 0-9, - and _.")],
    command: flags.Command = None,
    connector: Annotated[
        str | None,
        option(
            "--connector NAME",
            "Run a coding tool: claude, codex, gemini, opencode or one of your own. COMMAND is "
            "then its extra arguments.",
        ),
    ] = None,
    prompt: Annotated[
        str | None, option("--prompt TEXT", "Give each new session this as its first prompt.")
    ] = None,
    trust_folder: flags.TrustFolder = False,
    keep_session: Annotated[
        bool,
        option("--keep-session", "Keep the tool's conversation through restart, stop and start."),
    ] = False,
    no_mcp: flags.NoMcp = False,
    takes_tasks: Annotated[
        bool, option("--takes-tasks", "Prompt it when it is idle and a task is there for it.")
    ] = False,
    takes_only: Annotated[
        TaskKind | None, option("--takes-only", "As --takes-tasks, but with one kind of task.")
    ] = None,
    tty: flags.Tty = False,
    clipboard: Annotated[
        bool, option("--clipboard", "Let it write to the clipboard of whoever is attached.")
    ] = False,
    empty_input: Annotated[
        bool, option("--empty-input", "Give it an empty standard input, instead of an open pipe.")
    ] = False,
    restart: Annotated[
        Restart | None,
        option(
            "--restart",
            "When to start it again after it exits. The default is always, or never with "
            "--one-shot or --schedule.",
        ),
    ] = None,
    expand_env: Annotated[
        bool, option("--expand-env", "Expand $NAME in the values of --env, at each launch.")
    ] = False,
    one_shot: Annotated[bool, option("--one-shot", "Run it once, to its end.")] = False,
    schedule: Annotated[
        str | None,
        option("--schedule CRON", "Run it as a job at these times, such as '0 3 * * *'."),
    ] = None,
    time_zone: Annotated[
        str | None, option("--time-zone ZONE", "The time zone of --schedule. The default is UTC.")
    ] = None,
    port: Annotated[int | None, option("--port N", "Give it this number as PORT.")] = None,
    socket: Annotated[
        list[str] | None,
        option(
            "--socket --sockets ADDRESS",
            "Listen on HOST:PORT or a path for it, across restarts. It gets that as LISTEN_FDS.",
        ),
    ] = None,
    cwd: flags.Cwd = ".",
    env: flags.Env = None,
    publish: flags.Publish = None,
    subscribe: flags.Subscribe = None,
    grace: flags.Grace = "10s",
    stop_scope: flags.StopScope = StopScope.TREE,
    cleanup: flags.Cleanup = None,
    stalled_after: Annotated[
        str | None,
        option("--stalled-after DURATION", "Show it as stalled after this long without activity."),
    ] = None,
    waiting_when: Annotated[
        list[str] | None,
        option("--waiting-when PATTERN", "Show it as waiting for input while its screen has this."),
    ] = None,
    blocked_when: Annotated[
        list[str] | None,
        option("--blocked-when PATTERN", "Show it as blocked while its screen has this."),
    ] = None,
    liveness: Annotated[
        str | None,
        option(
            "--liveness SHELL_COMMAND",
            "A shell command that checks it every 10s. Three failures in a row count as a crash.",
        ),
    ] = None,
    max_memory: flags.MaxMemory = None,
    max_cpu: flags.MaxCpu = None,
    max_processes: flags.MaxProcesses = None,
    sandbox: flags.Sandbox = False,
    writable: flags.Writable = None,
    readable: flags.Readable = None,
    on: flags.On = None,
    label: flags.Label = None,
    min_free_memory: flags.MinFreeMemory = None,
    reschedule_after: flags.RescheduleAfter = None,
    user: flags.User = None,
    bucket: Annotated[
        list[str] | None, option("--bucket NAME", "Let it read and write this key-value bucket.")
    ] = None,
    stream: Annotated[
        list[str] | None, option("--stream NAME", "Let it publish to and consume this stream.")
    ] = None,
    queue: Annotated[
        list[str] | None, option("--queue QUEUE", "Let it submit jobs to this queue.")
    ] = None,
    may_message: flags.MayMessage = None,
    capability: Annotated[
        list[str] | None, option("--capability NAME", "Let it claim tasks that need this.")
    ] = None,
    description: Annotated[
        str | None, option("--description TEXT", "A note on what it does, for people to read.")
    ] = None,
    resumes: Annotated[
        bool, option("--resumes", "Let it keep its tasks when it restarts after a crash.")
    ] = False,
) -> None:
    """Start a command as a named agent, and keep it running.

    Repeating the same spawn changes nothing. To manage several agents from a file, see `cotal
    apply`.

    Examples:
      cotal spawn web -- python3 -m http.server 8000
      cotal spawn worker --restart on-failure --env MODE=fast -- ./worker
    """
    flags.require_command(command, connector)
    options = LaunchOptions(
        connector=connector,
        tty=tty or connector is not None,
        prompt=prompt,
        trust_folder=trust_folder or None,
        keep_session=keep_session or None,
        mcp=False if no_mcp else None,
        takes_tasks=takes_only or takes_tasks or None,
        buckets=bucket or None,
        streams=stream or None,
        may_message=may_message or None,
        clipboard=clipboard or None,
        empty_input=empty_input or None,
        expand_env=expand_env or None,
        one_shot=one_shot or None,
        schedule=schedule,
        time_zone=time_zone,
        port=port,
        sockets=socket,
        stop_scope=stop_scope,
        stalled_after_ms=flags.period_ms("--stalled-after", stalled_after),
        waiting_when=waiting_when,
        blocked_when=blocked_when,
        liveness=None if liveness is None else Liveness(command=["/bin/sh", "-c", liveness]),
        queues=queue or None,
        capabilities=capability or None,
        description=description,
        resumes=resumes or None,
    )
    if restart is not None:
        options["restart"] = restart
    options |= flags.environment(cwd, env, publish, subscribe, grace, cleanup, max_memory, user)
    options |= flags.containment(sandbox, writable, readable, max_cpu, max_processes)
    options |= flags.placement(on, label, min_free_memory, reschedule_after)
    agent = await cli.client.spawn(name, command or (), timeout_s=cli.timeout_s, **options)
    flags.warn_if_home_is_open(name, options)
    stop_time.warn_if_too_long(cli, {name: stop_time.Stop(options["grace_ms"])})
    shown = agent if agent.changed else agent.model_copy(update={"note": "unchanged"})
    elsewhere = cli.remote or agent.host != cli.client.identity().host
    cli.show(agent.document(), lambda: render.outcome([shown], with_hosts=elsewhere))
