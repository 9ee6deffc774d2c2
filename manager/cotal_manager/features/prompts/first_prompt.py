"""The key `prompt`: give each new session its first prompt, once.

A row says which session is owed the prompt, and names the attempt. The keeper knows a repeat of
that attempt by its id, so the row may lag behind the typing by any number of killed managers. The
debt stands until a turn has begun, whichever process or lifecycle resumes the session meanwhile.

A reboot takes the keeper's receipts. So before it types, this notes the lifecycle in the row. If a
later lifecycle resumes that session and no receipt is found, the prompt may have arrived, and is
not repeated.
"""

import contextlib
from functools import partial

from cotal.errors import Code, CotalError
from cotal.models.prompts import Receipt, Stage
from cotal_keeper.protocol import Seat
from cotal_manager.features.prompts.delivery import Prompter, why_busy
from cotal_manager.features.prompts.tools import Tools
from cotal_manager.lifecycle.rows import Row, Slot, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.redrive.controller import Do
from cotal_manager.redrive.findings import Later, Rest
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.listing import AliasListing
from cotal_manager.store.table import TableKind

MAX_ATTEMPTS = 3
_AGAIN_S = 2.0


class FirstPromptRow(Row):
    session: str
    """This is the `session` of the slots that the row is about, or else a lifecycle's uid."""
    process: str
    """The prompt fell due in this process. Once it is settled, this is the one that got it."""
    attempt: int = 1
    typing_in: str | None = None
    """This lifecycle may have got the present attempt."""
    settled: bool = False
    problem: str | None = None

    @property
    def prompt_id(self) -> str:
        return f"first.{self.process}.{self.attempt}"


FIRST_PROMPTS = TableKind("first-prompt", FirstPromptRow, replaceable=True)


def owed(row: FirstPromptRow | None, slot: Slot, seat: Seat, process: str) -> FirstPromptRow | None:
    """Return a new row if the process is in a session that no row accounts for."""
    session = _session_of(slot)
    if row is not None and row.session == session:
        is_new = row.settled and not seat.resumed and row.process != process
    else:
        is_inherited = slot.last_session is not None and slot.last_session.name == slot.session
        is_new = not (seat.resumed and is_inherited)
    return FirstPromptRow(session=session, process=process) if is_new else None


def advanced(
    row: FirstPromptRow, receipt: Receipt | None, seat: Seat, process: str
) -> FirstPromptRow:
    """Return the row as it must be before anything more is typed."""

    def changed(**changes: object) -> FirstPromptRow:
        return row.model_copy(update=changes)

    def given_up(problem: str) -> FirstPromptRow:
        return changed(settled=True, process=process, problem=f"its first prompt {problem}")

    if receipt is None:
        if why_busy(seat):
            return row
        if seat.resumed and row.typing_in not in (None, seat.uid):
            return given_up("may have been lost with an earlier process, and is not repeated")
        return changed(typing_in=seat.uid)
    if receipt.stage.began_a_turn:
        return changed(settled=True, process=receipt.process)
    if receipt.stage is not Stage.LOST:
        return row
    # The process that got it might only be slow, so it does not get it again.
    if receipt.process == process or row.attempt >= MAX_ATTEMPTS:
        return given_up(f"was typed, but {receipt.detail}")
    return changed(attempt=row.attempt + 1, typing_in=None)


