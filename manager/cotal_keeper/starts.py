"""Create seats. Each one's record is written before its first process starts.

A seat that must not run twice also waits until its record is on the disk, because after a power cut
only the record can say that it ran. One sync serves all that arrive in one turn of the loop.
"""

import contextlib
from functools import partial

from cotal_keeper.protocol import Activity, Refusal, Refused, Seat, SeatConfig
from cotal_keeper.records import SeatRecord
from cotal_keeper.request import Request
from cotal_keeper.seat_supervisor import SeatSupervisor
from cotal_keeper.services import SeatServices


class SeatStarter:
    def __init__(self, services: SeatServices, seats: dict[str, SeatSupervisor]) -> None:
        self._services = services
        self._seats = seats
        self._unsynced: dict[str, tuple[Request, SeatConfig, SeatRecord]] = {}

    def start(self, request: Request) -> None:
        config = SeatConfig.parse(request.frame)
        seat = Seat(
            config.alias,
            config.uid,
            Activity.BACKOFF,
            actor=config.actor,
            one_shot=config.one_shot,
            session=config.session.id if config.session else None,
        )
        record = SeatRecord.of(seat, config)
        try:
            # The record comes first: a process without one could never be found again.
            self._services.records.save(record)
        except OSError as error:
            raise _cannot_record(error) from None
        if config.restart == "never":
            if not self._unsynced:
                self._services.loop.after(0, self.finish)
            self._unsynced[config.alias] = (request, config, record)
        else:
            self._run(request, config, record)

    def finish_before(self, request: Request) -> None:
        """Start the waiting seats now if this request could tell that they are late."""
        if "alias" not in request.frame or str(request.frame["alias"]) in self._unsynced:
            self.finish()

    def finish(self) -> None:
        waiting, self._unsynced = list(self._unsynced.values()), {}
        if not waiting:
            return
        try:
            self._services.records.sync([record.seat for _, _, record in waiting])
        except OSError as error:
            for request, _, record in waiting:
                with contextlib.suppress(OSError):
                    self._services.records.remove(record.seat)
                request.refuse(_cannot_record(error))
            return
        for request, config, record in waiting:
            request.attempt(partial(self._run, request, config, record))

    def _run(self, request: Request, config: SeatConfig, record: SeatRecord) -> None:
        self._seats[config.alias] = SeatSupervisor.start(self._services, record, config)
        request.answer()


def _cannot_record(error: OSError) -> Refused:
    return Refused(Refusal.CANNOT_START, f"cannot write the seat record: {error.strerror}")
