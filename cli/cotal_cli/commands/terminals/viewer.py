"""`cotal attach`: copies frames to the user's terminal, and keys to the agent's.

No key is ever sent twice, or kept for later: what is typed while there is no manager is dropped.
"""

import base64
import contextlib
import secrets
import signal
import time

import anyio

from cotal import commands
from cotal.client import Client
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.agents import State
from cotal.models.terminals import MAX_INPUT_BYTES, Frame, KeysInput, Size
from cotal.text import printable
from cotal_cli.commands.terminals import rawmode
from cotal_cli.commands.terminals.keys import KeyModes, split_at_detach
from cotal_cli.display import phrases
from cotal_cli.invocation import Invocation

_SILENCE_S = 2.5
_KEYS_VALID_S = 2.0
"""Keys expire sooner than `_SILENCE_S`, so those reported as dropped cannot arrive later."""
_KEYS_WAIT_S = 600.0
"""How long a busy agent may take to read the keys."""
_LAST_KEYS_WAIT_S = 1.0
_POLL_S = 0.2
_NOTICE_S = 1.0
_MAX_UNSENT_BYTES = 4 * 1024 * 1024
_FINAL = (State.STOPPED, State.EXITED, State.FAILED)
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


async def view(cli: Invocation, name: str, *, read_only: bool) -> int:
    async with Client(cli.home, creds=cli.client.creds_file, silence_s=_SILENCE_S) as client:
        # This call precedes raw mode, so that a wrong name is reported like any other error.
        first = await client.watch(name, rawmode.size())
        if first.state in _FINAL:
            what = f"{name} is not running: it is {first.state}"
            raise CotalError(Code.REFUSED, what, f"see `cotal logs {name}`")
        with rawmode.raw() as last_output:
            key_modes = KeyModes()
            try:
                code, why = await _Viewer(client, name, read_only, first, key_modes).run()
            finally:
                last_output[:0] = key_modes.undo()
            last_output += f"[{printable(why)}]\r\n".encode()
    return code


