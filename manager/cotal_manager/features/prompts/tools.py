"""What the keeper, the store and the screen say about the tool that runs in a seat of this host."""

import base64
from dataclasses import dataclass
from typing import NamedTuple

from cotal.errors import Code, CotalError
from cotal.models.prompts import Receipt, Stage
from cotal_keeper.protocol import Frame, Keyboard, Seat
from cotal_manager.connectors.keys import Keys
from cotal_manager.features.prompts.screen import Screen
from cotal_manager.features.terminals.screens import Screens
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.ports import Ports
from cotal_manager.seats.link import KeeperLink
from cotal_terminal import escapes, painter, pen


class Look(NamedTuple):
    """The keeper's view at one moment. There is a keyboard only while a process runs."""

    seat: Seat | None
    keyboard: Keyboard | None
    receipt: Receipt | None


class Tool(NamedTuple):
    slot: Slot
    keys: Keys | None
    """This is None for a program that no adapter knows."""


@dataclass(frozen=True)
class Tools:
    keeper: KeeperLink
    ports: Ports
    screens: Screens

    async def look(self, alias: str, prompt_id: str = "") -> Look:
        result = await self.ask("keyboard", alias, prompt_id=prompt_id)
        seat, keyboard, receipt = result["seat"], result["keyboard"], result["receipt"]
        return Look(
            seat and Seat.parse(seat),
            keyboard and Keyboard.parse(keyboard),
            receipt and Receipt(name=alias, id=prompt_id, **receipt),
        )

    async def tool(self, seat: Seat) -> Tool | None:
        """Return None if the seat's lifecycle is over, and raise if it cannot be typed into."""
        name, slot = seat.alias, (await self.ports.store.slots.read(seat.alias)).row
        if not isinstance(slot, Slot) or slot.lifecycle_uid != seat.uid:
            return None
        if not slot.launch.tty:
            remedy = f"spawn it with --tty, or use `cotal input {name}`"
            raise CotalError(Code.REFUSED, f"{name} has no terminal", remedy)
        adapter = await self.ports.environment.adapter(slot.launch)
        if adapter is not None and adapter.is_headless(slot.launch.command):
            what = f"{name} runs its tool headless, so it takes no prompts and asks no questions"
            raise CotalError(Code.REFUSED, what, "give the prompt among its arguments")
        return Tool(slot, adapter.keys if adapter else None)

    async def screen(self, alias: str) -> Screen:
        async with self.screens.current(alias) as rendering:
            grid = rendering.emulator.grid
            # The first cell of a placeholder may be drawn as the cursor, so look at the next too.
            pens = grid.page.rows[grid.y].pens[grid.cursor.x : grid.cursor.x + 2]
            takes_pastes = escapes.PASTE_MARKS in rendering.emulator.input_modes
            is_dim = any(map(pen.is_dim, pens))
            return Screen(painter.lines(grid), grid.y, grid.cursor.x, is_dim, takes_pastes)

    async def ask(self, op: str, alias: str, takes_s: float = 0, **fields: object) -> Frame:
        if isinstance(keys := fields.pop("keys", None), bytes):
            fields["base64"] = base64.b64encode(keys).decode()
        return await self.keeper.ask(op, takes_s, "activity", alias=alias, **fields)


def waiting(alias: str, prompt_id: str, why: str) -> Receipt:
    return Receipt(name=alias, id=prompt_id, stage=Stage.WAITING, detail=why)
