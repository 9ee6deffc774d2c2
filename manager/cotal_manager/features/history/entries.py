"""What the manager puts in the outbox, and what a row proves about an entry. No I/O.

An entry holds only what changed, and names the previous write by its mark, `WRITE_ID@REVISION`.
Bytes that someone else puts back get another revision, and so another mark. A write of our own
that changes nothing has no entry, and carries the old mark in its id.
"""

from copy import deepcopy

from pydantic_core import to_json, to_jsonable_python

from cotal.models.agents import Phase
from cotal.models.history import Kind
from cotal_keeper.outbox import EntryState, Fields, event
from cotal_manager.lifecycle import sessions
from cotal_manager.lifecycle.planner import run_goes_on
from cotal_manager.lifecycle.rows import Asked, Cause, Slot, Unreadable

_UNRECORDED = {"write_id", "alias", "launch", "member", "session", "last_session"}
_FACTS = tuple(Slot.model_fields.keys() - _UNRECORDED)
"""The slot's fields that are recorded. `launch` can hold secrets, which readers may not see."""
_ESSENTIAL = {
    "at", "kind", "alias", "lifecycleUid", "once", "unproved", "implies",
    "writeId", "revision", "follows", "mark", "changes", "omitted",
}  # fmt: skip


def mark_of(row: Slot | Unreadable | None, revision: int) -> str | None:
    if row is None:
        return None
    write_id = getattr(row, "write_id", "")
    carried, plus, _ = write_id.partition("+")
    return carried if plus else f"{write_id}@{revision}"


def carrying(mark: str | None, write_id: str) -> str:
    return f"{mark}+{write_id}"


def split(mark: str) -> tuple[str, int]:
    """Return the write id and the revision. An unproved write's id comes alone, and gives 0."""
    write_id, _, revision = mark.partition("@")
    return write_id, int(revision) if revision.isdecimal() else 0


def changes_nothing(before: Slot | None, after: Slot) -> bool:
    """Return True if the history has nothing to say of a write. The keeper tells of sessions."""
    unsaid = {"write_id": after.write_id, "last_session": after.last_session}
    return before is not None and vars(before) | unsaid == vars(after)


def facts_of(slot: Slot, before: Slot | None = None) -> Fields:
    """Return the slot's recorded fields that differ from those of `before`."""
    old, new = vars(before) if before else {}, vars(slot)
    replaced = (name for name in _FACTS if new[name] is not old.get(name))
    changed = {name: new[name] for name in replaced if new[name] != old.get(name)}
    facts: Fields = to_jsonable_python(changed, exclude_none=True)
    return facts


def transition(before: Slot | None, after: Slot, revision: int, asked: Asked | None) -> Fields:
    kind, detail = _kind_of(before, after)
    return event(
        kind,
        alias=after.alias,
        lifecycleUid=after.lifecycle_uid,
        run=after.run if kind is Kind.PROVISIONING else None,
        cause=after.cause,
        detail=detail,
        **vars(asked) if asked else {},
        writeId=after.write_id,
        follows=mark_of(before, revision),
        changes=facts_of(after, before),
        implies=_failure(after) if kind is Kind.RETIRED and before and before.taken else None,
    )


def _failure(retired: Slot) -> Fields | None:
    """Return the `failed` event if the agent has ended badly, unasked, and will not come back."""
    was_asked = retired.cause in (Cause.STOPPED, Cause.REPLACED)
    if retired.job is not None or was_asked or retired.succeeded or run_goes_on(retired):
        return None
    last_exit = retired.last_exit if retired.cause is Cause.FINISHED else None
    return event(
        Kind.FAILED,
        once=retired.lifecycle_uid,
        cause="exited" if retired.cause is Cause.FINISHED else retired.cause,
        code=last_exit and last_exit.code,
        signal=last_exit and last_exit.signal,
        restarts=retired.restarts,
        detail=retired.detail or "it is not restarted",
    )


def _kind_of(before: Slot | None, after: Slot) -> tuple[Kind, str | None]:
    if after.phase is Phase.PROVISIONING:
        return Kind.PROVISIONING, sessions.why_not_kept(after)
    if before is None or not before.taken:
        return (Kind.REBUILT if after.phase is Phase.ACTIVE else Kind(after.phase)), after.detail
    if before.instance != after.instance:
        return Kind.TAKEN_OVER, f"from {after.host}"
    if before.phase is not after.phase:
        return Kind(after.phase), after.detail
    if after.phase is Phase.TERMINALIZING:
        skipped = after.skip_cleanup and not before.skip_cleanup
        return Kind.PROGRESSED, "its cleanup is skipped" if skipped else f"next: {after.next_step}"
    if before.frozen_by == after.frozen_by:
        placed = after.member.differences(before.member) if after.member else []
        return Kind.UPDATED, ", ".join(before.launch.differences(after.launch) + placed) or None
    return (Kind.HELD, after.frozen_by.reason) if after.frozen_by else (Kind.RELEASED, None)


def pruning(alias: str, before: Slot | Unreadable, revision: int, asked: Asked | None) -> Fields:
    return event(
        Kind.PRUNED,
        alias=alias,
        lifecycleUid=before.lifecycle_uid if isinstance(before, Slot) else None,
        detail=None if isinstance(before, Slot) else "its row was unreadable",
        **vars(asked) if asked else {},
        follows=mark_of(before, revision),
    )


def finding(slot: Slot, revision: int, why: str, asked: Asked | None) -> Fields:
    return event(
        Kind.FOUND,
        alias=slot.alias,
        lifecycleUid=slot.lifecycle_uid,
        detail=f"{slot.phase}; a new lineage begins, {why}",
        **vars(asked) if asked else {},
        mark=mark_of(slot, revision),
        changes={"phase": slot.phase, "lifecycle_uid": slot.lifecycle_uid},
    )


def cut_to_fit(fields: Fields, room: int) -> tuple[Fields, int]:
    """Return the entry and its size. If it needs more than `room`, its longest facts are left out.

    The names of the changes that are left out stay in `omitted`, so that `verify` skips them.
    """
    while (size := len(to_json(fields))) > room:
        fields = deepcopy(fields)
        changes = fields.get("changes", {})
        holders = (fields, changes, fields.get("implies", {}))
        facts = [(holder, name) for holder in holders for name in holder.keys() - _ESSENTIAL]
        if not facts:
            gap = event(Kind.GAP, cause="too-large", detail="an event was too large to deliver")
            return gap, len(to_json(gap))
        holder, name = max(facts, key=lambda fact: len(to_json(fact[0][fact[1]])))
        del holder[name]
        if holder is changes:
            fields["omitted"] = [*fields.get("omitted", ()), name]
    return fields, size


def judge(prepared: Fields, found: str | None) -> tuple[EntryState, int]:
    """Return an entry's state and revision, given the mark that its row has now.

    `PREPARED` means that the write has not landed, though it still may.
    """
    follows = prepared.get("follows")
    if found == follows:
        return EntryState.PREPARED, 0
    if prepared["kind"] == Kind.PRUNED and found is None:
        return EntryState.COMMITTED, split(follows or "")[1]
    if found is not None and split(found)[0] == prepared.get("writeId"):
        return EntryState.COMMITTED, split(found)[1]
    return EntryState.UNPROVED, 0
