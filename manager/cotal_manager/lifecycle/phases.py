"""The only writes that a slot may undergo. Every slot write is checked against this table."""

from cotal.models.agents import Phase
from cotal_manager.lifecycle.rows import Slot

TRANSITIONS: dict[tuple[Phase | None, Phase], str] = {
    (None, Phase.PROVISIONING): "launch",
    (Phase.RETIRED, Phase.PROVISIONING): "launch",
    (Phase.PROVISIONING, Phase.ACTIVE): "seat started",
    (Phase.PROVISIONING, Phase.TERMINALIZING): "launch cut short",
    (Phase.ACTIVE, Phase.ACTIVE): "hold, release, update",
    (Phase.ACTIVE, Phase.TERMINALIZING): "retirement begins, takeover",
    (Phase.TERMINALIZING, Phase.TERMINALIZING): "step finished",
    (Phase.TERMINALIZING, Phase.RETIRED): "proven gone",
    (None, Phase.RETIRED): "a job is barred from starting",
    (Phase.RETIRED, Phase.RETIRED): "a job is barred from starting",
    (None, Phase.ACTIVE): "rebuilt from its seat",
    (Phase.RETIRED, Phase.ACTIVE): "rebuilt from its seat",
}


class IllegalTransition(Exception):
    pass


def check(before: Slot | None, after: Slot) -> None:
    phase = None if before is None else before.phase
    if (phase, after.phase) not in TRANSITIONS:
        raise IllegalTransition(f"{after.alias}: {phase} cannot become {after.phase}")
    if before is not None and phase is not Phase.RETIRED and before.instance != after.instance:
        if after.left_on is None or after.phase is not Phase.TERMINALIZING:
            raise IllegalTransition(f"{after.alias}: only a takeover changes a lifecycle's owner")
        before = before.model_copy(update={"instance": after.instance})
    # A lifecycle is replaced only once it is retired, and a retired one never returns.
    if before is not None and (before.incarnation == after.incarnation) == (phase is Phase.RETIRED):
        raise IllegalTransition(f"{after.alias}: a {phase} slot got the wrong lifecycle")


def diagram() -> str:
    """Return the table as a Mermaid diagram. A test holds docs/reconciliation.md to it."""
    arrows = (f"    {old or '[*]'} --> {new}: {why}" for (old, new), why in TRANSITIONS.items())
    return "\n".join(["stateDiagram-v2", *arrows])
