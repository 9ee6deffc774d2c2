"""One process of a seat, and everything that watches it while it runs."""

import time
from collections.abc import Callable
from functools import partial

from cotal.text import format_duration, format_size
from cotal_keeper.conditions import Vitals
from cotal_keeper.liveness import Liveness
from cotal_keeper.loop import Timer
from cotal_keeper.process_io import Console
from cotal_keeper.protocol import SeatConfig
from cotal_keeper.readiness import Watch
from cotal_keeper.services import Host
from cotal_keeper.spawn import Output
from cotal_keeper.terminal_buffer import Size


class Run:
    def __init__(
        self,
        host: Host,
        order: SeatConfig,
        number: int,
        streams: Output,
        size: Size,
        report: Callable[..., None],
        put_down: Callable[[str, str], None],
    ) -> None:
        """`report` gets changes to the seat, and `put_down` a cause and its detail."""
        self._host = host
        self._order = order
        self._mark = host.trees.mark(order.uid)
        self._report = report
        self._put_down = put_down
        self._watch: Watch | None = None
        self._liveness: Liveness | None = None
        self._deadline: Timer | None = None
        self.vitals = Vitals(host.loop, order.stalled_after_s, report)
        self.console = Console(
            host.loop,
            f"{order.uid}.{number}",
            streams,
            size if order.program.tty else None,
            order.patterns,
            partial(host.on_tape, order.alias),
        )

    @property
    def full_screen(self) -> bool:
        return self._order.full_screen and self._order.program.tty

    def begin(self) -> None:
        order = self._order
        if order.max_memory_bytes is not None:
            exceeded = partial(self._exceeded, order.max_memory_bytes)
            self._host.ceilings.impose(self._mark, order.max_memory_bytes, exceeded)
        if order.deadline_s is not None:
            what = f"it ran for longer than {format_duration(order.deadline_s)}"
            self._deadline = self._host.loop.after(
                order.deadline_s, partial(self._put_down, "deadline", what)
            )
        if order.probe is None:
            self._ask_liveness()
        else:
            self._watch = Watch(
                self._host, order.uid, order.probe, order.program, self._report, self._ready
            )

    def hear(self, data: bytes) -> None:
        self.vitals.note_output()
        self.console.hear(data)
        if self._watch is not None:
            self._watch.hear(data)

    def pass_probe(self) -> None:
        if self._watch is not None:
            self._watch.succeed()

    def stop_probing(self) -> None:
        """For when its tree is being ended. It is still heard, and can still be typed to."""
        self._host.ceilings.lift(self._mark)
        for probe in (self._watch, self._liveness, self._deadline):
            if probe is not None:
                probe.cancel()

    def close(self) -> None:
        self.vitals.cancel()
        self.console.close()
        self._host.on_closed(self._order.alias, self.console)

    def _ready(self) -> None:
        self._report(ready=True, ready_at=time.time(), awaits=None, overdue=False, problem=None)
        self._ask_liveness()

    def _ask_liveness(self) -> None:
        order, dead = self._order, partial(self._put_down, "liveness")
        if order.liveness is not None:
            self._liveness = Liveness(
                self._host, order.uid, order.liveness, order.program, self._report, dead
            )

    def _exceeded(self, limit: int, used: int) -> None:
        what = f"it used {format_size(used)}, over its ceiling of {format_size(limit)}"
        self._put_down("memory", what)