class _Viewer:
    def __init__(
        self, client: Client, name: str, read_only: bool, first: Frame, key_modes: KeyModes
    ) -> None:
        self._client = client
        self._name = name
        self._read_only = read_only
        self._position: str | None = None
        self._scrollback = first.scrollback
        """An earlier release's manager gives none, and is then never sent one."""
        self._key_modes = key_modes
        self._drawn_for: Size | None = None
        self._process = ""
        self._agents_size: Size | None = None
        self._must_resize = not read_only
        """The terminal takes the size of whoever last attached, resized or typed."""
        self._live = True
        self._clock_ahead_ms = first.clock_ms - _clock_ms()
        self._dropped: str | None = None
        """Why keys were dropped, until the user has been told."""
        self._unsent = bytearray()
        self._typed = anyio.Event()
        self._detaching = False
        self._frame_scope = anyio.CancelScope()
        self._session_scope = anyio.CancelScope()
        self._outcome = (int(ExitCode.DONE), f"detached from {name}")

    async def run(self) -> tuple[int, str]:
        with self._session_scope:
            async with anyio.create_task_group() as tasks:
                for job in (self._handle_signals, self._read_keys, self._send_keys, self._show):
                    tasks.start_soon(job)
        return self._outcome

    def _end(self, code: int, why: str) -> None:
        if not self._session_scope.cancel_called:
            self._outcome = (code, why)
            self._session_scope.cancel()

    async def _handle_signals(self) -> None:
        with anyio.open_signal_receiver(signal.SIGWINCH, *_ENDING_SIGNALS) as received:
            async for number in received:
                if number is not signal.SIGWINCH:
                    self._end(128 + number, f"detached by {number.name}")
                self._must_resize = not self._read_only
                self._frame_scope.cancel()

    async def _read_keys(self) -> None:
        while not self._detaching:
            data = await rawmode.read()
            keys, detaches = split_at_detach(data)
            if self._live and not self._read_only and len(self._unsent) < _MAX_UNSENT_BYTES:
                self._unsent += self._key_modes.translate(keys)
            self._detaching = detaches or not data
            self._typed.set()
        self._session_scope.deadline = anyio.current_time() + _LAST_KEYS_WAIT_S

    async def _send_keys(self) -> None:
        while not self._detaching:
            await self._typed.wait()
            self._typed = anyio.Event()
            while keys := bytes(self._unsent[:MAX_INPUT_BYTES]):
                del self._unsent[: len(keys)]
                encoded = base64.b64encode(keys).decode()
                try:
                    if self._agents_size not in (None, rawmode.size()):
                        await self._client.resize(self._name, rawmode.size())
                    latest = _clock_ms() + self._clock_ahead_ms + int(_KEYS_VALID_S * 1000)
                    request = KeysInput(
                        name=self._name,
                        id=secrets.token_hex(16),
                        base64=encoded,
                        not_after_ms=latest,
                    )
                    await self._client.call(commands.INPUT, request, timeout_s=_KEYS_WAIT_S)
                except CotalError as error:
                    self._unsent.clear()
                    self._live, self._dropped = False, f"keys were dropped: {error.message}"
                    self._frame_scope.cancel()
        self._session_scope.cancel()

    async def _show(self) -> None:
        # Blank lines scroll the terminal's content away, so that it is not painted over.
        await rawmode.write(b"\n" * rawmode.size().rows)
        while True:
            if self._dropped is not None:
                await self._pause(self._dropped, _NOTICE_S)
                self._dropped = None
            try:
                frame = await self._next_frame()
            except CotalError as error:
                await self._handle_error(error)
                continue
            if frame is not None and frame.size is not None:
                self._position, self._agents_size = frame.position, frame.size
                self._scrollback = frame.scrollback
                self._live = self._dropped is None
                self._note_clock(frame)
                wanted = None if self._read_only else frame.extended_keys
                await self._key_modes.write(base64.b64decode(frame.base64), wanted)
            elif frame is not None and frame.state in _FINAL:
                how = ""
                with contextlib.suppress(CotalError):
                    how = phrases.last_exit(await self._client.inspect(self._name))
                self._end(
                    ExitCode.DONE,
                    f"{self._name} no longer runs: it is {frame.state}" + f" ({how})" * bool(how),
                )
                return
            elif frame is not None:
                await self._pause(f"{self._name} is not running ({frame.state})")

    async def _next_frame(self) -> Frame | None:
        """Wait for the next frame. Return None if a resize or dropped keys cut the wait short."""
        with anyio.CancelScope() as self._frame_scope:
            size = rawmode.size()
            # After a resize, a frame comes first: the manager works out from the agent's old screen
            # what this terminal has done with its rows.
            if self._must_resize and (self._position is None or self._drawn_for == size):
                with contextlib.suppress(CotalError):  # The next call says what is wrong.
                    await self._client.resize(self._name, size)
                    self._must_resize = self._frame_scope.cancel_called
            frame = await self._client.watch(self._name, size, self._position, self._scrollback)
            self._drawn_for = size
            return frame
        return None

    def _note_clock(self, frame: Frame) -> None:
        """Estimate how far the clock of the agent's host is ahead of ours.

        A delayed frame makes that clock seem behind, so the highest estimate is kept. A new process
        may be on another clock, so it resets the estimate.
        """
        ahead_ms, process = frame.clock_ms - _clock_ms(), (frame.position or "").partition(":")[0]
        if process != self._process or ahead_ms > self._clock_ahead_ms:
            self._clock_ahead_ms, self._process = ahead_ms, process

    async def _handle_error(self, error: CotalError) -> None:
        """End the session if the error is final, and otherwise show it and wait."""
        if error.code == Code.NOT_FOUND:
            self._end(ExitCode.DONE, f"{self._name} has been removed")
        elif error.exit_code is not ExitCode.UNKNOWN and error.code != Code.STOPPING:
            self._end(error.exit_code, error.message)
        await self._pause(error.message)

    async def _pause(self, why: str, pause_s: float = _POLL_S) -> None:
        """Show `why` on the last line, drop unsent keys, and wait. The next frame redraws all."""
        self._live, self._position = False, None
        self._unsent.clear()
        size = rawmode.size()
        tail = "; waiting (Ctrl-] detaches) "
        text = f" {printable(why)}"[: max(0, size.columns - 1 - len(tail))] + tail
        last_line = f"\x1b[?6l\x1b[r\x1b[{size.rows}H\x1b(B\x0f"
        await rawmode.write(f"{last_line}\x1b[0;7m{text[: size.columns - 1]}\x1b[m\x1b[K".encode())
        await anyio.sleep(pause_s)


def _clock_ms() -> int:
    return int(time.monotonic() * 1000)
