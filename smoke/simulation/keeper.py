"""Stand-ins for the keeper and for the manager's link to it."""

from dataclasses import replace

import anyio

from cotal_keeper.protocol import Activity, EndReason, ProcessExit, Refusal, Refused, Seat
from cotal_manager.lifecycle.planner import NoAnswer
from cotal_manager.seats.channel import KeeperSilent
from cotal_manager.seats.link import KeeperRefused
from smoke.simulation.faults import Outage

MISSING_PROGRAM = "no-such-program"


class KeeperObserver:
    """The simulated keeper calls one of these methods just before each effect."""

    def starting(self, order):
        pass

    def asked_while_halting(self, order):
        """A manager that has been told of the halt sends a launch all the same."""

    def ending(self, uid):
        pass

    def gone(self, seat):
        pass

    def forgetting(self, seat):
        pass

    def cleaning(self, uid, program):
        """Return whether the cleanup command succeeds."""
        return program.argv[-1] != "exit 1"

    def stop_takes_s(self, grace_s):
        return 0


class Keeper:
    def __init__(self, tasks, observer):
        self._tasks, self.observer = tasks, observer
        self.full_disk, self.halting = Outage(), False
        self.seats, self.orders, self._gone = {}, {}, {}
        self._ended, self._cleaned, self._epoch = set(), set(), 0
        self.generation = 0
        self.link = None

    def hello(self, link):
        self._epoch, self.link = max(self._epoch, link.epoch), link

    def check(self, link, generation):
        if generation != self.generation:
            raise KeeperSilent("the connection to the keeper was lost")
        if link.epoch < self._epoch:
            raise _refused(Refusal.STALE_EPOCH)

    def start(self, order):
        if order.uid in self._ended:
            raise _refused(Refusal.ENDED)
        if self.find(order.alias, order.uid) is not None:
            return
        if self.halting:
            raise _refused(Refusal.HALTING)
        if order.alias in self.seats:
            raise _refused(Refusal.OCCUPIED)
        if self.full_disk:
            raise _refused(Refusal.CANNOT_START, "cannot write the seat record")
        if order.program.argv[0] == MISSING_PROGRAM and order.must_start:
            raise _refused(Refusal.CANNOT_START, "no such program")
        self.observer.starting(order)
        self.orders[order.alias], self._gone[order.uid] = order, anyio.Event()
        self._put(Seat(order.alias, order.uid, Activity.RUNNING, actor=order.actor, pid=1))

    def update(self, alias, uid, settings, checksum):
        if self.find(alias, uid) is not None:
            taken = {name: settings[name] for name in ("restart", "grace_s", "origin")}
            self.orders[alias] = replace(self.orders[alias], **taken)
            self._put(replace(self.seats[alias], updated_to=checksum))

    def end(self, alias, uid):
        """An event that is set once the seat is gone; None if there is no such seat."""
        self.observer.ending(uid)
        self._ended.add(uid)
        if self.find(alias, uid) is None:
            return None
        self._doom(alias, EndReason.ENDED)
        return self._gone[uid]

    def clean(self, alias, uid, program):
        if uid in self._cleaned or (alias in self.seats and self.find(alias, uid) is None):
            return
        if self.halting:
            raise _refused(Refusal.HALTING)
        if not self.observer.cleaning(uid, program):
            raise _refused(Refusal.CLEANUP_FAILED, "the cleanup command exited with code 1")
        self._cleaned.add(uid)

    def forget(self, alias, uid):
        if (seat := self.find(alias, uid)) is not None:
            if seat.activity is not Activity.GONE:
                raise _refused(Refusal.OCCUPIED)
            self.observer.forgetting(seat)
            del self.seats[alias], self.orders[alias]
            if self.link is not None:
                self.link.known.pop(alias, None)

    def find(self, alias, uid):
        seat = self.seats.get(alias)
        return seat if seat is not None and seat.uid == uid else None

    def exit(self, alias, code):
        """The agent's process ends by itself."""
        seat = self.seats.get(alias)
        if seat is None or seat.fate is not None:
            return
        self._put(replace(seat, last_exit=ProcessExit(1.0, code=code)))
        restart = self.orders[alias].restart
        if restart == "always" or (restart == "on-failure" and code):
            self._put(replace(self.seats[alias], restarts=seat.restarts + 1))
        else:
            self._doom(alias, EndReason.FINISHED)
            if self.link is not None:
                self.link.listener.on_slot_outdated(alias)

    def halt(self, slowest):
        """It gets SIGTERM. It answers until its seats have ended, and `slowest()` has returned."""
        generation = self.generation

        async def exit_when_done():
            await slowest()
            for seat in list(self.seats.values()):
                await self._gone[seat.uid].wait()
            if self.generation == generation:
                self.replace(EndReason.HALTED)

        self.halting = True
        if self.link is not None:
            self.link.halting = True
        for alias in self.seats:
            self._doom(alias, EndReason.HALTED)
        self._tasks.start_soon(exit_when_done)

    def replace(self, fate):
        """It is killed (`LOST`) or has halted (`HALTED`), and another takes over its records."""
        self.generation, self.halting = self.generation + 1, False
        self._ended, self._cleaned, self._epoch = set(), set(), 0
        link, self.link = self.link, None
        if link is not None:
            link.lost()
        for alias in self.seats:
            self._doom(alias, fate)

    def _doom(self, alias, fate):
        seat = self.seats[alias]
        if seat.fate is None:
            self._put(replace(seat, fate=fate, activity=Activity.ENDING))
            self._tasks.start_soon(
                self._die, alias, self.observer.stop_takes_s(self.orders[alias].grace_s)
            )

    async def _die(self, alias, after_s):
        await anyio.sleep(after_s)
        seat = self.seats[alias]
        last_exit = (
            seat.last_exit
            if seat.fate is EndReason.FINISHED
            else ProcessExit(1.0, signal="SIGTERM")
        )
        self._put(replace(seat, activity=Activity.GONE, pid=None, last_exit=last_exit))
        self.observer.gone(seat)
        self._gone[seat.uid].set()

    def _put(self, seat):
        self.seats[seat.alias] = seat
        if self.link is not None:
            self.link.known[seat.alias] = seat


