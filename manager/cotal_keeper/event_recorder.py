"""Record starts, exits and statuses in the history's outbox, whether or not a manager runs.

An entry goes into the state with the change that it describes, and from there into the outbox. So
the next keeper can write what the last one had not.
"""

import os
from pathlib import Path

from cotal_keeper.loop import Loop
from cotal_keeper.masking import masked
from cotal_keeper.outbox import Fields, Outbox, event
from cotal_keeper.protocol import ProcessExit, Seat, SeatConfig
from cotal_keeper.restarts import LOOP_CRASHES
from cotal_keeper.state import State
from cotal_keeper.view import readiness_note

_RETRY_S = 1.0
_UNWRITTEN = ("unwritten events",)


class EventRecorder:
    def __init__(self, folder: Path, loop: Loop, state: State) -> None:
        self._outbox = Outbox(folder, "keeper")
        self._loop = loop
        self._state = state
        self._inherited: list[Fields] = state.get(_UNWRITTEN, [])
        loop.after(0, self._catch_up)
        state.after_commit(self._write)

    def started(self, seat: Seat) -> None:
        self._record(event("started", **_about(seat), pid=seat.pid, restarts=seat.restarts))

    def exited(self, seat: Seat, how: ProcessExit, problem: str | None) -> None:
        facts = {"code": how.code, "signal": how.signal, "cause": how.cause, "detail": problem}
        self._record(event("exited", **_about(seat), pid=seat.pid, **facts))

    def signalled(self, seat: Seat, name: str, requester: str | None) -> None:
        facts = {"detail": name, "requester": requester, "command": "signal"}
        self._record(event("signalled", **_about(seat), pid=seat.pid, **facts))

    def began_crash_loop(self, seat: Seat, how: ProcessExit, problem: str | None) -> None:
        what = f"it has crashed {LOOP_CRASHES} times in a row" + (f": {problem}" if problem else "")
        facts = {"code": how.code, "signal": how.signal, "cause": how.cause, "detail": what}
        self._record(_with_id("crash-loop", **_about(seat), restarts=seat.restarts, **facts))

    def was_not_ready(self, seat: Seat) -> None:
        facts = {"cause": "not-ready", "detail": readiness_note(seat, bare=True)}
        self._record(_with_id("failed", **_about(seat), pid=seat.pid, **facts))

    def reported(
        self,
        config: SeatConfig,
        state: str,
        cause: str | None,
        text: str | None,
        question: str | None = None,
    ) -> None:
        """Record an activity. The text is the program's own, so it may quote a secret."""
        about = {"alias": config.alias, "lifecycleUid": config.uid}
        detail = text and masked(text, config.program.env)
        self._record(_with_id(state, **about, cause=cause, detail=detail, question=question))

    def changed_session(self, seat: Seat) -> None:
        self._record(event("session", **_about(seat), detail=seat.session))

    def gave_up_session(self, seat: Seat, why: str) -> None:
        self._record(event("session-given-up", **_about(seat), detail=why))

    def lost(self, seats: int) -> None:
        what = f"the keeper or the machine died, so {seats} of its seats ended unseen"
        self._record(event("gap", cause="keeper-lost", detail=what))

    def _record(self, fields: Fields) -> None:
        self._state.put(_UNWRITTEN, [*self._state.get(_UNWRITTEN, []), fields])
        self._state.after_commit(self._write)

    def _write(self) -> None:
        unwritten = self._state.get(_UNWRITTEN, [])
        self._state.drop(_UNWRITTEN)
        for fields in unwritten:
            if fields in self._inherited and self._outbox.holds(fields):
                continue
            had_no_gap = self._outbox.problem is None
            if self._outbox.append(fields) is None and had_no_gap:
                self._catch_up()

    def _catch_up(self) -> None:
        if not self._outbox.catch_up():
            self._loop.after(_RETRY_S, self._catch_up)


def _with_id(kind: str, **facts: object) -> Fields:
    """Any id will do, since the next keeper can only repeat an entry as it was."""
    return event(kind, once=os.urandom(8).hex(), **facts)


def _about(seat: Seat) -> Fields:
    return {"alias": seat.alias, "lifecycleUid": seat.uid}