class FirstPrompts:
    def __init__(self, reconciler: Reconciler, tools: Tools, prompter: Prompter) -> None:
        self._tools = tools
        self._prompter = prompter
        self._rows = reconciler.ports.store.table(FIRST_PROMPTS)
        self._slots = reconciler.ports.store.slots
        self._wanted: set[str] = set()
        """These aliases have the key. The seats of others are not worth a read."""
        self.runner = reconciler.runner(
            "prompts", "give a first prompt", self, self._sweep, needs_keeper=True
        )

    async def before_start(self, slot: Slot) -> None:
        if slot.launch.prompt:
            self._wanted.add(slot.alias)
        else:
            self._wanted.discard(slot.alias)

    def seat_changed(self, alias: str) -> None:
        seat = self._tools.keeper.known.get(alias)
        if seat is None or seat.pid is None or alias not in self._wanted:
            return
        if not self._prompter.is_open_to_others(alias, f"{seat.uid}.{seat.restarts}"):
            self.runner.engine.trigger(alias)

    async def examine(self, key: str) -> Rest | Later | Do:
        row, revision = await self._rows.read(key)
        prompt_id = row.prompt_id if isinstance(row, FirstPromptRow) else ""
        seat, keyboard, receipt = await self._tools.look(key, prompt_id)
        slot = (await self._slots.read(key)).row
        if seat is None or keyboard is None or not isinstance(slot, Slot):
            return Rest()
        if slot.lifecycle_uid != seat.uid or (text := slot.launch.prompt) is None:
            return Rest()
        process = keyboard.process

        def write(new: FirstPromptRow) -> Do:
            async def run() -> None:
                await self._rows.write(key, new, revision)

            return Do(run, state=(process, revision))

        if isinstance(row, Unreadable):
            return Do(partial(self._settle, seat, process, row.describe("its first prompt's row")))
        if new := owed(row, slot, seat, process):
            # After failed resumes, the keeper tries to begin a session under the same id. The tool
            # refuses that if the session exists, so it is new only once the tool is ready in it.
            if row is not None and row.session == new.session and (why := why_busy(seat)):
                return Do(partial(self._explain, seat, process, why))
            return write(new)
        if row is None or row.session != _session_of(slot):
            return Do(partial(self._settle, seat, process, None))
        if row.settled:
            problem = row.problem if row.process == process else None
            return Do(partial(self._settle, seat, process, problem))
        if (new := advanced(row, receipt, seat, process)) != row:
            return write(new)
        if receipt is not None:
            return Rest()  # The keeper announces the next stage.
        if why := why_busy(seat):
            return Do(partial(self._explain, seat, process, why))
        return await self._send(seat, process, row, text)

    async def _send(
        self, seat: Seat, process: str, row: FirstPromptRow, text: str
    ) -> Rest | Later | Do:
        """A prompt that has to wait is no failure, so this is not an action of the engine's."""
        try:
            receipt = await self._prompter.deliver(
                seat.alias, row.prompt_id, text, lifecycle=seat.uid, is_first=True
            )
        except CotalError as error:
            if error.code != Code.REFUSED:
                raise
            problem = f"it cannot get its first prompt: {error.message}"
            return Do(partial(self._settle, seat, process, problem))
        is_waiting = receipt.stage is Stage.WAITING
        await self._explain(seat, process, receipt.detail if is_waiting else None)
        return Later(_AGAIN_S) if is_waiting else Rest()

    async def _explain(self, seat: Seat, process: str, why: str | None) -> None:
        note = why and f"its first prompt waits: {why}"
        if note != seat.prompt_note:
            await self._tools.ask("prompt-note", seat.alias, process=process, note=note)

    async def _settle(self, seat: Seat, process: str, problem: str | None) -> None:
        self._prompter.let_others_follow(seat.alias, process)
        # The keeper announces the seat, which wakes the prompts that have waited for this.
        await self._tools.ask("prompt-note", seat.alias, process=process, note=problem)

    async def _sweep(self, listing: AliasListing) -> None:
        everything = listing.observe(self._tools.keeper.known, None)
        slots = [seen.slot for seen in everything if isinstance(seen.slot, Slot)]
        for slot in slots:
            if slot.launch.prompt and slot.alias in self._tools.keeper.known:
                self._wanted.add(slot.alias)
                self.seat_changed(slot.alias)
        listed = {seen.alias for seen in everything}.union(listing.stopped, listing.removed)
        for alias in (await self._rows.scan_bytes()).keys() - listed:
            revision = (await self._rows.read(alias)).revision
            if (await self._slots.read(alias)).row is None:
                self._wanted.discard(alias)
                with contextlib.suppress(Conflict):
                    await self._rows.delete(alias, revision)


def _session_of(slot: Slot) -> str:
    return slot.session or slot.lifecycle_uid
