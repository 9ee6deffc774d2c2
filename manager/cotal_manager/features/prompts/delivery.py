"""Deliver one prompt to an agent of this host, at most once for each id.

`Prompter.deliver` is one step, and safe to repeat: it types if the tool is ready, and otherwise
says why not. It keeps nothing that matters. The keeper holds the receipt and follows the turn, so a
manager can be killed at any point, and the next one learns how far the prompt has come.

A tool is ready when it is idle, or has stopped on an error, and its input box is empty. Text in the
box that a person typed is theirs, so the prompt waits. Any other text is a prompt that was cut
short, or one that the tool has put back after an interrupt, and it is cleared.
"""

import math
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from cotal.errors import Code, CotalError
from cotal.models.prompts import Receipt, Stage, check_prompt
from cotal_keeper.input_writer import PASTE_END, PASTE_START
from cotal_keeper.protocol import Keyboard, ProgramStatus, Refusal, Seat
from cotal_manager.connectors.keys import Keys
from cotal_manager.features.prompts.screen import Box, Screen, box_on
from cotal_manager.features.prompts.tools import Tool, Tools, waiting
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.seats.link import KeeperRefused

REACTS_WITHIN_S = 30.0
"""A tool has this long to read a prompt, and then as long again to begin its turn."""

_LOOKS, _LOOK_EVERY_S = 16, 0.25
_DRAWS_BOX_WITHIN_S = 2.0
_TOOL_REPORTS_WITHIN_S, _PROGRAM_REPORTS_WITHIN_S = 120.0, 15.0
_CLEAR = b"x\x03"
"""Ctrl-C empties the box. In an empty box it may end the tool, so a letter goes first."""
_OPENS_COMPLETION = re.compile(r"(?:\A/|[@$:#])\S*\Z|\\\Z")
_PASSING = (Refusal.BUSY, Refusal.OVERTAKEN, Refusal.NOT_RUNNING)
_DRAFT = "its input box holds text that someone has typed and not sent"


@dataclass(frozen=True)
class _NotYet:
    why: str
    is_brief: bool = False
    """True if this should pass in a moment, with no change to the seat to tell of it."""


class Prompter:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._showed_box: dict[str, str] = {}
        """This is each alias's process whose input box has been recognised."""
        self._owes_no_first: dict[str, str] = {}
        self.lane_goes_first: Callable[[Slot], Awaitable[bool]] | None = None

    async def receipt(self, alias: str, prompt_id: str) -> Receipt:
        """Return how far the prompt has come. An id that the keeper does not know is waiting."""
        seat, _, receipt = await self._tools.look(alias, prompt_id)
        return receipt or waiting(alias, prompt_id, why_busy(seat) or "it has not been sent yet")

    async def deliver(
        self,
        alias: str,
        prompt_id: str,
        text: str,
        *,
        lifecycle: str | None = None,
        is_first: bool = False,
        gives_up: bool = False,
    ) -> Receipt:
        """Type the prompt if the tool is ready and has not had it. This takes seconds at most.

        With `lifecycle`, no other lifecycle gets it. `is_first` is for the key `prompt`, which
        every other prompt waits for. With `gives_up`, a process that has long reported nothing
        is an error.
        """
        try:
            text = check_prompt(text)
        except ValueError as error:
            raise CotalError(Code.INVALID_INPUT, str(error), "correct it and try again") from None
        return await self._try(_Delivery(alias, prompt_id, text, lifecycle, is_first, gives_up))

    async def obstacle(self, alias: str) -> str | None:
        """Return why mail or a task, which have several lines, must not be typed just now."""
        rehearsal = _Delivery(alias, "", "two\nlines", None, False, False, is_rehearsal=True)
        return (await self._try(rehearsal)).detail

    async def _try(self, delivery: "_Delivery") -> Receipt:
        alias, prompt_id = delivery.alias, delivery.id
        for _ in range(_LOOKS):
            try:
                outcome = await self._attempt(delivery)
            except KeeperRefused as refusal:
                if refusal.refusal not in _PASSING:
                    raise
                outcome = _NotYet(refusal.message, is_brief=True)
            if isinstance(outcome, Receipt) or not outcome.is_brief:
                break
            await anyio.sleep(_LOOK_EVERY_S)
        return outcome if isinstance(outcome, Receipt) else waiting(alias, prompt_id, outcome.why)

    def let_others_follow(self, alias: str, process: str) -> None:
        """Note that this process has had its first prompt, or is not to get one."""
        self._owes_no_first[alias] = process

    def is_open_to_others(self, alias: str, process: str) -> bool:
        return self._owes_no_first.get(alias) == process

    def forget(self, alias: str) -> None:
        self._showed_box.pop(alias, None)
        self._owes_no_first.pop(alias, None)

    async def _attempt(self, delivery: "_Delivery") -> Receipt | _NotYet:
        alias, tools = delivery.alias, self._tools
        seat, keyboard, receipt = await tools.look(alias, delivery.id)
        if receipt is not None:
            return receipt
        if seat is None or keyboard is None or (tool := await tools.tool(seat)) is None:
            return _NotYet("no process of it runs")
        if delivery.lifecycle not in (None, seat.uid):
            return _NotYet("it has been replaced")
        _check_lines(delivery, tool)
        if seat.status is None and seat.fate is None and delivery.gives_up:
            _check_may_report(seat, tool)
        if (why := why_busy(seat)) or seat.status is None:
            return _NotYet(why or "")
        owes_first = tool.slot.launch.prompt and not self.is_open_to_others(alias, keyboard.process)
        if owes_first and not delivery.is_first:
            return _NotYet("its first prompt has not been sent yet")
        if delivery.is_rehearsal and self.lane_goes_first and await self.lane_goes_first(tool.slot):
            return _NotYet("its lane has a prompt for it first")
        if keyboard.occupied:
            return _NotYet("another prompt is being sent to it")
        if not keyboard.settled:
            return _NotYet("other keys are being typed into it", is_brief=True)
        screen = await tools.screen(alias)
        if obstacle := await self._make_room(delivery, tool, seat.status, keyboard, screen):
            return obstacle
        keys = keys_for(delivery.text, tool.keys, takes_pastes=screen.takes_pastes)
        if delivery.is_rehearsal:
            return Receipt(name=alias, id=delivery.id, stage=Stage.WAITING)
        await tools.ask(
            "prompt",
            alias,
            prompt_id=delivery.id,
            expects=seat.status.id,
            presses=keyboard.presses,
            keys=keys,
            wait_s=REACTS_WITHIN_S,
            pause_s=tool.keys.pause_s if tool.keys else 0,
            warning=_warning(delivery, tool, keyboard),
        )
        return await self.receipt(alias, delivery.id)

    async def _make_room(
        self,
        delivery: "_Delivery",
        tool: Tool,
        status: ProgramStatus,
        keyboard: Keyboard,
        screen: Screen,
    ) -> _NotYet | None:
        """Return None if the text can be typed now. Clear the box if that is safe."""
        alias = delivery.alias
        if tool.keys is None:
            return _NotYet("text has been typed into it and not sent") if keyboard.unsent else None
        box = box_on(screen, tool.keys.box)
        last_seen, delivery.screen = delivery.screen, screen
        if box is Box.ABSENT:
            # A later release of the tool may draw its box differently. Left alone, it is usable.
            is_unknown = self._showed_box.get(alias) != keyboard.process
            has_drawn = time.time() > status.since + _DRAWS_BOX_WITHIN_S
            if is_unknown and has_drawn and not (keyboard.touched or keyboard.unsent):
                return None
            return _NotYet("its screen shows no input box, so a menu may be open", is_brief=True)
        self._showed_box[alias] = keyboard.process
        if box is Box.EMPTY:
            return None
        if keyboard.drafted:
            return _NotYet(_DRAFT)
        # One look may catch the screen half drawn.
        if last_seen is not None and _around_cursor(last_seen) == _around_cursor(screen):
            await self._tools.ask(
                "clear", alias, expects=status.id, presses=keyboard.presses, keys=_CLEAR, wait_s=1
            )
        return _NotYet("its input box still holds an earlier prompt", is_brief=True)


