"""This event loop serves descriptors, timers and signals. asyncio would double the memory."""

import contextlib
import heapq
import itertools
import os
import select
import signal
import time
import traceback
from collections.abc import Callable, Iterable

from cotal_keeper.standby import report

Callback = Callable[[], None]

FIRST = 0.0
"""A timer for this moment runs in the present turn, or before a new keeper looks at anything."""

_MAX_WAIT_S = 3600
"""epoll rejects a time-out of more than 24 days."""


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watched: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._signals: dict[int, Callback] = {}
        self._at_end_of_turn: list[Callback] = []
        self._running = True
        self.after_each: Callback = lambda: None
        """This is called after every callback."""
        self._wakeup, notify = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
        self.watch(self._wakeup, self._dispatch_signals)

    def watch(self, fd: int, callback: Callback) -> None:
        """Call `callback` when `fd` is ready. It must tolerate finding nothing to read."""
        self._epoll.register(fd, select.EPOLLIN)
        self._watched[fd] = callback

    def watch_writable(self, fd: int, wanted: bool) -> None:
        self._epoll.modify(fd, select.EPOLLIN | (select.EPOLLOUT if wanted else 0))

    def unwatch(self, fd: int) -> None:
        if self._watched.pop(fd, None) is not None:
            self._epoll.unregister(fd)

    def after(self, delay_s: float, callback: Callback) -> Timer:
        return self.at(time.monotonic() + delay_s, callback)

    def at(self, moment: float, callback: Callback) -> Timer:
        """`moment` is on the monotonic clock, which is the same for the next keeper."""
        timer = Timer(callback)
        heapq.heappush(self._timers, (moment, next(self._order), timer))
        return timer

    def at_end_of_turn(self, callback: Callback) -> None:
        """Call `callback` once the descriptors that were ready and the timers have been served."""
        self._at_end_of_turn.append(callback)

    def on_signal(self, number: int, callback: Callback) -> None:
        self._signals[number] = callback
        signal.signal(number, lambda *_: None)

    def block_signals(self, numbers: Iterable[int]) -> None:
        """Block only these signals, and handle any that have already arrived."""
        signal.pthread_sigmask(signal.SIG_SETMASK, numbers)
        self._dispatch_signals()

    def stop(self) -> None:
        self._running = False

    def run(self) -> None:
        self.end_turn()
        while self._running:
            wait_s = self._timers[0][0] - time.monotonic() if self._timers else _MAX_WAIT_S
            for fd, _ in self._epoll.poll(min(max(0, wait_s), _MAX_WAIT_S)):
                self._call(self._watched.get(fd))
            self.run_timers(until=time.monotonic())
            self.end_turn()

    def end_turn(self) -> None:
        """A long callback may call this on its way, wherever it could as well have returned."""
        self.after_each()
        while self._at_end_of_turn:
            self._call(self._at_end_of_turn.pop(0))

    def run_timers(self, until: float) -> None:
        while self._timers and self._timers[0][0] <= until:
            self._call(heapq.heappop(self._timers)[2].callback)

    def _call(self, callback: Callback | None) -> None:
        guarded(callback)
        self.after_each()

    def _dispatch_signals(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for number in set(os.read(self._wakeup, 65536)):
                self._call(self._signals.get(number))


def guarded(callback: Callback | None) -> None:
    """Call `callback` and log any exception, so that one seat's fault reaches no other."""
    try:
        if callback is not None:
            callback()
    except Exception:
        report(traceback.format_exc())