class MemoryLink:
    def __init__(self, keeper, epoch, wire, adoption_takes_s=lambda: 0):
        self._keeper, self.epoch, self._wire = keeper, epoch, wire
        self._adoption_takes_s = adoption_takes_s
        self._adopted, self._lost = anyio.Event(), anyio.Event()
        self.known, self.listener, self.calls = {}, None, 0
        self.sockets = {}
        self.halting = False

    @property
    def problem(self):
        if not self.adopted:
            return "it has not answered yet"
        return "it is shutting down" if self.halting else None

    async def wait_while_halting(self):
        while self.halting:
            await self._lost.wait()

    @property
    def adopted(self):
        return self._adopted.is_set()

    async def run(self, listener):
        self.listener = listener
        try:
            while True:
                await anyio.sleep(self._adoption_takes_s())
                self._keeper.hello(self)
                self.known, self._lost = dict(self._keeper.seats), anyio.Event()
                self.halting = self._keeper.halting
                self._adopted.set()
                listener.on_adopted()
                await self._lost.wait()
        finally:
            if self._keeper.link is self:
                self._keeper.link = None

    def lost(self):
        self._adopted, self.halting = anyio.Event(), False
        self._lost.set()

    def lacks(self, feature):
        return False

    async def wait_until_adopted(self):
        while not self.adopted:
            await self._adopted.wait()

    async def confirm(self, timeout_s):
        return self.adopted

    async def seat(self, alias):
        if not self.adopted:
            return NoAnswer.NOT_YET
        try:
            return await self._ask(lambda: self._keeper.seats.get(alias))
        except KeeperSilent:
            return NoAnswer.SILENT if self.adopted else NoAnswer.NOT_YET

    confirmed_seat = seat

    async def origin(self, alias, uid):
        keeper = self._keeper
        return await self._ask(
            lambda: keeper.orders[alias].origin if keeper.find(alias, uid) else None
        )

    async def cannot_start(self, program):
        return None

    async def start(self, order):
        if self.halting:
            self._keeper.observer.asked_while_halting(order)
        await self._ask(lambda: self._keeper.start(order))

    async def update(self, alias, uid, settings, cwd, checksum):
        await self._ask(lambda: self._keeper.update(alias, uid, settings, checksum))

    async def cannot_listen(self, addresses, ending):
        return None

    async def end(self, alias, uid, grace_s, *, main_only=False):
        gone = await self._ask(lambda: self._keeper.end(alias, uid))
        if gone is None:
            return None
        await gone.wait()
        return self._keeper.find(alias, uid)

    async def clean(self, alias, uid, program, timeout_s):
        # One connection keeps its order, so this cannot arrive after the `forget` that follows it.
        await self._ask(lambda: self._keeper.clean(alias, uid, program), may_be_late=False)

    async def forget(self, alias, uid):
        await self._ask(lambda: self._keeper.forget(alias, uid))

    async def _ask(self, operation, **options):
        self.calls += 1
        if not self.adopted:
            with anyio.move_on_after(3):
                await self.wait_until_adopted()
        if not self.adopted:
            raise KeeperSilent("no keeper")
        generation = self._keeper.generation

        def checked():
            self._keeper.check(self, generation)
            return operation()

        return await self._wire.call(checked, **options)


def _refused(refusal, why=None):
    return KeeperRefused(Refused(refusal, why or refusal))
