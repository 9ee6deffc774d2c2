"""Create seats. Each one's record is written before its first process starts.

The requests of one turn of the loop are a group: all their records are written, and then all their
processes are started. Each step is cheaper when it is repeated with no other in between.

A seat that must not run twice also waits until its record is on the disk, because after a power cut
only the record can say that it ran. One sync serves all of those in a group.
"""

import contextlib
from functools import partial

from cotal_keeper.protocol import Activity, Refusal, Refused, Seat, SeatConfig
from cotal_keeper.records import SeatRecord
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import SeatSupervisor
from cotal_keeper.services import SeatServices

_ANSWERED_EVERY = 8
"""The manager works on these answers while the rest of the group is started."""


class SeatStarter:
    def __init__(self, services: SeatServices, seats: dict[str, SeatSupervisor]) -> None:
        self._services = services
        self._seats = seats
        self._waiting: dict[str, tuple[Request, SeatConfig, SeatRecord]] = {}
        self._unsynced: list[Seat] = []
        self._last: SeatConfig | None = None

    def start(self, request: Request) -> None:
        config = self._sharing(SeatConfig.parse(request.frame))
        seat = Seat.parse({"alias": config.alias, "uid": config.uid, "activity": Activity.BACKOFF})
        session = config.session.id if config.session else None
        seat = seat.changed(actor=config.actor, one_shot=config.one_shot, session=session)
        record = SeatRecord.of(seat, config)
        try:
            # The record comes first: a process without one could never be found again.
            self._services.records.save(record)
        except OSError as error:
            raise _cannot_record(error) from None
        if config.restart == "never":
            self._unsynced.append(seat)
        if not self._waiting:
            self._services.loop.after(0, self.finish)
        self._waiting[config.alias] = (request, config, record)

    def finish_before(self, request: Request) -> None:
        """Start the waiting seats now if this request could tell that they are late."""
        frame = request.frame
        if frame.get("op") == "catch-up":
            return
        if "alias" not in frame or str(frame["alias"]) in self._waiting or "addresses" in frame:
            self.finish()

    def answer_after_starts(self, request: Request) -> None:
        """Answer once the waiting seats have started, without splitting their group."""
        self._services.loop.after(0, request.answer)

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, {}
        unsynced, self._unsynced = self._unsynced, []
        try:
            if unsynced:
                self._services.records.sync(unsynced)
        except OSError as error:
            for seat in unsynced:
                with contextlib.suppress(OSError):
                    self._services.records.remove(seat)
                request, _, _ = waiting.pop(seat.alias)
                request.refuse(_cannot_record(error))
        for count, (request, config, record) in enumerate(waiting.values(), start=1):
            request.attempt(partial(self._run, request, config, record))
            if count % _ANSWERED_EVERY == 0:
                self._services.loop.end_turn()

    def _sharing(self, config: SeatConfig) -> SeatConfig:
        """Keep no second copy of the settings and variables that the previous seat has too."""
        last = self._last or config
        known = {text: text for pair in last.program.env.items() for text in pair}.get
        env = {known(name, name): known(value, value) for name, value in config.program.env.items()}
        program = config.program.changed(env=env).sharing(last.program)
        self._last = config.changed(program=program).sharing(last)
        return self._last

    def _run(self, request: Request, config: SeatConfig, record: SeatRecord) -> None:
        self._seats[config.alias] = SeatSupervisor.start(self._services, record, config)
        request.answer()


def _cannot_record(error: OSError) -> Refused:
    return Refused(Refusal.CANNOT_START, f"cannot write the seat record: {error.strerror}")
