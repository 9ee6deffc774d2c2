"""An attached viewer: frames to the user's terminal, and keys to the agent's.

No key is ever sent twice, or kept for later: what is typed while there is no manager is dropped.
"""

import asyncio
import base64
import contextlib
import os
import secrets
import signal
from typing import Any

from cotal import commands
from cotal.client import Client
from cotal.errors import Code, CotalError, ExitCode
from cotal.models.agents import State
from cotal.models.terminals import MAX_INPUT_BYTES, Frame, KeysInput, Size
from cotal.text import printable
from cotal_cli import rawmode
from cotal_cli.invocation import Invocation

DETACH_KEY = b"\x1d"

_SILENCE_S = 2.5
_KEYS_WAIT_S = 5.0
_LAST_KEYS_WAIT_S = 1.0
_LOOK_AGAIN_S = 0.2
_MAX_UNSENT_BYTES = 4 * 1024 * 1024
_FINAL = (State.STOPPED, State.EXITED, State.FAILED)
_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


async def view(cli: Invocation, name: str, *, read_only: bool) -> int:
    async with Client(cli.home, silence_s=_SILENCE_S) as client:
        # Before the terminal is touched, so that a wrong name is an error like any other.
        if (state := (await client.watch(name, rawmode.size())).state) in _FINAL:
            raise CotalError(
                Code.REFUSED, f"{name} is not running: it is {state}", f"see `cotal logs {name}`"
            )
        with rawmode.raw():
            code, why = await _Viewer(client, name, read_only).run()
    with contextlib.suppress(OSError):
        os.set_blocking(1, False)
        try:
            os.write(1, f"[{printable(why)}]\n".encode())
        finally:
            os.set_blocking(1, True)
    return code


class _Viewer:
    def __init__(self, client: Client, name: str, read_only: bool) -> None:
        self._client = client
        self._name = name
        self._read_only = read_only
        self._position: str | None = None
        self._agents_size: Size | None = None
        self._claims_size = not read_only
        """The terminal takes the size of whoever last attached, resized or typed."""
        self._live = True
        self._notice: str | None = None
        self._unsent = bytearray()
        self._typed = asyncio.Event()
        self._all_sent = asyncio.Event()
        self._interrupted = asyncio.Event()
        self._over: asyncio.Future[tuple[int, str]] = asyncio.Future()

    async def run(self) -> tuple[int, str]:
        loop = asyncio.get_running_loop()
        for number in _ENDING_SIGNALS:
            loop.add_signal_handler(number, self._end, 128 + number, f"detached by {number.name}")
        loop.add_signal_handler(signal.SIGWINCH, self._resized)
        loop.add_reader(0, self._read_keys)
        self._all_sent.set()
        tasks = [asyncio.create_task(self._show()), asyncio.create_task(self._send_keys())]
        try:
            endings: list[asyncio.Future[Any]] = [*tasks, self._over]
            for done in (await asyncio.wait(endings, return_when="FIRST_COMPLETED"))[0]:
                done.result()
            loop.remove_reader(0)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._all_sent.wait(), _LAST_KEYS_WAIT_S)
        except OSError:
            self._end(ExitCode.REFUSED, "the terminal is gone")
        finally:
            loop.remove_reader(0)
            for task in tasks:
                task.cancel()
        return self._over.result()

    def _end(self, code: int, why: str) -> None:
        if not self._over.done():
            self._over.set_result((code, why))

    def _resized(self) -> None:
        self._claims_size = not self._read_only
        self._interrupted.set()

    def _read_keys(self) -> None:
        try:
            data = os.read(0, 65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        keys, detaches, _ = data.partition(DETACH_KEY)
        if keys and self._live and not self._read_only and len(self._unsent) < _MAX_UNSENT_BYTES:
            self._unsent += keys
            self._all_sent.clear()
            self._typed.set()
        if detaches or not data:
            self._end(ExitCode.DONE, f"detached from {self._name}")

    async def _send_keys(self) -> None:
        while await self._typed.wait():
            self._typed.clear()
            while keys := bytes(self._unsent[:MAX_INPUT_BYTES]):
                del self._unsent[: len(keys)]
                encoded = base64.b64encode(keys).decode()
                request = KeysInput(name=self._name, id=secrets.token_hex(16), base64=encoded)
                try:
                    if self._agents_size not in (None, rawmode.size()):
                        await self._client.resize(self._name, rawmode.size())
                    await self._client.call(commands.INPUT, request, timeout_s=_KEYS_WAIT_S)
                except CotalError as error:
                    self._unsent.clear()
                    self._live, self._notice = False, f"keys were dropped: {error.message}"
                    self._interrupted.set()
            self._all_sent.set()

    async def _show(self) -> None:
        # What the terminal shows scrolls away, instead of being painted over.
        await rawmode.write(b"\n" * rawmode.size().rows)
        while True:
            try:
                frame = None if self._notice else await self._next_frame()
            except CotalError as error:
                if error.code == Code.NOT_FOUND:
                    self._end(ExitCode.DONE, f"{self._name} has been removed")
                elif error.exit_code is not ExitCode.UNKNOWN and error.code != Code.STOPPING:
                    self._end(error.exit_code, error.message)
                await self._pause(f"{error.message}; waiting", _LOOK_AGAIN_S)
                continue
            if self._notice:
                await self._pause(self._notice, _LAST_KEYS_WAIT_S)
                self._notice = None
            elif frame is not None and frame.size is None:
                if frame.state in _FINAL:
                    self._end(
                        ExitCode.DONE, f"{self._name} is no longer running: it is {frame.state}"
                    )
                await self._pause(
                    f"{self._name} is not running ({frame.state}); waiting", _LOOK_AGAIN_S
                )
            elif frame is not None:
                self._live, self._position, self._agents_size = True, frame.position, frame.size
                await rawmode.write(base64.b64decode(frame.base64))

    async def _next_frame(self) -> Frame | None:
        """None if it would be out of date."""
        self._interrupted.clear()
        if self._claims_size:
            self._claims_size = False
            try:
                await self._client.resize(self._name, rawmode.size())
            except CotalError:
                self._claims_size = True  # The next call says what is wrong.
        watch = asyncio.create_task(self._client.watch(self._name, rawmode.size(), self._position))
        interrupted = asyncio.create_task(self._interrupted.wait())
        try:
            await asyncio.wait([watch, interrupted], return_when="FIRST_COMPLETED")
            return watch.result() if watch.done() else None
        finally:
            watch.cancel()
            interrupted.cancel()

    async def _pause(self, why: str, pause_s: float) -> None:
        """Say so on the last line. The next frame draws everything anew."""
        self._live, self._position = False, None
        self._unsent.clear()
        size = rawmode.size()
        text = f" {printable(why)} (Ctrl-] detaches) "[: size.columns - 1]
        if not self._over.done():
            line = f"\x1b[?6l\x1b[r\x1b[{size.rows}H\x1b(B\x0f\x1b[0;7m{text}\x1b[m\x1b[K"
            await rawmode.write(line.encode())
        await asyncio.sleep(pause_s)
