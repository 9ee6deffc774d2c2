"""The keeper's operations on a process's input and tape."""

import base64
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping

from cotal_keeper.input_writer import Delivery
from cotal_keeper.loop import Loop
from cotal_keeper.process_io import Console
from cotal_keeper.process_monitor import Run
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import Custody
from cotal_keeper.terminal_buffer import Size

MAX_REMEMBERED_INPUTS = 4096
MAX_LAST_SCREENS = 64
_MAX_WAIT_S = 30


class Terminals:
    def __init__(self, loop: Loop, seats: Mapping[str, Custody]) -> None:
        self._loop = loop
        self._seats = seats
        self._inputs: OrderedDict[tuple[str, str], tuple[str, Delivery]] = OrderedDict()
        """By alias and id: the process that each was for, and how it fared."""
        self._last: OrderedDict[str, Console] = OrderedDict()
        """Of processes that have ended, for their last words."""
        self.operations: dict[str, Callable[[Request], None]] = {
            "input": self._input,
            "resize": self._resize,
            "tape": self._tape,
            "rendered": self._rendered,
        }

    def keep_last(self, alias: str, console: Console) -> None:
        self._last.pop(alias, None)
        if console.has_terminal:
            self._last[alias] = console
        if len(self._last) > MAX_LAST_SCREENS:
            self._last.popitem(last=False)

    def _console(self, request: Request) -> Console:
        custody = self._seats.get(request.alias)
        present = custody.console if custody else None
        return present or self._last.get(request.alias) or self._run(request).console

    def _run(self, request: Request) -> Run:
        custody = self._seats.get(request.alias)
        if custody is None or custody.run is None:
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        return custody.run

    def _input(self, request: Request) -> None:
        frame, key = request.frame, (request.alias, str(request.frame["input_id"]))
        if key not in self._inputs:
            console = (run := self._run(request)).console
            if frame.get("process") not in (None, console.process):
                raise Refused(Refusal.NOT_RUNNING, "the process that this was meant for has ended")
            if not frame["base64"] and not frame["enter"]:
                request.answer(process=console.process, written=0, problem=None)
                return
            deadline = time.monotonic() + float(frame["wait_s"])
            new = Delivery(base64.b64decode(frame["base64"]), frame["enter"], deadline)
            new.patient = run.full_screen and bool(frame.get("patient"))
            console.typist.add(new)
            self._inputs[key] = (console.process, new)
            if len(self._inputs) > MAX_REMEMBERED_INPUTS:
                self._inputs.popitem(last=False)
        process, delivery = self._inputs[key]

        def answer() -> None:
            request.answer(process=process, written=delivery.written, problem=delivery.problem)

        if delivery.over:
            answer()
        else:
            delivery.waiters.append(answer)

    def _resize(self, request: Request) -> None:
        self._run(request).console.resize(size := _size(request))
        self._seats[request.alias].size = size
        request.answer()

    def _tape(self, request: Request) -> None:
        """With `wait_s`, it is held while the tape ends at `seen` and has the size `size`."""
        console, frame = self._console(request), request.frame
        tape, same = console.tape, frame.get("process") == console.process

        def answer() -> None:
            console.viewers.discard(answer)
            if timer is not None:
                timer.cancel()
            if frame.get("renders"):
                console.note_read()
            found = tape.read(frame.get("since") if same else None)
            request.answer(
                process=console.process, patterns=console.patterns, closed=console.closed, **found
            )

        timer = None
        if (
            same
            and not console.closed
            and "wait_s" in frame
            and (tape.end, tape.size) == (frame["seen"], _size(request))
        ):
            timer = self._loop.after(min(float(frame["wait_s"]), _MAX_WAIT_S), answer)
            console.viewers.add(answer)
        else:
            answer()

    def _rendered(self, request: Request) -> None:
        """What the manager made of the tape."""
        custody, frame = self._seats.get(request.alias), request.frame
        run = custody.run if custody else None
        if run is not None and frame["process"] == run.console.process:
            if "keyframe" in frame:
                keyframe = base64.b64decode(frame["keyframe"])
                run.console.tape.keep(keyframe, _size(request), frame["offset"])
            run.vitals.note_screen(frame["matches"])
            run.console.answer(frame["answers"])
        request.answer()


def _size(request: Request) -> Size:
    rows, columns = request.frame["size"]
    return int(rows), int(columns)