@dataclass
class _Delivery:
    alias: str
    id: str
    text: str
    lifecycle: str | None
    is_first: bool
    gives_up: bool
    is_rehearsal: bool = False
    screen: Screen | None = None
    """This is the screen at the last look."""


def keys_for(text: str, keys: Keys | None, *, takes_pastes: bool) -> bytes:
    """Return the keys that put exactly this text into the input box, ready for Enter."""
    if keys is None and not takes_pastes:
        if "\n" in text:
            what = "the program takes no pasted text, so each line would be a prompt of its own"
            raise CotalError(Code.REFUSED, what, "give it one line")
        return text.encode()
    # After such a word, Enter would take a completion or begin a line. A blank ends the word.
    if keys is not None and _OPENS_COMPLETION.search(text.split()[-1]):
        text += " "
    pieces = keys.pieces(text) if keys else [text]
    return b"".join(PASTE_START + piece.encode() + PASTE_END for piece in pieces)


def why_busy(seat: Seat | None) -> str | None:
    if seat is None or seat.pid is None:
        return "no process of it runs"
    if seat.fate is not None:
        return "its process is being ended"
    if seat.status is None:
        return "it is suspended" if seat.suspended else "it has reported no activity"
    return f"it is {seat.status.state}" if seat.status.state in ("working", "blocked") else None


def _check_lines(delivery: _Delivery, tool: Tool) -> None:
    most = tool.keys.max_lines if tool.keys else None
    if most is not None and delivery.text.count("\n") >= most:
        what = f"the prompt was not sent, because {delivery.alias} takes {most} lines at most"
        raise CotalError(Code.REFUSED, what, "put the text in a file, and name that in the prompt")


def _check_may_report(seat: Seat, tool: Tool) -> None:
    name, patience_s = (
        seat.alias,
        _TOOL_REPORTS_WITHIN_S if tool.keys else _PROGRAM_REPORTS_WITHIN_S,
    )
    if not seat.suspended and time.time() > (seat.started_at or math.inf) + patience_s:
        what = f"the prompt was not sent, because {name} reports no activity, so it may not be idle"
        remedy = f"see `cotal screen {name}`; `cotal input {name}` types without that check"
        raise CotalError(Code.REFUSED, what, remedy)


def _around_cursor(screen: Screen) -> tuple[int, int, str]:
    return screen.row, screen.column, screen.lines[screen.row]


def _warning(delivery: _Delivery, tool: Tool, keyboard: Keyboard) -> str | None:
    warnings = []
    if keyboard.cleared:
        warnings.append(f"{delivery.alias} had an earlier prompt in its input box, now discarded")
    if tool.keys is not None and tool.keys.expands_tabs and "\t" in delivery.text:
        warnings.append(f"the tool of {delivery.alias} replaces each tab with blanks")
    return "; ".join(warnings) or None
