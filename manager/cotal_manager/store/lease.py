"""This instance's lease: the proof that it can write, and that no copy of its home serves too.

How it works. The lease is one row, `lease.<instance>`, which its manager rewrites by
compare-and-set three times in each lifetime. The manager holds it for one lifetime from when the
last confirmed write was sent. Other hosts watch the row to see whether this one is alive
(`hosts/directory.py`). At the start, and after any failure, the row is read before it is written.
It is taken at once if it is absent, released, or from this machine and home: the home's lock proves
that holder dead. Any other, even an unreadable one, must first stand still for a lifetime.

Why it is safe.

- Without the lease, `table.py` sends no write to a guarded table. Losing it ends no agent: it only
  makes launches and retirements wait.
- Clocks are never compared. The holder counts from before its write, and a watcher from after it
  has read that write, so with equal lifetimes the holder is the first to see the lease expire.
- Two copies of a home write the same row, so one loses the compare-and-set. It gives the lease up
  at once, and cannot take it back while the other keeps renewing.
- A broker that was lost may return with another store. So a lost connection drops the lease at
  once, and voids a renewal that was under way.
- The home keeps a copy of the last lease that it wrote. A row that is missing, or is older than
  that copy, shows a loss of data, which is weighed (`losses.py`) and declared to the fleet before
  the lease is taken.
- A torn store can acknowledge writes that it cannot read back. So a lease that has just been taken
  is read back, and is not held if it is not there.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from cotal.errors import Code, CotalError, Reason
from cotal_manager import retries
from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import Broadcast, Wakeup
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.losses import WENT_BACK, WIPED, FoundLoss, LossCheck
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Lease
from cotal_manager.store.table import Table

_RENEWALS_PER_LEASE = 3
_RETRY_S = 0.25
_READS_BACK = 3


class LeaseContested(CotalError):
    def __init__(self, rival: Lease | Unreadable) -> None:
        super().__init__(
            Code.ALREADY_RUNNING,
            f"this instance is being served {_by_whom(rival)}: one of the two homes is a copy",
            "stop the other manager, or start this one in a new, empty home",
        )


class StoreDamaged(CotalError):
    def __init__(self) -> None:
        super().__init__(
            Code.FAILED,
            "the store is damaged: the server acknowledges writes that it cannot read back",
            "stop the server, move its store aside (`broker/store` in its home) and start it "
            "again; running agents are kept, and `cotal restore` brings back the rest",
            Reason.STORE_DAMAGED,
        )


def _by_whom(rival: Lease | Unreadable) -> str:
    if isinstance(rival, Unreadable):
        return "by a manager whose lease this release cannot read"
    return f"from {rival.home} on {rival.machine}"


@dataclass(eq=False)
class LeaseHolder:
    leases: Table[Lease]
    instance: str
    epoch: int
    machine: str
    home: str
    lifetime_s: float
    last_written: Mirror[Lease]
    losses: LossCheck

    def __post_init__(self) -> None:
        ms = round(self.lifetime_s * 1000)
        self._mine = Lease(epoch=self.epoch, machine=self.machine, home=self.home, lifetime_ms=ms)
        self._loss: FoundLoss | None = None
        """A loss is remembered until the lease is held, as a second can erase its declaration."""
        self._due_now = Wakeup()
        self._disconnections = 0
        self.times_taken = 0
        """It rises when the lease is taken anew, as after each lost connection."""
        self._revision: int | None = None
        self._was_cut_short = False
        """True if the manager's stop came during a renewal, which may or may not have landed."""
        self._held_until = float("-inf")
        self._renewed = Broadcast()
        self._last_error = "not yet acquired"
        self.store_is_damaged = False
        """True if the lease could not be read back, and the broker has not been lost since."""

    @property
    def held(self) -> bool:
        return anyio.current_time() < self._held_until

    @property
    def problem(self) -> str | None:
        if self.held:
            return None
        if self.store_is_damaged:
            damage = StoreDamaged()
            return f"{damage.message}; {damage.remedy}"
        return f"no lease: {self._last_error}"

    def require(self) -> None:
        if self.store_is_damaged:
            raise StoreDamaged
        if problem := self.problem:
            raise CotalError(Code.UNREACHABLE, problem, "run `cotal status --components`")

    async def wait_until_held(self) -> None:
        await self._renewed.wait_until(lambda: self.held)

    def note_broker_lost(self) -> None:
        """Drop the lease until it is read again, since the broker may return with another store."""
        self._held_until = float("-inf")
        self._last_error = "the broker was lost"
        self._revision = None
        self._disconnections += 1
        self.store_is_damaged = False
        self._due_now.set()

    async def renew(self) -> None:
        """Renew or acquire the lease. Raise `LeaseContested` if a live rival holds it."""
        disconnections, acquiring = self._disconnections, self._revision is None
        revision = self._revision if self._revision is not None else await self._await_vacancy()
        # Unless this write is confirmed, the next renewal starts with a read.
        self._revision = None
        sent = anyio.current_time()
        self._mine = self._mine.model_copy(update={"renewals": self._mine.renewals + 1})
        try:
            revision = await self.leases.write(self.instance, self._mine, revision)
        except anyio.get_cancelled_exc_class():
            self._was_cut_short = not acquiring
            raise
        self.last_written.keep(self._mine)
        # A plain renewal needs no such check: its compare-and-set has read the last one back.
        damaged = acquiring and not await self._reads_back(revision)
        if disconnections != self._disconnections:
            raise Unreachable("the broker was lost")
        self.store_is_damaged = damaged
        if damaged:
            self._held_until = float("-inf")
            raise StoreDamaged
        self._revision, self._loss = revision, None
        self.times_taken += acquiring
        self._held_until = sent + self.lifetime_s
        self._last_error = "a renewal is unanswered"
        self._renewed.notify()

    async def keep_renewed(
        self, reopen: Callable[[], Awaitable[None]], on_regained: Callable[[], None]
    ) -> None:
        """Renew for ever. After a failure, `reopen` the store first: it may have been lost."""
        period_s, failed = self.lifetime_s / _RENEWALS_PER_LEASE, False
        while True:
            # Counted from when the last renewal was sent: a slow one has used part of its lease.
            due = self._held_until - self.lifetime_s + period_s
            retry_s = self.lifetime_s if self.store_is_damaged else _RETRY_S
            await self._due_now.wait(retry_s if failed else max(0, due - anyio.current_time()))
            failed = failed or self._revision is None
            held_until = self._held_until
            try:
                if failed:
                    await reopen()
                await self.renew()
            except CotalError as error:
                if isinstance(error, Conflict):
                    self._held_until = float("-inf")
                if error.message != self._last_error:
                    log.warning("cannot renew the lease", error=error.message)
                self._last_error, failed = error.message, True
                continue
            if failed or held_until <= anyio.current_time():
                log.info("regained the lease")
                on_regained()
            failed = False

    async def release(self) -> None:
        self._held_until = float("-inf")
        released = self._mine.model_copy(update={"released": True})

        def if_ours(row: Lease | Unreadable | None) -> Lease | None:
            is_ours = isinstance(row, Lease) and self._may_replace(row)
            return released if is_ours and self._loss_shown_by(row) is None else None

        if self._revision is not None:
            await self.leases.write(self.instance, released, self._revision)
        elif self._was_cut_short:
            await self.leases.update(self.instance, if_ours)

    async def _reads_back(self, revision: int) -> bool:
        """Return True if the write can be read. Retry, as a new leader may lag for a moment."""

        async def is_there() -> bool:
            return (await self.leases.read(self.instance)).revision >= revision

        return await retries.every(_RETRY_S).at_most(_READS_BACK).until(is_there)

    async def _await_vacancy(self) -> int:
        """Return the revision to write against, once no live rival can hold the lease."""
        row, revision = await self.leases.read(self.instance)
        self._loss = await self.losses.weigh(self._loss_shown_by(row)) or self._loss
        if self._loss is not None:
            self._held_until = float("-inf")
            await self.losses.declare(self._loss)
        if isinstance(row, Lease) and row.model_extra:
            ours = {name: getattr(self._mine, name) for name in Lease.model_fields}
            self._mine = row.model_copy(update=ours)  # It keeps a newer release's fields.
        if row is None or (isinstance(row, Lease) and self._may_replace(row)):
            return revision
        self._held_until = float("-inf")
        log.info("waiting for another holder's lease to expire", held=_by_whom(row))
        # Clocks are never compared: it has expired if its revision stands still on ours.
        for _ in range(2 * _RENEWALS_PER_LEASE):
            await anyio.sleep(self.lifetime_s / (2 * _RENEWALS_PER_LEASE))
            if (await self.leases.read(self.instance)).revision != revision:
                raise LeaseContested(row)
        return revision

    def _loss_shown_by(self, row: Lease | Unreadable | None) -> FoundLoss | None:
        if (last := self.last_written.value) is None or isinstance(row, Unreadable):
            return None
        if row is None:
            return WIPED
        ours = (row.machine, row.home) == (last.machine, last.home)
        return WENT_BACK if ours and row.beat < last.beat else None

    def _may_replace(self, row: Lease) -> bool:
        # We hold this home's lock, so an earlier holder from this very home is dead.
        return row.released or (row.machine, row.home) == (self._mine.machine, self._mine.home)
