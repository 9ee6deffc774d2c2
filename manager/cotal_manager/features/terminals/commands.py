"""The commands about an agent's terminal and input: screen, watch, input and resize."""

import base64
import contextlib
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

import anyio

from cotal.errors import Code, CotalError
from cotal.models import terminals
from cotal.models.agents import Activity, State
from cotal.models.messages import Empty
from cotal_keeper.protocol import Refusal
from cotal_manager.features.terminals.keeper_calls import KeeperTerminals, Size
from cotal_manager.features.terminals.screens import Screens
from cotal_manager.features.terminals.viewing import NO_ROWS_YET, ViewerFeed
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.redrive.gate import Fenced, Gate
from cotal_manager.seats.link import KeeperRefused
from cotal_manager.store.table import Table
from cotal_terminal import escapes, painter, scrollback

_TIME_TO_EXPLAIN_S = 0.25
_MAX_INPUT_WAIT_S = 3600
_SEVERAL_PLAIN_LINES = re.compile(rb"(?=.*[\r\n].)[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*", re.DOTALL)


@dataclass(frozen=True)
class TerminalCommands:
    keeper: KeeperTerminals
    screens: Screens
    viewers: ViewerFeed
    gate: Gate
    state_of: Callable[[str], Awaitable[State]]
    """Returns an agent's state, and raises if no agent has that name."""
    slots: Table[Slot]

    async def screen(self, request: terminals.ScreenInput) -> terminals.Screen:
        name = request.name
        async with self._explaining_refusals(name), self.screens.current(name) as rendering:
            grid = rendering.emulator.grid
            screen = terminals.Screen(
                name=name,
                running=not rendering.closed,
                size=_size(rendering.size),
                lines=painter.lines(grid, styled=request.styled),
                scrollback=_scrollback(grid.scrollback, request),
                cursor_row=grid.cursor.y,
                cursor_column=grid.cursor.x,
                skipped_bytes=rendering.skipped_bytes,
            )
        if not screen.running:
            await self.state_of(name)  # This raises if the agent has been removed.
        return screen

    async def watch(self, request: terminals.WatchInput) -> terminals.Frame:
        async with self._explaining_refusals(request.name):
            try:
                shown = await self.viewers.next(request)
            except KeeperRefused as refusal:
                if refusal.refusal != Refusal.NOT_RUNNING:
                    raise
                shown = None
        if shown is None:
            return terminals.Frame(
                state=await self.state_of(request.name),
                clock_ms=_clock_ms(),
                scrollback=request.scrollback or NO_ROWS_YET,
            )
        return terminals.Frame(
            state=State.RUNNING,
            clock_ms=_clock_ms(),
            base64=base64.b64encode(shown.data).decode(),
            position=shown.position,
            size=_size(shown.size),
            scrollback=shown.scrollback,
            extended_keys=shown.keys,
        )

    async def resize(self, request: terminals.ResizeInput) -> Empty:
        async with self._explaining_refusals(request.name):
            await self.keeper.resize(request.name, (request.size.rows, request.size.columns))
        return Empty()

    async def input(self, request: terminals.KeysInput) -> terminals.Typed:
        name, data = request.name, base64.b64decode(request.base64)
        if request.not_after_ms is not None and _clock_ms() > request.not_after_ms:
            raise CotalError(Code.REFUSED, "the keys came too late", "type them again")
        is_paste = request.paste and _SEVERAL_PLAIN_LINES.fullmatch(data)
        if is_paste and await self._marks_pastes(name):
            data = b"\x1b[200~" + data + b"\x1b[201~"
        left_s = min(anyio.current_effective_deadline() - anyio.current_time(), _MAX_INPUT_WAIT_S)
        wait_s = max(left_s - _TIME_TO_EXPLAIN_S, left_s / 2)
        # The keeper carries on without us, so an agent that does not read holds up no stop.
        with self.gate.waiting():
            async with self._explaining_refusals(name):
                process, written, problem = await self.keeper.type(request, data, wait_s)
            if problem is None:
                question = None if written else self._open_question(name)
                return terminals.Typed(name=name, process=process, bytes=written, question=question)
            await self._refuse_if_input_is_empty(name)
            total = len(data) + request.enter
            what = f"{name} took only {written} of {total} bytes, and will get no more: {problem}"
            raise CotalError(Code.FAILED, what, f"see `cotal inspect {name}`")
        if not (data or request.enter):
            raise Fenced  # The request only asked which process runs, so no outcome is in doubt.
        what = "the manager is stopping, so the outcome of `input` is unknown"
        raise CotalError(Code.UNREACHABLE, what, "run `cotal up`")

    async def _refuse_if_input_is_empty(self, name: str) -> None:
        slot = (await self.slots.read(name)).row
        if not isinstance(slot, Slot) or slot.launch.tty:
            return
        if slot.job is not None:
            remedy = "a job reads no input, so pass it a file or an argument"
        elif not slot.launch.empty_input:
            return
        elif slot.launch.env.get("COTAL_LANE") == name:
            remedy = "to keep a lane's input open, add the lane with --keep-input"
        else:
            remedy = "start it without --empty-input or `emptyInput`"
        what = f"{name} has an empty standard input, so nothing was written"
        raise CotalError(Code.REFUSED, what, remedy)

    def _open_question(self, name: str) -> Activity | None:
        seat = self.keeper.link.known.get(name)
        status = seat.status if seat else None
        return Activity(**status.frame()) if status and status.state == "blocked" else None

    async def _marks_pastes(self, name: str) -> bool:
        with contextlib.suppress(KeeperRefused):
            async with self.screens.current(name) as rendering:
                return escapes.PASTE_MARKS in rendering.emulator.input_modes
        return False

    @contextlib.asynccontextmanager
    async def _explaining_refusals(self, name: str) -> AsyncIterator[None]:
        try:
            yield
        except KeeperRefused as refusal:
            if refusal.refusal == Refusal.NO_TERMINAL:
                instead = f"`cotal logs -f {name}` and `cotal input {name}`"
                remedy = f"spawn it with --tty, or use {instead}"
                raise CotalError(Code.REFUSED, f"{name} has no terminal", remedy) from None
            why, remedy = refusal.message, f"see `cotal inspect {name}` and `cotal logs {name}`"
            if refusal.refusal == Refusal.NOT_RUNNING:
                why += f" (its state is {await self.state_of(name)})"
            raise CotalError(Code.REFUSED, f"{name}: {why}", remedy) from None


def _scrollback(held: scrollback.Scrollback, request: terminals.ScreenInput) -> list[str] | None:
    if not request.scrollback:
        return None
    rows = (row if request.styled else scrollback.plain([row]) for row in held.since())
    return [row.rstrip(" \r\n") for row in rows]


def _clock_ms() -> int:
    return int(time.monotonic() * 1000)


def _size(size: Size) -> terminals.Size:
    return terminals.Size(rows=size[0], columns=size[1])
