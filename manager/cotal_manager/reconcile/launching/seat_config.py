"""What the keeper is told about a lifecycle."""

from dataclasses import replace

from cotal.addresses import canonical, http_target
from cotal.models.agents import ConditionKind
from cotal.models.launch import Launch, Liveness, Probe, StopScope
from cotal_keeper.protocol import UPDATABLE, Frame, ProbeConfig, ProcessConfig, SeatConfig
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.launching.environment import Programs


def keeper_features(launch: Launch, *, for_job: bool) -> dict[str, str]:
    """Return the features of the keeper that the launch needs, each with its name for people."""
    watched = (
        launch.liveness, launch.max_memory_bytes, launch.stalled_after_ms, launch.waiting_when,
        launch.blocked_when, launch.connector, launch.ready and launch.ready.reported,
    )  # fmt: skip
    probes_http = any(probe and probe.http for probe in (launch.ready, launch.liveness))
    needs = (
        (
            launch.sockets or launch.stop_scope or probes_http,
            "services",
            "`sockets`, `stopScope` and http probes",
        ),
        (any(watched), "health", "health checks and connectors"),
        (launch.prompt or launch.keep_session, "activity", "`prompt` and `keepSession`"),
        (launch.user is not None, "accounts", "other accounts"),
        (for_job, "jobs", "jobs"),
        (launch.sandbox, "sandbox", "`sandbox`"),
    )
    return {feature: words for is_needed, feature, words in needs if is_needed}


def seat_config(
    slot: Slot, programs: Programs, *, must_start: bool, resumes: bool = False
) -> SeatConfig:
    launch, limit = slot.launch, slot.launch.restart_limit
    program, commands, titles, messages = programs
    patterns = {
        ConditionKind.WAITING: launch.waiting_when,
        ConditionKind.BLOCKED: launch.blocked_when,
    }
    return SeatConfig(
        alias=slot.alias,
        uid=slot.lifecycle_uid,
        actor=slot.actor,
        program=replace(program, sockets=sockets_of(launch)) if launch.sockets else program,
        restart=launch.restart,
        grace_s=launch.grace_ms / 1000,
        must_start=must_start,
        origin=slot.encode().decode(),
        stop_signal=launch.stop_signal,
        main_only=launch.stop_scope is StopScope.MAIN,
        one_shot=launch.one_shot,
        max_restarts=limit.count if limit else None,
        restart_window_s=limit.window_ms / 1000 if limit else 0,
        probe=_readiness(slot),
        depth=slot.member.depth if slot.member else 0,
        # A restart does not wait for `after`, so it must not reach a release before its migration.
        keeps_directory=bool(slot.member and slot.member.after),
        liveness=_liveness(slot),
        max_memory_bytes=launch.max_memory_bytes,
        stalled_after_s=launch.stalled_after_ms and launch.stalled_after_ms / 1000,
        patterns={kind: texts for kind, texts in patterns.items() if texts} or None,
        resume_argv=commands.resume if commands else None,
        resumes=resumes,
        named_session=commands is not None and commands.is_named,
        session=commands.by_id if commands else None,
        titles=[list(rule) for rule in titles] or None,
        messages=dict(messages) if messages else None,
        full_screen=launch.connector is not None,
        deadline_s=slot.job.deadline_ms / 1000 if slot.job and slot.job.deadline_ms else None,
    )


def updatable_settings(slot: Slot) -> Frame:
    """Return the part of the config that the keeper can change under a running process."""
    no_program = Programs(ProcessConfig([], slot.launch.cwd, {}), None)
    frame = seat_config(slot, no_program, must_start=False).frame()
    return {name: value for name, value in frame.items() if name in UPDATABLE}


def sockets_of(launch: Launch) -> list[str]:
    return [canonical(address) for address in launch.sockets or ()]


def _readiness(slot: Slot) -> ProbeConfig | None:
    if (ready := slot.launch.ready) is None:
        return None
    if ready.log or ready.broker or ready.reported:
        kind = "log" if ready.log else "broker" if ready.broker else "report"
        return ProbeConfig(kind, ready.timeout_ms / 1000, ready.log or "")
    return _polled(slot, ready)


def _liveness(slot: Slot) -> ProbeConfig | None:
    if (liveness := slot.launch.liveness) is None:
        return None
    every_s = liveness.every_ms / 1000
    return replace(_polled(slot, liveness), every_s=every_s, failures=liveness.failures)


def _polled(slot: Slot, probe: Probe | Liveness) -> ProbeConfig:
    timeout_s = probe.timeout_ms / 1000
    if probe.command is not None:
        return ProbeConfig("command", timeout_s, argv=probe.command)
    if probe.http is None:
        return ProbeConfig("tcp", timeout_s, port=slot.own_port(probe.tcp or 0))
    target = http_target(probe.http, slot.launch.probed_port)
    host, port = target.endpoint.host, slot.own_port(target.endpoint.port)
    request = (
        f"GET {target.path} HTTP/1.1\r\nHost: {target.name}:{port}\r\n"
        "User-Agent: cotal-probe\r\nAccept: */*\r\nConnection: close\r\n\r\n"
    )
    return ProbeConfig("http", timeout_s, request, port=port, host=host)
