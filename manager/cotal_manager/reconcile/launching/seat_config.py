"""What the keeper is told about a lifecycle."""

from cotal.models.agents import ConditionKind
from cotal.models.launch import Launch
from cotal_keeper.protocol import ProbeConfig, SeatConfig
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.launching.environment import Programs


def keeper_features(launch: Launch, *, for_job: bool) -> dict[str, str]:
    """Return the features of the keeper that the launch needs, each with its name for people."""
    watched = (
        launch.liveness, launch.max_memory_bytes, launch.stalled_after_ms, launch.waiting_when,
        launch.blocked_when, launch.connector, launch.ready and launch.ready.reported,
    )  # fmt: skip
    needs = (
        (any(watched), "health", "health checks and connectors"),
        (launch.user is not None, "accounts", "other accounts"),
        (for_job, "jobs", "jobs"),
    )
    return {feature: words for is_needed, feature, words in needs if is_needed}


def seat_config(slot: Slot, programs: Programs, *, must_start: bool) -> SeatConfig:
    launch, limit = slot.launch, slot.launch.restart_limit
    program, resume_argv = programs
    patterns = {
        ConditionKind.WAITING: launch.waiting_when,
        ConditionKind.BLOCKED: launch.blocked_when,
    }
    return SeatConfig(
        alias=slot.alias,
        uid=slot.lifecycle_uid,
        actor=slot.actor,
        program=program,
        restart=launch.restart,
        grace_s=launch.grace_ms / 1000,
        must_start=must_start,
        origin=slot.encode().decode(),
        stop_signal=launch.stop_signal,
        max_restarts=limit.count if limit else None,
        restart_window_s=limit.window_ms / 1000 if limit else 0,
        probe=_probe(launch),
        depth=slot.member.depth if slot.member else 0,
        liveness=_liveness(launch),
        max_memory_bytes=launch.max_memory_bytes,
        stalled_after_s=launch.stalled_after_ms and launch.stalled_after_ms / 1000,
        patterns={kind: texts for kind, texts in patterns.items() if texts} or None,
        resume_argv=resume_argv,
        resumes=not must_start,
        named_session=slot.session is not None and slot.session in " ".join(program.argv),
        full_screen=launch.connector is not None,
        deadline_s=slot.job.deadline_ms / 1000 if slot.job and slot.job.deadline_ms else None,
    )


def _probe(launch: Launch) -> ProbeConfig | None:
    if (ready := launch.ready) is None:
        return None
    kinds = {"log": ready.log, "command": ready.command, "tcp": ready.tcp, "broker": ready.broker}
    kind = next((kind for kind, given in kinds.items() if given), "report")
    return ProbeConfig(
        kind, ready.timeout_ms / 1000, ready.log or "", ready.command or [], ready.tcp or 0
    )


def _liveness(launch: Launch) -> ProbeConfig | None:
    if (liveness := launch.liveness) is None:
        return None
    return ProbeConfig(
        "command" if liveness.command else "tcp",
        liveness.timeout_ms / 1000,
        argv=liveness.command or [],
        port=liveness.tcp or 0,
        every_s=liveness.every_ms / 1000,
        failures=liveness.failures,
    )
