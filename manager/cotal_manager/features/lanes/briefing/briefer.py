"""A lane's dealings with its coding tool in one pass. `rules` says why they are safe."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from cotal.errors import CotalError, is_passing
from cotal.home import Home
from cotal.models.lanes import Check, Question, Verdict
from cotal.models.prompts import Stage
from cotal_keeper import logs
from cotal_keeper.protocol import Seat
from cotal_manager.features.jobs.rows import shard_name
from cotal_manager.features.lanes import views
from cotal_manager.features.lanes.briefing import rules, texts
from cotal_manager.features.lanes.checks import CheckRunner
from cotal_manager.features.lanes.own_row import OwnRow
from cotal_manager.features.lanes.rows import Briefing
from cotal_manager.features.prompts.delivery import Prompter
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.ports import Ports
from cotal_manager.seats.link import KeeperLink

_OUTPUT_LINES = 500
_REPORTS_WITHIN_S = 15


@dataclass(frozen=True)
class ToolAccess:
    """The means to watch this host's tools, to prompt them, and to read what a check printed."""

    home: Home
    keeper: KeeperLink
    prompter: Prompter


class Briefer:
    """For a lane without a briefing, this only notes the agent's question."""

    def __init__(self, row: OwnRow, ports: Ports, access: ToolAccess, checker: CheckRunner) -> None:
        self._row = row
        self._ports = ports
        self._access = access
        self._checker = checker
        self._slot: Slot | None = None

    @property
    def _briefing(self) -> Briefing | None:
        """Return the briefing once the tool has reported. Until then the lane is like any other."""
        briefing = self._row.lane.briefing
        return briefing if briefing and briefing.process else None

    @property
    def follows_turns(self) -> bool:
        return self._briefing is not None

    @property
    def has_finished(self) -> bool:
        return self._briefing is not None and rules.has_finished(self._briefing)

    @property
    def is_at_work(self) -> bool:
        """True if the tool has had the brief, and a turn of it is under way or still to come."""
        briefing = self._briefing
        return bool(briefing and briefing.begun and (briefing.owed or briefing.in_turn))

    @property
    def is_running(self) -> bool:
        return self._slot is not None and self._slot.taken

    def why_stuck(self, *, has_exited: bool) -> str | None:
        name, briefing = self._row.name, self._briefing
        # A brief that is still owed may have been typed, just before a manager died.
        if has_exited and briefing and (briefing.owed or briefing.in_turn):
            return f"its tool has exited before it had finished; run `cotal start {name}`"
        if briefing and briefing.halted:
            return f"{briefing.halted}; see `cotal attach {name}`, then `cotal prompt {name}`"
        return None

    async def record_giving_up(self, why: str) -> None:
        """Record that the lane waits for a person, before the row says so."""
        lane = self._row.lane
        if self._slot is not None and lane.stuck is None and lane.checks is None:
            # The reason may quote the tool's error, and that may quote a variable.
            masked = await self._access.keeper.mask(self._row.name, self._slot.lifecycle_uid, why)
            self._row.record_giving_up(masked)

    async def follow(self, slot: Slot | None) -> None:
        """Record what the tool has done since the last pass, and type what it is owed."""
        self._slot = slot
        lane = self._row.lane
        if (before := lane.briefing) is None or slot is None or not slot.taken:
            return await self._row.update(question=_question(self._seat()))
        stage = None
        if before.process and (before.owed or before.has_receipt):
            stage = (await self._access.prompter.receipt(self._row.name, self._prompt_id())).stage
        seat = self._seat()
        process = _process(seat)
        if before.begun and views.verdict_of(lane.checks) in (Verdict.PASSED, Verdict.FAILED):
            before = before.model_copy(update={"closed": True})
        after = rules.observed(rules.in_run(before, slot.run), stage, process, self._ports.now())
        after = after.model_copy(update={"silence": None if process else self._silence()})
        has_worked = after.turns > 0 and _turn(after) != _turn(before)
        if has_worked or before.run not in (None, after.run):
            await self._checker.cancel(lane, lane.checks)
            await self._row.update(briefing=after, checks=None, caveat=None, stuck=None)
        await self._row.update(briefing=after, question=_question(seat))
        return await self._deliver()

    async def hand_back_fault(self, fault: str) -> str | None:
        """Tell the tool why its work cannot be checked, or else return why the lane is stuck."""
        if await self._hand_back(fault, texts.not_committed(fault)):
            return None
        name = self._row.name
        has_exited = self._seat() is None
        remedy = f"`cotal start {name}`" if has_exited else f"`cotal prompt {name}`"
        return f"its tool has stopped, but {fault}; see `cotal logs {name}`, then {remedy}"

    async def hand_back_failure(self, checks: Sequence[Check]) -> bool:
        """Give the tool the failed checks' output. Return False if it gets no more attempts."""
        failed = [check for check in checks if check.verdict is Verdict.FAILED]
        if not self.has_finished:
            return False
        outputs = [(check, await self._output_of(check)) for check in failed]
        return await self._hand_back(texts.failure(failed[0]), texts.checks_failed(outputs))

    async def _hand_back(self, fault: str, text: str) -> bool:
        lane = self._row.lane
        if lane.briefing is None or self._slot is None or not self._slot.taken:
            return False
        if (after := rules.handed_back(lane.briefing, lane.retries, fault, text)) is None:
            return False
        # This is one write, so that nobody ever reads a failure that is not final.
        await self._row.update(briefing=after, checks=None, caveat=None)
        await self._deliver()
        return True

    async def _deliver(self) -> None:
        lane, process = self._row.lane, _process(self._seat())
        briefing = lane.briefing
        if briefing is None or briefing.owed is None or process is None:
            return
        owed = briefing.owed
        is_due = owed.not_before is None or owed.not_before <= self._ports.now()
        # Whether the prompt must hold the brief was decided for this process alone.
        if is_due and process.key == briefing.process:
            text = texts.prompt(lane, self._row.folder.brief, owed.text, briefed=briefing.briefed)
            is_free = process.status.state in ("idle", "error")
            obstacle = await self._type(text) if is_free else None
            await self._row.update(briefing=rules.obstructed(briefing, obstacle))

    async def _type(self, text: str) -> str | None:
        """Return why the text was not typed. That must not keep the lane's commits from a push."""
        try:
            receipt = await self._access.prompter.deliver(self._row.name, self._prompt_id(), text)
        except CotalError as error:
            if is_passing(error):
                raise
            return error.message
        return receipt.detail if receipt.stage is Stage.WAITING else None

    def _silence(self) -> str | None:
        if self._access.keeper.lacks("activity"):
            return "old-keeper"
        started_at = (seat := self._seat()) and seat.started_at
        return "tool" if started_at and time.time() > started_at + _REPORTS_WITHIN_S else None

    def _prompt_id(self) -> str:
        lane = self._row.lane
        return f"{lane.task}.{lane.briefing.prompts if lane.briefing else 0}"

    def _seat(self) -> Seat | None:
        seat, slot = self._access.keeper.known.get(self._row.name), self._slot
        return seat if seat and slot and slot.taken and seat.uid == slot.lifecycle_uid else None

    async def _output_of(self, check: Check) -> bytes:
        log = self._access.home.agent_log(shard_name(check.run, 0))
        return await anyio.to_thread.run_sync(_end_of, log)


def _end_of(log: Path) -> bytes:
    """Return the log's last lines, or the end of them if they are very long."""
    chunk = logs.read(log, None, _OUTPUT_LINES)
    data = chunk.data
    while chunk.remaining_bytes and chunk.data:
        chunk = logs.read(log, chunk.cursor)
        data = data[-logs.CHUNK_BYTES :] + chunk.data
    return data


def _turn(briefing: Briefing) -> tuple[str | None, int]:
    return briefing.process, briefing.turns


def _process(seat: Seat | None) -> rules.Process | None:
    if seat is None or seat.status is None:
        return None
    key = f"{seat.uid}.{seat.pid}"
    return rules.Process(key, bool(seat.resumed), seat.status, bool(seat.interrupted))


def _question(seat: Seat | None) -> Question | None:
    if seat is None or (status := seat.status) is None or status.state != "blocked":
        return None
    return Question(id=status.id, kind=status.kind, text=status.detail)
