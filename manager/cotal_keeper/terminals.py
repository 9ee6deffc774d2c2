"""The keeper's operations on a process's input and terminal buffer."""

import base64
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping

from cotal_keeper.console import Console
from cotal_keeper.input_writer import QueuedInput
from cotal_keeper.loop import Loop
from cotal_keeper.masking import masked
from cotal_keeper.process_io import ProcessIO
from cotal_keeper.prompts import Seen, receipt_of
from cotal_keeper.protocol import Refusal, Refused
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import SeatSupervisor
from cotal_keeper.spawn import FIRST_SIZE
from cotal_keeper.state import State
from cotal_keeper.terminal_buffer import Size

MAX_REMEMBERED_INPUTS = 4096
MAX_LAST_SCREENS = 64
_MAX_WAIT_S = 30


class TerminalOperations:
    def __init__(self, loop: Loop, state: State, seats: Mapping[str, SeatSupervisor]) -> None:
        self._loop = loop
        self._state = state
        self._seats = seats
        self._inputs: OrderedDict[str, QueuedInput] = OrderedDict()
        """Each input is remembered by its alias and id, so a repeat writes nothing."""
        self._ended: OrderedDict[str, ProcessIO] = OrderedDict()
        """The terminals of ended processes are kept, so that their last screens can be shown."""
        self.operations: dict[str, Callable[[Request], None]] = {
            "input": self._input,
            "keyboard": self._keyboard,
            "prompt": self._prompt,
            "clear": self._clear,
            "answer": self._answer,
            "prompt-note": self._prompt_note,
            "resize": self._resize,
            "tape": self._read_buffer,
            "rendered": self._rendered,
            "mask": self._mask,
        }

    def resume(self) -> None:
        """Take over the last keeper's inputs and last screens, once its seats are back."""
        writers = [each.console.io.writer for each in self._seats.values() if each.console]
        unfinished = {queued.name: queued for writer in writers for queued in writer.queue}
        for (_, name), saved in self._state.of_kind("input"):
            if saved["remembered"]:
                self._inputs[name] = unfinished.get(name) or QueuedInput(self._state, name)
        for (_, alias), (process, patterns) in self._state.of_kind("last screen"):
            io = ProcessIO(self._state, process, None, FIRST_SIZE, patterns, lambda _: None)
            self._ended[alias] = io

    def keep_ended(self, alias: str, io: ProcessIO | None) -> None:
        self._forget_screen(alias)
        if io is not None and io.has_terminal:
            self._ended[alias] = io
            self._state.put(("last screen", alias), (io.process_key, io.patterns))
        if len(self._ended) > MAX_LAST_SCREENS:
            self._forget_screen(next(iter(self._ended)))

    def _forget_screen(self, alias: str) -> None:
        if alias in self._ended:
            self._ended.pop(alias).discard()
            self._state.drop(("last screen", alias))

    def _io(self, request: Request) -> ProcessIO:
        supervisor = self._seats.get(request.alias)
        if supervisor is not None and supervisor.last_monitor is not None:
            return supervisor.last_monitor.open_console().io
        return self._ended.get(request.alias) or self._console(request).io

    def _console(self, request: Request) -> Console:
        if (console := self._console_if_running(request)) is None:
            raise Refused(Refusal.NOT_RUNNING, "no process of it runs")
        return console

    def _console_if_running(self, request: Request) -> Console | None:
        supervisor = self._seats.get(request.alias)
        return supervisor.monitor.open_console() if supervisor and supervisor.monitor else None

    def _input(self, request: Request) -> None:
        frame, key = request.frame, _input_key(request)
        if key not in self._inputs:
            console = self._console(request)
            io, data, enter = console.io, _keys(request), bool(frame["enter"])
            if frame.get("process") not in (None, io.process_key):
                raise Refused(Refusal.NOT_RUNNING, "the process that this was meant for has ended")
            if not data and not enter:
                request.answer(process=io.process_key, written=0, problem=None)
                return
            if io.has_terminal:
                console.suspension.note_keys(data)
                console.prompts.note_keys(data + b"\r" * enter)
            patient = console.full_screen and bool(frame.get("patient"))
            deadline = _deadline(request)
            self._remember(
                io.writer.add(data, deadline, key, enter=enter, wait_for_startup=patient)
            )
        self._answer_once_written(request, self._inputs[key])

    def _keyboard(self, request: Request) -> None:
        supervisor, console = self._seats.get(request.alias), self._console_if_running(request)
        keyboard = console and console.prompts.keyboard().frame()
        receipt = receipt_of(self._state, request.alias, str(request.frame["prompt_id"]))
        request.answer(
            seat=supervisor and supervisor.seat.frame(), keyboard=keyboard, receipt=receipt
        )

    def _prompt(self, request: Request) -> None:
        frame, prompt_id = request.frame, str(request.frame["prompt_id"])
        if receipt_of(self._state, request.alias, prompt_id) is None:
            self._console(request).prompts.prompt(
                prompt_id,
                _seen(request),
                _keys(request),
                float(frame["wait_s"]),
                frame.get("warning"),
                float(frame.get("pause_s", 0)),
            )
        request.answer()

    def _clear(self, request: Request) -> None:
        prompts = self._console(request).prompts
        prompts.clear(_seen(request), _keys(request), _deadline(request))
        request.answer()

    def _answer(self, request: Request) -> None:
        """Without keys, this only asks whether an earlier request with the same id had any."""
        frame, key = request.frame, _input_key(request)
        if key not in self._inputs:
            keys, enter = _keys(request), bool(frame["enter"])
            if not keys and not enter:
                request.answer(process=None, written=0, problem=None)
                return
            console, seen, deadline = self._console(request), _seen(request), _deadline(request)
            self._remember(console.prompts.answer(key, seen, keys, deadline, enter=enter))
            console.reports.note_answer()
        self._answer_once_written(request, self._inputs[key])

    def _prompt_note(self, request: Request) -> None:
        console = self._console_if_running(request)
        if console is not None and request.frame["process"] == console.io.process_key:
            console.prompts.set_note(request.frame["note"])
        request.answer()

    def _remember(self, queued: QueuedInput) -> None:
        self._inputs[queued.name] = queued
        if len(self._inputs) > MAX_REMEMBERED_INPUTS:
            self._inputs.popitem(last=False)[1].forget()

    def _answer_once_written(self, request: Request, queued: QueuedInput) -> None:
        def answer() -> None:
            result = queued.progress
            request.answer(process=result.process, written=result.written, problem=result.problem)

        if queued.progress.finished:
            answer()
        else:
            queued.waiters.append(answer)

    def _resize(self, request: Request) -> None:
        self._console(request).io.resize(_size(request))
        self._seats[request.alias].keep_size(_size(request))
        request.answer()

    def _read_buffer(self, request: Request) -> None:
        """Answer with the output. With `wait_s`, wait until it differs from `seen` or `size`."""
        io, frame = self._io(request), request.frame
        buffer, same_process = io.buffer, frame.get("process") == io.process_key

        def answer() -> None:
            io.viewers.discard(answer)
            if timer is not None:
                timer.cancel()
            if frame.get("renders"):
                io.note_read()
            found = buffer.read(frame.get("since") if same_process else None)
            request.answer(process=io.process_key, patterns=io.patterns, closed=io.closed, **found)

        timer = None
        may_wait = same_process and not io.closed and "wait_s" in frame
        if may_wait and (buffer.end, buffer.size) == (frame["seen"], _size(request)):
            timer = self._loop.after(min(float(frame["wait_s"]), _MAX_WAIT_S), answer)
            io.viewers.add(answer)
        else:
            answer()

    def _mask(self, request: Request) -> None:
        supervisor = self._seats.get(request.alias)
        if supervisor is None or supervisor.seat.uid != request.uid or supervisor.variables is None:
            raise Refused(Refusal.NOT_RUNNING, "the keeper does not have its variables")
        request.answer(text=masked(str(request.frame["text"]), supervisor.variables))

    def _rendered(self, request: Request) -> None:
        """Take the manager's render: a keyframe, pattern matches and answers to queries."""
        supervisor, frame = self._seats.get(request.alias), request.frame
        monitor = supervisor.monitor if supervisor else None
        io = monitor.open_console().io if monitor else None
        if monitor is not None and io is not None and frame["process"] == io.process_key:
            if "keyframe" in frame:
                keyframe = base64.b64decode(frame["keyframe"])
                io.keep(keyframe, _size(request), frame["offset"])
            monitor.note_screen(frame["matches"])
            io.answer(frame["answers"])
        request.answer()


def _input_key(request: Request) -> str:
    return f"{request.alias} {request.frame['input_id']}"


def _seen(request: Request) -> Seen:
    return Seen(str(request.frame["expects"]), int(request.frame["presses"]))


def _keys(request: Request) -> bytes:
    return base64.b64decode(request.frame["base64"])


def _deadline(request: Request) -> float:
    return time.monotonic() + float(request.frame["wait_s"])


def _size(request: Request) -> Size:
    rows, columns = request.frame["size"]
    return int(rows), int(columns)
