"""Record every start and exit in the history's outbox, whether or not a manager runs."""

from pathlib import Path

from cotal_keeper.loop import Loop
from cotal_keeper.outbox import Fields, Outbox, event
from cotal_keeper.protocol import ProcessExit, Seat

_RETRY_S = 1.0


class EventRecorder:
    def __init__(self, folder: Path, loop: Loop) -> None:
        self._outbox = Outbox(folder, "keeper")
        self._loop = loop
        self._catch_up()

    def started(self, seat: Seat) -> None:
        self._record(event("started", **_about(seat), pid=seat.pid, restarts=seat.restarts))

    def exited(self, seat: Seat, how: ProcessExit, problem: str | None) -> None:
        facts = {"code": how.code, "signal": how.signal, "cause": how.cause, "detail": problem}
        self._record(event("exited", **_about(seat), pid=seat.pid, **facts))

    def lost(self, seats: int) -> None:
        what = f"the keeper or the machine died, so {seats} of its seats ended unseen"
        self._record(event("gap", cause="keeper-lost", detail=what))

    def _record(self, fields: Fields) -> None:
        had_no_gap = self._outbox.problem is None
        if self._outbox.append(fields) is None and had_no_gap:
            self._catch_up()

    def _catch_up(self) -> None:
        if not self._outbox.catch_up():
            self._loop.after(_RETRY_S, self._catch_up)


def _about(seat: Seat) -> Fields:
    return {"alias": seat.alias, "lifecycleUid": seat.uid}
